/* Writes the data anew, as class folders, COCO or mask folders. */
#include "base/file.h"
#include "base/name_map.h"
#include "base/random.h"
#include "data/likeness.h"
#include "data/png_file.h"
#include "jobs/dataset/dataset.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Images of one class are dealt out in the order of their lots. Copies draw the same lot. */
typedef struct image_lot {
    int32_t label;
    uint64_t number;
    dataset_split *destination;
} image_lot;

typedef struct coco_file {
    json_t *images;
    json_t *boxes;
} coco_file;

typedef struct rewriter {
    const dataset_request *request;
    arena *memory;
    const char *folder;
    all_splits data;
    bool deals;
    dataset_split *destinations[SPLIT_COUNT]; /* For each image. */
    image_lot *lots;
    size_t lot_count;

    name_map paths; /* Those that are taken, without their extensions. */
    coco_file files[SPLIT_COUNT];
    size_t image_counts[SPLIT_COUNT];
} rewriter;

static pare_status draw_lot(void *user, dataset_split split, size_t index, const char *cause,
                            pare_error *error) {
    (void)error;
    rewriter *self = user;
    if (cause == NULL) {
        random_stream random = random_open(self->request->seed, "split",
                                           image_sketch_of(&self->data.item.picture).hash, 0);
        self->lots[self->lot_count++] = (image_lot){self->data.item.label, random_next(&random),
                                                    &self->destinations[split][index]};
    }
    return PARE_OK;
}

static int compare_image_lots(const void *first, const void *second) {
    const image_lot *a = first;
    const image_lot *b = second;
    return a->label != b->label ? a->label - b->label
                                : (a->number > b->number) - (a->number < b->number);
}

static pare_status deal(rewriter *self, pare_error *error) {
    size_t count = 0;
    for (size_t split = 0; split < SPLIT_COUNT; split++) {
        const size_t own =
            self->data.parts[split] == NULL ? 0 : dataset_count(self->data.parts[split]);
        self->destinations[split] = arena_allocate(self->memory, own, sizeof(dataset_split));
        count += own;
    }
    image_lot *lots = self->lots = arena_allocate(self->memory, count, sizeof *lots);
    TRY(self->memory->failed ? error_out_of_memory(error)
                             : all_splits_visit(&self->data, draw_lot, self, error));
    qsort(lots, self->lot_count, sizeof *lots, compare_image_lots);
    for (size_t first = 0, end = 0; first < self->lot_count; first = end) {
        while (end < self->lot_count && lots[end].label == lots[first].label) {
            end++;
        }
        const double val_count = round(self->request->val_share * (double)(end - first));
        const double test_count = round(self->request->test_share * (double)(end - first));
        for (size_t i = first; i < end; i++) {
            const double left = (double)(end - i);
            *lots[i].destination = i == first                             ? SPLIT_TRAIN
                                   : lots[i].number == lots[i - 1].number ? *lots[i - 1].destination
                                   : left <= test_count                   ? SPLIT_TEST
                                   : left <= test_count + val_count       ? SPLIT_VAL
                                                                          : SPLIT_TRAIN;
        }
    }
    return PARE_OK;
}

/* Copies the image into a folder beneath the output, under its own name if that is free. A sample
 * of an IDX file becomes a PNG. */
static pare_status copy_image(rewriter *self, const char *source, const char *folder,
                              const char **stem, const char **name, pare_error *error) {
    const bool is_file = path_exists(source);
    const char *own = basename(source);
    const char *extension = !is_file ? ".png" : strrchr(own, '.') == NULL ? "" : strrchr(own, '.');
    const char *key = arena_format(self->memory, "%s/%.*s", folder,
                                   (int)(strlen(own) - (is_file ? strlen(extension) : 0)), own);
    while (key != NULL && name_map_get(&self->paths, key) != NULL) {
        key = arena_format(self->memory, "%s-%zu", key, self->paths.count);
    }
    if (key == NULL || !name_map_put(&self->paths, self->memory, key, self) ||
        (*name = arena_format(self->memory, "%s%s", basename(key), extension)) == NULL) {
        return error_out_of_memory(error);
    }
    *stem = basename(key);
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s/%s/%s", self->folder, folder, *name));
    return is_file ? file_copy(source, path, error)
                   : png_save(&self->data.item.picture, NULL, path, error);
}

static double hundredths(double number) {
    return rint(100 * number) / 100;
}

/* Images that change their split could share an id, so they get new ones. */
static void add_boxes(rewriter *self, const dataset *data, size_t index, const char *name,
                      coco_file *file) {
    const sample *item = &self->data.item;
    const json_int_t id =
        self->deals ? (json_int_t)json_array_size(file->images) + 1 : dataset_image_id(data, index);
    json_push(&file->images,
              json_pack("{s:I, s:o, s:i, s:i}", "id", id, "file_name", json_text(name), "width",
                        item->picture.width, "height", item->picture.height));
    for (size_t place = 0; place < item->box_count; place++) {
        const labelled_box *box = &item->boxes[place];
        json_push(&file->boxes,
                  json_pack("{s:I, s:I, s:I, s:[f, f, f, f], s:f, s:i}", "id",
                            (json_int_t)json_array_size(file->boxes) + 1, "image_id", id,
                            "category_id",
                            (json_int_t)dataset_category_id(self->data.first, box->label), "bbox",
                            hundredths(box->left), hundredths(box->top),
                            hundredths(box->right - box->left), hundredths(box->bottom - box->top),
                            "area", hundredths(box->area), "iscrowd", box->is_crowd));
    }
}

static pare_status write_sample(void *user, dataset_split split, size_t index, const char *cause,
                                pare_error *error) {
    rewriter *self = user;
    const dataset *data = self->data.parts[split];
    const sample *item = &self->data.item;
    if (cause != NULL) {
        return PARE_OK;
    }
    split = self->deals ? self->destinations[split][index] : split;
    const char *inner = item->label != LABEL_NONE ? dataset_class_names(data)[item->label]
                        : item->mask.width > 0    ? "images"
                                                  : NULL;
    if (inner != NULL && (strchr(inner, '/') != NULL || inner[0] == '.')) {
        return error_set(error, PARE_UNSUPPORTED, "no folder can be called '%s'; rename that class",
                         inner);
    }
    char source[PATH_MAX];
    char path[PATH_MAX];
    const char *stem;
    const char *name;
    dataset_sample_name(data, index, source, sizeof source);
    TRY(path_format(path, error, "%s%s%s", dataset_split_name(split), inner == NULL ? "" : "/",
                    inner == NULL ? "" : inner));
    TRY(copy_image(self, source, path, &stem, &name, error));
    self->image_counts[split]++;
    if (dataset_truth(data) == TRUTH_BOXES) {
        add_boxes(self, data, index, name, &self->files[split]);
    }
    TRY(path_format(path, error, "%s/%s/masks/%s.png", self->folder, dataset_split_name(split),
                    stem));
    return item->mask.width == 0 ? PARE_OK : png_save(&item->mask, NULL, path, error);
}

static pare_status write_coco(const rewriter *self, dataset_split split, pare_error *error) {
    const dataset *data = self->data.first;
    json_t *categories = json_array();
    for (int32_t i = 0; (size_t)i < dataset_class_count(data); i++) {
        json_push(&categories,
                  json_pack("{s:I, s:o}", "id", (json_int_t)dataset_category_id(data, i), "name",
                            json_text(dataset_class_names(data)[i])));
    }
    json_t *root = json_pack("{s:{}, s:o, s:O, s:O}", "info", "categories", categories, "images",
                             self->files[split].images, "annotations", self->files[split].boxes);
    char path[PATH_MAX];
    pare_status status = path_format(path, error, "%s/annotations/instances_%s.json", self->folder,
                                     dataset_split_name(split));
    if (status == PARE_OK) {
        status = json_save(root, path, error);
    }
    json_decref(root);
    return status;
}

static pare_status write_names(const rewriter *self, pare_error *error) {
    const dataset *data = self->data.first;
    char path[PATH_MAX];
    atomic_file file;
    TRY(path_format(path, error, "%s/labels.txt", self->folder));
    TRY(atomic_file_open(&file, path, error));
    for (size_t i = 0; i < dataset_class_count(data); i++) {
        fprintf(file.stream, "%s\n", dataset_class_names(data)[i]);
    }
    return atomic_file_commit(&file, error);
}

static pare_status rewrite(rewriter *self, json_t **result, pare_error *error) {
    TRY(all_splits_open(&self->data, self->request, false, error));
    const truth_kind truth = dataset_truth(self->data.first);
    if (self->deals ? truth == TRUTH_NONE : truth != TRUTH_BOXES) {
        return error_set(error, PARE_UNSUPPORTED, "'%s' holds no %s", self->request->source,
                         self->deals ? "labels" : "boxes");
    }
    TRY(self->deals ? deal(self, error) : PARE_OK);
    TRY(all_splits_visit(&self->data, write_sample, self, error));
    TRY(all_splits_check_losses(&self->data, error));
    TRY(truth == TRUTH_BOXES ? PARE_OK : write_names(self, error));
    for (dataset_split split = 0; split < SPLIT_COUNT && truth == TRUTH_BOXES; split++) {
        TRY(self->image_counts[split] == 0 ? PARE_OK : write_coco(self, split, error));
    }
    *result = json_pack(
        "{s:{s:I, s:I, s:I}, s:I}", "images", "train", (json_int_t)self->image_counts[SPLIT_TRAIN],
        "val", (json_int_t)self->image_counts[SPLIT_VAL], "test",
        (json_int_t)self->image_counts[SPLIT_TEST], "skipped", (json_int_t)self->data.broken_count);
    return PARE_OK;
}

pare_status dataset_rewrite(const dataset_request *request, const char *scratch, arena *memory,
                            json_t **result, pare_error *error) {
    rewriter self = {request, memory, .deals = request->action == DATASET_SPLIT};
    self.folder = arena_format(self.memory, "%s/" MADE_FOLDER, scratch);
    for (size_t i = 0; i < SPLIT_COUNT; i++) {
        self.files[i] = (coco_file){json_array(), json_array()};
    }
    const pare_status status =
        self.folder == NULL ? error_out_of_memory(error) : rewrite(&self, result, error);
    for (size_t i = 0; i < SPLIT_COUNT; i++) {
        json_decref(self.files[i].images);
        json_decref(self.files[i].boxes);
    }
    all_splits_release(&self.data);
    return status;
}
