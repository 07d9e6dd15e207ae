/* Ids are the data set's. */
#include "data/coco_results.h"

#include "base/name_map.h"
#include "data/layouts/annotations.h"
#include "formats/json.h"
#include "runtime/image/oriented.h"

#include <inttypes.h>
#include <string.h>

pare_status results_writer_open(results_writer *self, const char *path, pare_error *error) {
    TRY(atomic_file_open(&self->file, path, error));
    fputc('[', self->file.stream);
    return PARE_OK;
}

/* COCO has no oriented boxes, so those have the keys that Ultralytics gives them. */
static void write_details(FILE *out, const box_details *details, const image *picture) {
    if (details->mask.runs != NULL) {
        fprintf(out, ", \"segmentation\": {\"size\": [%d, %d], \"counts\": \"", picture->height,
                picture->width);
        for (const char *letter = details->mask.text; *letter != '\0'; letter++) {
            fputs(*letter == '\\' ? "\\" : "", out);
            fputc(*letter, out);
        }
        fputs("\"}", out);
    }
    for (size_t i = 0; i < details->keypoint_count; i++) {
        const pare_keypoint *point = &details->keypoints[i];
        fprintf(out, ", %s%.9g, %.9g, %.9g%s", i == 0 ? "\"keypoints\": [" : "", point->x, point->y,
                point->score, i + 1 == details->keypoint_count ? "]" : "");
    }
    if (details->is_oriented) {
        const pare_oriented_box box = details->oriented;
        float corners[4][2];
        oriented_box_corners(box, corners);
        fprintf(out, ", \"rbox\": [%.9g, %.9g, %.9g, %.9g, %.9g], \"poly\": [", box.x, box.y,
                box.width, box.height, box.angle);
        for (int i = 0; i < 4; i++) {
            fprintf(out, "%.9g, %.9g%s", corners[i][0], corners[i][1], i < 3 ? ", " : "]");
        }
    }
}

void results_writer_add(results_writer *self, const dataset *data, size_t index,
                        const sample *found) {
    for (size_t place = 0; place < found->box_count; place++) {
        const labelled_box *box = &found->boxes[place];
        fprintf(self->file.stream,
                "%s\n{\"image_id\": %" PRId64 ", \"category_id\": %" PRId64
                ", \"bbox\": [%.9g, %.9g, %.9g, %.9g], \"score\": %.9g",
                self->count++ == 0 ? "" : ",", dataset_image_id(data, index),
                dataset_category_id(data, box->label), box->left, box->top,
                (double)box->right - box->left, (double)box->bottom - box->top, box->score);
        if (found->details != NULL) {
            write_details(self->file.stream, &found->details[place], &found->picture);
        }
        fputc('}', self->file.stream);
    }
}

pare_status results_writer_commit(results_writer *self, pare_error *error) {
    fputs("\n]\n", self->file.stream);
    return atomic_file_commit(&self->file, error);
}

typedef struct results_reader {
    arena *memory;
    name_map images;     /* By id: its sample. */
    name_map stems;      /* Likewise by name, for Ultralytics' ids of images that have no number. */
    name_map categories; /* By id: its label. */
} results_reader;

static void index_by_id(results_reader *self, name_map *map, int64_t id, void *item) {
    const char *key = arena_format(self->memory, "%" PRId64, id);
    if (key != NULL) {
        name_map_put(map, self->memory, key, item);
    }
}

static void *find_by_id(const name_map *map, double id) {
    char key[32];
    snprintf(key, sizeof key, "%.17g", id);
    return name_map_get(map, key);
}

static pare_status read_result(const results_reader *self, json_t *item, pare_error *error) {
    json_t *image_id;
    double category_id;
    double edges[4];
    double score;
    json_error_t problem;
    if (json_unpack_ex(item, &problem, 0, "{s:o, s:F, s:[F, F, F, F], s:F}", "image_id", &image_id,
                       "category_id", &category_id, "bbox", &edges[0], &edges[1], &edges[2],
                       &edges[3], "score", &score) != 0) {
        return error_set(error, PARE_BAD_FILE, "%s", problem.text);
    }
    const char *stem = json_string_value(image_id);
    if (stem == NULL && !json_is_number(image_id)) {
        return error_set(error, PARE_BAD_FILE, "its image_id is neither a number nor a name");
    }
    sample *found = stem == NULL ? find_by_id(&self->images, json_number_value(image_id))
                                 : name_map_get(&self->stems, stem);
    if (found == NULL && stem != NULL) {
        return error_set(error, PARE_BAD_FILE, "the data has no one image called '%s'", stem);
    }
    const int32_t *label = find_by_id(&self->categories, category_id);
    if (found == NULL || label == NULL) {
        return error_set(error, PARE_BAD_FILE, "the data has no %s with the id %.17g",
                         found == NULL ? "image" : "category",
                         found == NULL ? json_number_value(image_id) : category_id);
    }
    found->boxes = arena_grow(self->memory, found->boxes, found->box_count, sizeof *found->boxes);
    if (found->boxes == NULL) {
        return error_out_of_memory(error);
    }
    found->boxes[found->box_count++] = (labelled_box){(float)edges[0],
                                                      (float)edges[1],
                                                      (float)(edges[0] + edges[2]),
                                                      (float)(edges[1] + edges[3]),
                                                      *label,
                                                      (float)score,
                                                      .area = (float)(edges[2] * edges[3])};
    return PARE_OK;
}

static void index_images(results_reader *self, const dataset *data, sample *found) {
    name_map seen = {0};
    for (size_t i = 0; i < dataset_count(data); i++) {
        index_by_id(self, &self->images, dataset_image_id(data, i), &found[i]);
        const char *name = basename(data->entries[i].path);
        const char *stem = arena_format(self->memory, "%.*s", path_stem_length(name), name);
        if (stem != NULL) {
            name_map_put(&self->stems, self->memory, stem,
                         name_map_get(&seen, stem) == NULL ? &found[i] : NULL);
            name_map_put(&seen, self->memory, stem, &found[i]);
        }
    }
}

static bool knows_categories(const results_reader *self, const json_t *results) {
    for (size_t i = 0; i < json_array_size(results); i++) {
        const double id = json_number_at(json_array_get(results, i), "category_id");
        if (find_by_id(&self->categories, id) == NULL) {
            return false;
        }
    }
    return true;
}

/* Where the data has no ids of its own, results for COCO's classes may also count them from 1 to
 * 80. That shows in an id that COCO leaves out. */
static void index_categories(results_reader *self, const dataset *data, const json_t *results) {
    int32_t *labels = arena_allocate(self->memory, dataset_class_count(data), sizeof *labels);
    for (int32_t i = 0; labels != NULL && (size_t)i < dataset_class_count(data); i++) {
        labels[i] = i;
        index_by_id(self, &self->categories, dataset_category_id(data, i), &labels[i]);
    }
    if (labels == NULL || data->book == NULL || data->book->own_ids != NULL ||
        knows_categories(self, results)) {
        return;
    }
    self->categories = (name_map){0};
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        index_by_id(self, &self->categories, (int64_t)i + 1, &labels[i]);
    }
}

static pare_status read_results(const char *path, const json_t *results, const dataset *data,
                                arena *memory, sample **out, pare_error *error) {
    if (!json_is_array(results)) {
        return error_set(error, PARE_BAD_FILE, "'%s' is no list of results", path);
    }
    results_reader reader = {.memory = memory};
    *out = arena_allocate(memory, dataset_count(data), sizeof **out);
    if (*out != NULL) {
        index_images(&reader, data, *out);
        index_categories(&reader, data, results);
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < json_array_size(results); i++) {
        const pare_status status = read_result(&reader, json_array_get(results, i), error);
        if (status != PARE_OK) {
            return error_prepend(error, status, "'%s', result %zu", path, i + 1);
        }
    }
    return PARE_OK;
}

pare_status results_read(const char *path, const dataset *data, arena *memory, sample **out,
                         pare_error *error) {
    json_t *root;
    TRY(json_read(path, "a list of results", &root, error));
    const pare_status status = read_results(path, root, data, memory, out, error);
    json_decref(root);
    return status;
}
