/* The records that TAO's detectors train from. They hold
 * the images' paths and no pixels. */
#include "data/tao_records.h"
#include "base/cancel.h"
#include "base/file.h"
#include "data/layouts/annotations.h"
#include "formats/tfrecord.h"

#include <ctype.h>
#include <string.h>

/* The box, and then KITTI's extras. */
static const char *const number_names[4 + KITTI_EXTRA_COUNT] = {
    "target/coordinates_x1",    "target/coordinates_y1",  "target/coordinates_x2",
    "target/coordinates_y2",    "target/truncation",      "target/occlusion",
    "target/observation_angle", "target/world_bbox_h",    "target/world_bbox_w",
    "target/world_bbox_l",      "target/world_bbox_x",    "target/world_bbox_y",
    "target/world_bbox_z",      "target/world_bbox_rot_y"};
#define OCCLUSION 5

static char *small_letters(const char *text, arena *memory) {
    char *copy = arena_text(memory, text);
    for (char *letter = copy; letter != NULL && *letter != '\0'; letter++) {
        *letter = (char)tolower((unsigned char)*letter);
    }
    return copy;
}

/* The path beneath the data's folder, if it lies there, without its extension. */
static const char *frame_id(const char *root, const char *path, arena *memory) {
    root = path_is_folder(root) ? root : path_folder(root, memory);
    size_t length = root == NULL ? 0 : strlen(root);
    while (length > 0 && root[length - 1] == '/') {
        length--;
    }
    if (root != NULL && strncmp(path, root, length) == 0 && path[length] == '/') {
        path += length + strspn(path + length, "/");
    }
    return arena_format(memory, "%.*s", path_stem_length(path), path);
}

static pare_status write_frame(const record_writer *self, const dataset *data, size_t index,
                               FILE *stream, arena *memory, pare_error *error) {
    const sample *item = &self->item;
    const size_t limit = item->box_count;
    const char **classes = arena_allocate(memory, limit, sizeof *classes);
    float *numbers = arena_allocate(memory, limit * ARRAY_COUNT(number_names), sizeof *numbers);
    int64_t *occlusions = arena_allocate(memory, limit, sizeof *occlusions);
    const char *id = frame_id(self->root, data->entries[index].path, memory);
    size_t count = 0;
    for (const labelled_box *box = item->boxes; box < item->boxes + limit && !memory->failed;
         box++) {
        if (box->is_crowd || (int)box->left == (int)box->right ||
            (int)box->top == (int)box->bottom) {
            continue;
        }
        const float edges[] = {box->left, box->top, box->right, box->bottom};
        for (size_t i = 0; i < ARRAY_COUNT(number_names); i++) {
            numbers[i * limit + count] = i < 4                 ? edges[i]
                                         : box->extras == NULL ? 0
                                                               : box->extras[i - 4];
        }
        occlusions[count] = (int64_t)CLAMP(numbers[OCCLUSION * limit + count], -1, 3);
        classes[count++] = small_letters(dataset_class_names(data)[box->label], memory);
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    const int64_t sides[] = {item->picture.width, item->picture.height};
    example_feature features[4 + ARRAY_COUNT(number_names)] = {
        {"frame/id", FEATURE_TEXTS, 1, &id},
        {"frame/width", FEATURE_INTEGERS, 1, &sides[0]},
        {"frame/height", FEATURE_INTEGERS, 1, &sides[1]},
        {"target/object_class", FEATURE_TEXTS, count, classes}};
    for (size_t i = 0; i < ARRAY_COUNT(number_names); i++) {
        features[4 + i] =
            i == OCCLUSION
                ? (example_feature){number_names[i], FEATURE_INTEGERS, count, occlusions}
                : (example_feature){number_names[i], FEATURE_FLOATS, count, numbers + i * limit};
    }
    return tfrecord_write_example(stream, features, ARRAY_COUNT(features), error);
}

static pare_status write_shard(record_writer *self, dataset *data, const record_fold *fold,
                               size_t shard, pare_error *error) {
    char path[PATH_MAX];
    atomic_file file;
    TRY(path_format(path, error, "%s-fold-%03zu-of-%03zu-shard-%05zu-of-%05zu", self->prefix,
                    fold->number, self->fold_count, shard, self->shard_count));
    TRY(atomic_file_open(&file, path, error));
    pare_status status = PARE_OK;
    for (size_t i = shard * fold->count / self->shard_count;
         i < (shard + 1) * fold->count / self->shard_count && status == PARE_OK; i++) {
        const size_t index = fold->indices == NULL ? i : fold->indices[i];
        bool is_broken;
        arena memory = {0};
        status = dataset_read(data, index, &self->item, &is_broken, error);
        status = status == PARE_OK && !is_broken
                     ? write_frame(self, data, index, file.stream, &memory, error)
                     : status;
        if (status == PARE_OK) {
            status = cancel_check(error);
        }
        ++*(is_broken ? &self->skipped_count : &self->image_count);
        arena_release(&memory);
    }
    if (status != PARE_OK) {
        atomic_file_abandon(&file);
        return status;
    }
    return atomic_file_commit(&file, error);
}

pare_status records_write_fold(record_writer *self, dataset *data, const record_fold *fold,
                               pare_error *error) {
    self->image_count = 0;
    pare_status status = PARE_OK;
    for (size_t shard = 0; shard < self->shard_count && status == PARE_OK; shard++) {
        status = write_shard(self, data, fold, shard, error);
    }
    sample_release(&self->item);
    return status;
}
