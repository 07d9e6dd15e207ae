/* Ids are the data set's. */
#include "data/coco_results.h"

#include "base/name_map.h"
#include "formats/json.h"

#include <inttypes.h>

pare_status results_writer_open(results_writer *self, const char *path, pare_error *error) {
    TRY(atomic_file_open(&self->file, path, error));
    fputc('[', self->file.stream);
    return PARE_OK;
}

void results_writer_add(results_writer *self, const dataset *data, size_t index,
                        const sample *found) {
    for (size_t place = 0; place < found->box_count; place++) {
        const labelled_box *box = &found->boxes[place];
        fprintf(self->file.stream,
                "%s\n{\"image_id\": %" PRId64 ", \"category_id\": %" PRId64
                ", \"bbox\": [%.9g, %.9g, %.9g, %.9g], \"score\": %.9g}",
                self->count++ == 0 ? "" : ",", dataset_image_id(data, index),
                dataset_category_id(data, box->label), box->left, box->top,
                (double)box->right - box->left, (double)box->bottom - box->top, box->score);
    }
}

pare_status results_writer_commit(results_writer *self, pare_error *error) {
    fputs("\n]\n", self->file.stream);
    return atomic_file_commit(&self->file, error);
}

typedef struct results_reader {
    arena *memory;
    name_map images;     /* By id: its sample. */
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
    double ids[2];
    double edges[4];
    double score;
    json_error_t problem;
    if (json_unpack_ex(item, &problem, 0, "{s:F, s:F, s:[F, F, F, F], s:F}", "image_id", &ids[0],
                       "category_id", &ids[1], "bbox", &edges[0], &edges[1], &edges[2], &edges[3],
                       "score", &score) != 0) {
        return error_set(error, PARE_BAD_FILE, "%s", problem.text);
    }
    sample *found = find_by_id(&self->images, ids[0]);
    const int32_t *label = find_by_id(&self->categories, ids[1]);
    if (found == NULL || label == NULL) {
        return error_set(error, PARE_BAD_FILE, "the data has no %s with the id %.17g",
                         found == NULL ? "image" : "category", ids[found != NULL]);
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

pare_status results_read(const char *path, const dataset *data, arena *memory, sample **out,
                         pare_error *error) {
    results_reader reader = {.memory = memory};
    sample *found = *out = arena_allocate(memory, dataset_count(data), sizeof *found);
    for (size_t i = 0; found != NULL && i < dataset_count(data); i++) {
        index_by_id(&reader, &reader.images, dataset_image_id(data, i), &found[i]);
    }
    for (int32_t label = 0; (size_t)label < dataset_class_count(data); label++) {
        index_by_id(&reader, &reader.categories, dataset_category_id(data, label),
                    arena_copy(memory, &label, 1, sizeof label));
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    json_t *root;
    TRY(json_read(path, "a list of results", &root, error));
    pare_status status = json_is_array(root)
                             ? PARE_OK
                             : error_set(error, PARE_BAD_FILE, "'%s' is no list of results", path);
    for (size_t i = 0; i < json_array_size(root) && status == PARE_OK; i++) {
        status = read_result(&reader, json_array_get(root, i), error);
        status = status == PARE_OK ? PARE_OK
                                   : error_prepend(error, status, "'%s', result %zu", path, i + 1);
    }
    json_decref(root);
    return status;
}
