/* An open split of a data set, and reading its samples. */
#include "data/dataset.h"

#include "data/layouts/annotations.h"
#include "ranks/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* A split's first name is the one that messages use. */
static const struct {
    const char *name;
    dataset_split split;
} split_names[] = {
    {"train", SPLIT_TRAIN},  {"training", SPLIT_TRAIN}, {"val", SPLIT_VAL},
    {"valid", SPLIT_VAL},    {"validation", SPLIT_VAL}, {"test", SPLIT_TEST},
    {"testing", SPLIT_TEST}, {"all", SPLIT_ALL},
};

pare_status dataset_split_parse(const char *name, dataset_split *out, pare_error *error) {
    for (size_t i = 0; i < ARRAY_COUNT(split_names); i++) {
        if (strcasecmp(split_names[i].name, name) == 0) {
            *out = split_names[i].split;
            return PARE_OK;
        }
    }
    return error_set(error, PARE_INVALID_ARGUMENT, "a split is train, val, test or all, not '%s'",
                     name);
}

const char *dataset_split_name(dataset_split split) {
    for (size_t i = 0; i < ARRAY_COUNT(split_names); i++) {
        if (split_names[i].split == split) {
            return split_names[i].name;
        }
    }
    return "any";
}

pare_status dataset_add_entry(dataset *data, dataset_entry entry, pare_error *error) {
    dataset_entry *entries = arena_grow(&data->memory, data->entries, data->count, sizeof entry);
    if (entries == NULL) {
        return error_out_of_memory(error);
    }
    data->entries = entries;
    entries[data->count++] = entry;
    return PARE_OK;
}

void dataset_free(dataset *data) {
    if (data == NULL) {
        return;
    }
    if (data->layout != NULL && data->layout->release != NULL) {
        data->layout->release(data->state);
    }
    annotations_release(data);
    losses_release(&data->losses);
    arena_release(&data->memory);
    free(data);
}

bool dataset_has_split(const dataset *data, dataset_split split) {
    return data->has_split[split];
}

size_t dataset_count(const dataset *data) {
    return data->count;
}

size_t dataset_class_count(const dataset *data) {
    return data->class_names.count;
}

const char *const *dataset_class_names(const dataset *data) {
    return data->class_names.items;
}

truth_kind dataset_truth(const dataset *data) {
    return data->layout->truth;
}

const char *dataset_layout_name(const dataset *data) {
    return data->layout->name;
}

int64_t dataset_image_id(const dataset *data, size_t index) {
    const annotation *notes = data->entries[index].annotation;
    return notes == NULL ? (int64_t)index + 1 : notes->id;
}

/* COCO's 80 classes in their usual order. Tools spell some of the others differently. */
static bool has_coco_classes(const dataset *data) {
    const char *const *names = data->class_names.items;
    return data->class_names.count == 80 && strcmp(names[0], "person") == 0 &&
           strcmp(names[22], "zebra") == 0 && strcmp(names[79], "toothbrush") == 0;
}

/* COCO numbers them from 1 to 90, and leaves ten numbers out. */
static int64_t coco_category_id(int32_t label) {
    static const int unused_ids[] = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83};
    int64_t id = label + 1;
    for (size_t i = 0; i < ARRAY_COUNT(unused_ids); i++) {
        id += id >= unused_ids[i];
    }
    return id;
}

int64_t dataset_category_id(const dataset *data, int32_t label) {
    if ((size_t)label >= data->class_names.count) {
        return label + 1;
    }
    if (data->book != NULL && data->book->category_ids != NULL) {
        return data->book->category_ids[label];
    }
    return has_coco_classes(data) ? coco_category_id(label) : label + 1;
}

size_t dataset_problems(const dataset *data, const char *const **lines) {
    *lines = data->book == NULL ? NULL : data->book->problems.items;
    return data->book == NULL ? 0 : data->book->problems.count;
}

int32_t dataset_label(const dataset *data, size_t index) {
    return data->entries[index].label;
}

void dataset_sample_name(const dataset *data, size_t index, char *name, size_t name_bytes) {
    const dataset_entry *entry = &data->entries[index];
    if (data->layout->has_records) {
        snprintf(name, name_bytes, "%s#%u", entry->path, entry->record);
    } else {
        snprintf(name, name_bytes, "%s", entry->path);
    }
}

pare_status dataset_read_or_fail(const dataset *data, size_t index, sample *out,
                                 pare_error *error) {
    sample_reset(out, data->entries[index].label);
    return data->layout->read(data, &data->entries[index], out, error);
}

pare_status dataset_read(dataset *data, size_t index, sample *out, bool *is_broken,
                         pare_error *error) {
    *is_broken = atomic_load(&data->is_broken[index]);
    if (*is_broken) {
        return dataset_check_losses(data, error);
    }
    pare_error cause;
    pare_status status = dataset_read_or_fail(data, index, out, &cause);
    if (status == PARE_OK) {
        return dataset_check_losses(data, error);
    }
    if (data->options.is_strict || status == PARE_OUT_OF_MEMORY) {
        return error_set(error, status, "%s", cause.message);
    }
    *is_broken = true;
    return dataset_count_as_broken(data, index, cause.message, error);
}

pare_status dataset_share_broken(dataset *data, pare_error *error) {
    if (rank_count() == 1) {
        return PARE_OK;
    }
    bool *is_broken = arena_allocate(&data->memory, data->count, sizeof *is_broken);
    if (is_broken == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < data->count; i++) {
        is_broken[i] = atomic_load(&data->is_broken[i]);
    }
    pare_status status = ranks_reduce(is_broken, data->count, OR_BYTES, error);
    sample item = {0};
    for (size_t i = 0; i < data->count && status == PARE_OK; i++) {
        status = is_broken[i] ? dataset_read(data, i, &item, &is_broken[i], error) : PARE_OK;
    }
    sample_release(&item);
    return status;
}

size_t dataset_broken_count(const dataset *data) {
    return atomic_load(&data->broken_count);
}
