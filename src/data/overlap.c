/* A score on images that a model was trained on is too good. The files of two splits are compared
 * by their sizes, those that still have a match by their first bytes, and only the rest in full,
 * so that few are read. */
#include "data/overlap.h"

#include "base/cancel.h"
#include "base/log.h"
#include "base/mapped_file.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

/* The bytes that each round looks at. */
static const size_t round_bytes[] = {0, 4096, SIZE_MAX};

typedef struct suspect {
    uint64_t key;
    size_t index;
} suspect;

/* The files of one split that may still be in the other. */
typedef struct suspects {
    const dataset_entry *entries;
    suspect *items;
    size_t count;
} suspects;

/* 0 for a file that is empty or cannot be read, which is reported when it is decoded. */
static uint64_t key_of(const char *path, size_t byte_limit) {
    struct stat info;
    mapped_file file = {0};
    if (byte_limit == 0) {
        return stat(path, &info) == 0 ? (uint64_t)info.st_size : 0;
    }
    if (mapped_file_open(path, &file, NULL) != PARE_OK) {
        return 0;
    }
    const uint64_t key = XXH64(file.data, MIN(file.size, byte_limit), file.size);
    mapped_file_release(&file);
    return key;
}

static int compare_keys(const void *first, const void *second) {
    const suspect *a = first;
    const suspect *b = second;
    return (a->key > b->key) - (a->key < b->key);
}

static pare_status sort_by_key(suspects *side, size_t byte_limit, pare_error *error) {
    for (size_t i = 0; i < side->count; i++) {
        TRY(cancel_check(error));
        side->items[i].key = key_of(side->entries[side->items[i].index].path, byte_limit);
    }
    qsort(side->items, side->count, sizeof *side->items, compare_keys);
    return PARE_OK;
}

static void keep_matched(suspects *side, const suspects *other) {
    size_t kept = 0;
    for (size_t i = 0; i < side->count; i++) {
        if (side->items[i].key != 0 && bsearch(&side->items[i], other->items, other->count,
                                               sizeof *other->items, compare_keys) != NULL) {
            side->items[kept++] = side->items[i];
        }
    }
    side->count = kept;
}

static pare_status find_shared(suspects sides[2], arena *memory, pare_error *error) {
    for (suspects *side = sides; side < sides + 2; side++) {
        side->items = arena_allocate(memory, side->count, sizeof *side->items);
        if (side->items == NULL) {
            return error_out_of_memory(error);
        }
        for (size_t i = 0; i < side->count; i++) {
            side->items[i].index = i;
        }
    }
    for (size_t round = 0; round < ARRAY_COUNT(round_bytes); round++) {
        TRY(sort_by_key(&sides[0], round_bytes[round], error));
        TRY(sort_by_key(&sides[1], round_bytes[round], error));
        keep_matched(&sides[0], &sides[1]);
        keep_matched(&sides[1], &sides[0]);
    }
    return PARE_OK;
}

/* The first class that had an image among the shared ones and has no other; or LABEL_NONE. */
static int32_t find_emptied_class(const dataset *data, const suspects *shared, bool *is_left) {
    for (size_t i = 0; i < data->count; i++) {
        if (data->entries[i].path != NULL && data->entries[i].label != LABEL_NONE) {
            is_left[data->entries[i].label] = true;
        }
    }
    for (size_t i = 0; i < shared->count; i++) {
        const int32_t label = data->entries[shared->items[i].index].label;
        if (label != LABEL_NONE && !is_left[label]) {
            return label;
        }
    }
    return LABEL_NONE;
}

static pare_status drop_shared(dataset *data, suspects sides[2], const char *other_name,
                               arena *memory, pare_error *error) {
    TRY(find_shared(sides, memory, error));
    const suspects *own = &sides[0];
    if (own->count == 0) {
        return PARE_OK;
    }
    const char *example = data->entries[own->items[0].index].path;
    const char *twin = sides[1].entries[sides[1].items[0].index].path;
    if (data->options.is_verbatim) {
        log_warning("%zu image%s also in %s, such as '%s' (the same as '%s'); pare will use each "
                    "in only one",
                    own->count, own->count == 1 ? " is" : "s are", other_name, example, twin);
        return PARE_OK;
    }
    const bool only_calibrates =
        data->layout->truth == TRUTH_NONE && data->options.split == SPLIT_ANY;
    if (own->count == data->count && only_calibrates) {
        return PARE_OK; /* A few pictures, repeated, still give the ranges of a model's tensors. */
    }
    if (own->count == data->count) {
        return error_set(error, PARE_BAD_FILE,
                         "every image is also in %s, as '%s' is the same as '%s'; give splits with "
                         "different images, or only one, of which a fifth is then set aside",
                         other_name, example, twin);
    }
    bool *is_left = arena_allocate(memory, data->class_names.count, sizeof *is_left);
    if (is_left == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < own->count; i++) {
        data->entries[own->items[i].index].path = NULL;
    }
    const int32_t emptied = find_emptied_class(data, own, is_left);
    if (emptied != LABEL_NONE && dataset_needs_labels(data)) {
        return error_set(error, PARE_BAD_FILE,
                         "every image of the class '%s' is also in %s; give it images of its own",
                         data->class_names.items[emptied], other_name);
    }
    dataset_drop_pathless(data);
    if (!data->options.is_quiet) {
        log_warning("left out %zu image%s that %s also has, such as '%s' (the same as '%s')",
                    own->count, own->count == 1 ? "" : "s", other_name, example, twin);
    }
    return PARE_OK;
}

pare_status dataset_drop_shared(dataset *data, const dataset_entry *others, size_t other_count,
                                const char *other_name, pare_error *error) {
    if (data->layout->has_records || other_count == 0) {
        return PARE_OK;
    }
    suspects sides[2] = {{.entries = data->entries, .count = data->count},
                         {.entries = others, .count = other_count}};
    arena memory = {0};
    const pare_status status = drop_shared(data, sides, other_name, &memory, error);
    arena_release(&memory);
    return status;
}

void dataset_drop_pathless(dataset *data) {
    size_t kept = 0;
    for (size_t i = 0; i < data->count; i++) {
        if (data->entries[i].path != NULL) {
            data->entries[kept++] = data->entries[i];
        }
    }
    data->count = kept;
}
