/* tao-dataset-convert: KITTI's labels become TFRecords, in the folds that its spec asks for. */
#include "compat/tao/tao.h"

#include "base/file.h"
#include "base/log.h"
#include "data/layouts/layout.h"
#include "data/tao_records.h"
#include "formats/prototext.h"

#include <stdlib.h>
#include <string.h>

#define PART_LIMIT 1000

static const step_option options[] = {
    {.name = "dataset_export_spec",
     .letter = 'd',
     .type = OPTION_INPUT,
     .is_required = true,
     .help = "a spec file with a kitti_config"},
    {.name = "output_filename",
     .letter = 'o',
     .type = OPTION_TEXT,
     .is_required = true,
     .help = "what the paths of the records start with"},
    {.name = "validation_fold", .letter = 'f', .type = OPTION_INTEGER, .help = NO_EFFECT},
    RESULTS_OPTION,
    TASK_OPTIONS,
    {0},
};

static const text_field kitti_fields[] = {
    TEXT_FIELD("root_directory_path"), TEXT_FIELD("image_dir_name"),
    TEXT_FIELD("label_dir_name"),      TEXT_FIELD("image_extension"),
    TEXT_FIELD("partition_mode"),      TEXT_FIELD("kitti_sequence_to_frames_file"),
    TEXT_FIELD("point_clouds_dir"),    TEXT_FIELD("calibrations_dir"),
    WHOLE_FIELD("num_partitions"),     WHOLE_FIELD("num_shards"),
    NUMBER_FIELD("val_split"),         {0},
};

static const text_field spec_fields[] = {
    BLOCK_FIELD("kitti_config", kitti_fields),
    TEXT_FIELD("image_directory_path"),
    {.name = "target_class_mapping", .kind = FIELD_ANY_BLOCK, .is_repeated = true},
    {.name = "coco_config", .kind = FIELD_ANY_BLOCK},
    {.name = "sample_modifier_config", .kind = FIELD_ANY_BLOCK},
    {0},
};

typedef struct conversion {
    arena *memory;
    json_t *spec;
    const json_t *config;
    json_t *sequences;
    dataset *data;
    size_t *images; /* Those with the spec's extension, by name. */
    size_t image_count;
    size_t fold_count;
    size_t *folds; /* For each of those; fold_count for none. */
} conversion;

static int compare_paths(const void *a, const void *b, void *data) {
    const dataset_entry *entries = ((const dataset *)data)->entries;
    return strcmp(entries[*(const size_t *)a].path, entries[*(const size_t *)b].path);
}

static const char *beneath_root(const conversion *job, const char *field) {
    const char *name = json_text_at(job->config, field);
    const char *path =
        arena_format(job->memory, "%s/%s", json_text_at(job->config, "root_directory_path"), name);
    return name[0] == '/' || path == NULL ? name : path;
}

static pare_status list_images(conversion *job, pare_error *error) {
    const char *extension = json_text_at(job->config, "image_extension");
    TRY(dataset_open_kitti(beneath_root(job, "image_dir_name"), beneath_root(job, "label_dir_name"),
                           &job->data, error));
    job->images = arena_allocate(job->memory, job->data->count, sizeof(size_t));
    job->folds = arena_allocate(job->memory, job->data->count, sizeof(size_t));
    TRY(job->memory->failed ? error_out_of_memory(error) : PARE_OK);
    for (size_t i = 0; i < job->data->count; i++) {
        job->images[job->image_count] = i;
        job->image_count += path_has_extension(job->data->entries[i].path, extension);
    }
    qsort_r(job->images, job->image_count, sizeof(size_t), compare_paths, job->data);
    return job->image_count > 0
               ? PARE_OK
               : error_set(error, PARE_BAD_FILE, "no labelled image has the image_extension '%s'",
                           extension);
}

/* TAO's "random" is not: the first names are for validation. */
static pare_status split_by_name(const conversion *job, pare_error *error) {
    const double percentage = json_number_at(job->config, "val_split");
    if (job->fold_count != 2 || !(percentage >= 0 && percentage < 100)) {
        return error_set(
            error, PARE_BAD_FILE,
            "a random partition needs num_partitions: 2, and a val_split from 0 to below 100");
    }
    for (size_t i = 0; i < job->image_count; i++) {
        job->folds[i] = i >= (size_t)((double)job->image_count * percentage / 100);
    }
    return PARE_OK;
}

typedef struct sequence {
    const json_t *frames;
    size_t place;
} sequence;

static int compare_longer_first(const void *first, const void *second) {
    const sequence *a = first;
    const sequence *b = second;
    const size_t lengths[] = {json_array_size(a->frames), json_array_size(b->frames)};
    return lengths[0] != lengths[1] ? (lengths[0] < lengths[1] ? 1 : -1)
                                    : (a->place > b->place) - (a->place < b->place);
}

/* Whole sequences are dealt out in turn, the longest first. */
static pare_status split_by_sequence(conversion *job, pare_error *error) {
    const char *path = beneath_root(job, "kitti_sequence_to_frames_file");
    TRY(json_read(path, "a map from sequences to their frames", &job->sequences, error));
    name_map folds_by_stem = {0};
    for (size_t i = 0; i < job->image_count; i++) {
        const char *name = basename(job->data->entries[job->images[i]].path);
        const char *stem = arena_format(job->memory, "%.*s", path_stem_length(name), name);
        job->folds[i] = job->fold_count;
        TRY(stem != NULL && name_map_put(&folds_by_stem, job->memory, stem, &job->folds[i])
                ? PARE_OK
                : error_out_of_memory(error));
    }
    sequence *all = arena_allocate(job->memory, json_object_size(job->sequences) + 1, sizeof *all);
    TRY(all == NULL ? error_out_of_memory(error) : PARE_OK);
    size_t count = 0;
    for (void *at = json_object_iter(job->sequences); at != NULL;
         at = json_object_iter_next(job->sequences, at), count++) {
        all[count] = (sequence){json_object_iter_value(at), count};
    }
    qsort(all, count, sizeof *all, compare_longer_first);
    for (size_t i = 0; i < count; i++) {
        for (size_t k = 0; k < json_array_size(all[i].frames); k++) {
            const char *frame = json_string_value(json_array_get(all[i].frames, k));
            size_t *fold = frame == NULL ? NULL : name_map_get(&folds_by_stem, frame);
            if (fold == NULL) {
                return error_set(error, PARE_BAD_FILE,
                                 "'%s' lists the frame '%s', which has no labelled image", path,
                                 frame == NULL ? "" : frame);
            }
            *fold = i % job->fold_count;
        }
    }
    return count > 0 ? PARE_OK : error_set(error, PARE_BAD_FILE, "'%s' lists no sequences", path);
}

static pare_status write_warnings(const conversion *job, const char *prefix, pare_error *error) {
    const char *const *lines;
    const size_t count = dataset_problems(job->data, &lines);
    char path[PATH_MAX];
    TRY(path_format(path, error, "%s_warning.json", prefix));
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        json_push(&list, json_text(lines[i]));
    }
    const pare_status status = count == 0 ? PARE_OK : json_save(list, path, error);
    json_decref(list);
    return status;
}

static pare_status write_folds(const conversion *job, const char *prefix, json_t **result,
                               pare_error *error) {
    record_writer writer = {
        json_text_at(job->config, "root_directory_path"), prefix, job->fold_count,
        .shard_count = (size_t)MAX(json_integer_at(job->config, "num_shards"), 1)};
    size_t *indices = arena_allocate(job->memory, job->image_count, sizeof *indices);
    pare_status status = indices == NULL ? error_out_of_memory(error) : PARE_OK;
    json_t *counts = json_array();
    for (size_t number = 0; number < job->fold_count && status == PARE_OK; number++) {
        record_fold fold = {number, indices, 0};
        for (size_t i = 0; i < job->image_count; i++) {
            indices[fold.count] = job->images[i];
            fold.count += job->folds[i] == number;
        }
        status = records_write_fold(&writer, job->data, &fold, error);
        json_push(&counts, json_integer((json_int_t)writer.image_count));
    }
    if (status == PARE_OK) {
        status = write_warnings(job, prefix, error);
    }
    *result = status == PARE_OK ? json_pack("{s:O, s:I}", "images", counts, "skipped",
                                            (json_int_t)writer.skipped_count)
                                : NULL;
    json_decref(counts);
    return status;
}

static pare_status convert(step_call *call, conversion *job, json_t **result, pare_error *error) {
    TRY(prototext_read(step_text(call, "dataset_export_spec"), spec_fields, &job->spec, error));
    job->config = json_at(job->spec, "kitti_config");
    if (job->config == NULL || json_at(job->spec, "sample_modifier_config") != NULL) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the spec needs a kitti_config, and no sample_modifier_config; `pare "
                         "dataset convert --format tfrecord` reads COCO and other layouts");
    }
    spec_warn_unused(job->spec, NAMES("target_class_mapping", "kitti_config.point_clouds_dir",
                                      "kitti_config.calibrations_dir"));
    const char *mode = json_text_at(job->config, "partition_mode");
    const bool is_random = strcmp(mode, "random") == 0;
    job->fold_count = (size_t)json_integer_at(job->config, "num_partitions");
    if ((!is_random && strcmp(mode, "sequence") != 0) || job->fold_count < 1 ||
        job->fold_count > PART_LIMIT || json_integer_at(job->config, "num_shards") > PART_LIMIT) {
        return error_set(error, PARE_BAD_FILE,
                         "partition_mode takes \"random\" or \"sequence\", and num_partitions and "
                         "num_shards 1 to %d",
                         PART_LIMIT);
    }
    if (json_text_at(job->config, "image_dir_name")[0] == '/' ||
        json_text_at(job->config, "root_directory_path")[0] == '\0') {
        return error_set(error, PARE_BAD_FILE,
                         "the spec needs a root_directory_path, with image_dir_name beneath it");
    }
    TRY(list_images(job, error));
    TRY(is_random ? split_by_name(job, error) : split_by_sequence(job, error));
    return write_folds(job, step_text(call, "output_filename"), result, error);
}

static pare_status convert_run(step_call *call, json_t **result, pare_error *error) {
    conversion job = {.memory = step_memory(call)};
    const pare_status status = convert(call, &job, result, error);
    dataset_free(job.data);
    json_decref(job.sequences);
    json_decref(job.spec);
    return status;
}

static void convert_render(const json_t *result, FILE *out) {
    const json_t *counts = json_at(result, "images");
    for (size_t i = 0; i < json_array_size(counts); i++) {
        fprintf(out, "Wrote fold %zu: %lld images\n", i,
                json_integer_value(json_array_get(counts, i)));
    }
}

const step_def tao_dataset_convert = {
    .name = "tao dataset-convert",
    .summary = "Write TFRecords from KITTI's labels",
    .options = options,
    .run = convert_run,
    .render = convert_render,
};
