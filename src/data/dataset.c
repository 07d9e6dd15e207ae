/* An open split of a data set, and reading its samples. */
#include "data/dataset.h"

#include "base/log.h"
#include "data/layouts/annotations.h"
#include "ranks/ranks.h"

#include <stdio.h>
#include <stdlib.h>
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

int split_of_name(const char *name) {
    dataset_split split;
    bool is_known = dataset_split_parse(name, &split, NULL) == PARE_OK;
    return is_known && split < SPLIT_COUNT ? (int)split : SPLIT_COUNT;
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

int64_t dataset_category_id(const dataset *data, int32_t label) {
    return data->book == NULL || data->book->category_ids == NULL ||
                   (size_t)label >= data->class_names.count
               ? label + 1
               : data->book->category_ids[label];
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
        return PARE_OK;
    }
    pare_error cause;
    pare_status status = dataset_read_or_fail(data, index, out, &cause);
    if (status == PARE_OK) {
        return PARE_OK;
    }
    if (data->is_strict || status == PARE_OUT_OF_MEMORY) {
        return error_set(error, status, "%s", cause.message);
    }
    *is_broken = true;
    if (!atomic_exchange(&data->is_broken[index], true)) {
        atomic_fetch_add(&data->broken_count, 1);
        log_warning("skipped an image: %s", cause.message);
    }
    return PARE_OK;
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
