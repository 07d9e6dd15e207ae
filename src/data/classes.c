/* Class names: where their order comes from, and how a split's are matched to them. */
#include "data/layouts/layout.h"

#include "base/file.h"
#include "base/name_map.h"
#include "data/labels.h"
#include "data/layouts/annotations.h"

static pare_status tidy_names(text_list *names, const char *origin, arena *memory,
                              pare_error *error) {
    name_map seen = {0};
    for (size_t i = 0; i < names->count; i++) {
        char *name = class_name_tidy(names->items[i], memory);
        if (name != NULL && name_map_get(&seen, name) != NULL) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s' has two classes called '%s'; rename one of them", origin, name);
        }
        if (name == NULL || !name_map_put(&seen, memory, name, name)) {
            return error_out_of_memory(error);
        }
        names->items[i] = name;
    }
    return PARE_OK;
}

static pare_status list_names(dataset *data, const split_source *source, text_list *names,
                              pare_error *error) {
    TRY(data->layout->list_classes(data, source, names, error));
    return tidy_names(names, source->images, &data->memory, error);
}

/* The items are places in a list of names. */
typedef struct class_index {
    name_map by_name;
    name_map by_key;
} class_index;

static class_index index_classes(const text_list *names, arena *memory) {
    class_index index = {0};
    for (size_t i = names->count; i-- > 0;) {
        const char *key = class_name_key(names->items[i], memory);
        name_map_put(&index.by_name, memory, names->items[i], &names->items[i]);
        if (key != NULL) {
            name_map_put(&index.by_key, memory, key, &names->items[i]);
        }
    }
    return index;
}

/* An exact match comes first, and then one that differs in letter case. NULL if there is none. */
static const char **find_class(const class_index *index, const char *name, arena *memory) {
    const char **place = name_map_get(&index->by_name, name);
    const char *key = place == NULL ? class_name_key(name, memory) : NULL;
    return key == NULL ? place : name_map_get(&index->by_key, key);
}

bool dataset_class_is_among(const dataset *data, size_t label, const char *const *names,
                            size_t count) {
    arena memory = {0};
    const class_index index = index_classes(&(text_list){(const char **)names, count}, &memory);
    const bool is_found = find_class(&index, data->class_names.items[label], &memory) != NULL;
    arena_release(&memory);
    return is_found;
}

static pare_status unknown_class(const dataset *data, const char *name, const char *path,
                                 const char *authority, pare_error *error) {
    name_guess guess = {.typed = name};
    for (size_t i = 0; i < data->class_names.count; i++) {
        name_guess_offer(&guess, data->class_names.items[i]);
    }
    return error_set(error, PARE_BAD_FILE,
                     "the class '%s' of '%s' is not among the %zu of %s (the nearest is '%s'); "
                     "rename or remove it",
                     name, path, data->class_names.count, authority,
                     guess.nearest == NULL ? "" : guess.nearest);
}

/* A split may lack a class. But a folder without images is a class that has lost them, and a score
 * would leave it out unseen. */
static void judge_empty_classes(const dataset *data, const text_list *own, const bool *has_images,
                                const char *path) {
    const bool has_folders = !data->layout->has_numbered_classes;
    for (size_t i = 0; i < own->count && has_folders && dataset_needs_labels(data); i++) {
        if (!has_images[i]) {
            losses_fail(data,
                        "the class '%s' is empty in '%s'; add JPEG, PNG, WebP, BMP or GIF images "
                        "to its folder, or remove that",
                        own->items[i], path);
        }
    }
}

static pare_status mark_used(const dataset *data, size_t class_count, const char *path,
                             bool *is_used, pare_error *error) {
    if (data->book != NULL) {
        annotations_mark_used(data, is_used);
        return PARE_OK;
    }
    for (size_t i = 0; i < data->count; i++) {
        if ((size_t)data->entries[i].label >= class_count) {
            return error_set(error, PARE_BAD_FILE, "'%s' changed while it was read", path);
        }
        is_used[data->entries[i].label] = true;
    }
    return PARE_OK;
}

static pare_status relabel(dataset *data, const text_list *own, const char *path,
                           const char *authority, pare_error *error) {
    const text_list *names = &data->class_names;
    const class_index index = index_classes(names, &data->memory);
    int32_t *labels = arena_allocate(&data->memory, own->count, sizeof *labels);
    bool *has_images = arena_allocate(&data->memory, own->count, sizeof *has_images);
    if (labels == NULL || has_images == NULL || data->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(mark_used(data, own->count, path, has_images, error));
    for (size_t i = 0; i < own->count; i++) {
        const char **place = find_class(&index, own->items[i], &data->memory);
        if (data->memory.failed) {
            return error_out_of_memory(error);
        }
        labels[i] = place == NULL ? LABEL_NONE : (int32_t)(place - names->items);
        if (labels[i] == LABEL_NONE && has_images[i]) {
            return unknown_class(data, own->items[i], path, authority, error);
        }
    }
    if (data->book != NULL) {
        annotations_judge_classes(data, has_images);
        return annotations_relabel(data, labels, error);
    }
    for (size_t i = 0; i < data->count; i++) {
        data->entries[i].label = labels[data->entries[i].label];
    }
    judge_empty_classes(data, own, has_images, path);
    return PARE_OK;
}

/* Where each split names its own classes, a rare one may be missing from the first. A split that
 * cannot be listed adds none, and is refused when it is asked for. */
static pare_status add_later_classes(dataset *data, const split_source *first, pare_error *error) {
    text_list *names = &data->class_names;
    for (const split_source *source = first + 1; source < data->sources + SPLIT_COUNT; source++) {
        text_list own = {0};
        if (source->images != NULL && list_names(data, source, &own, NULL) == PARE_OUT_OF_MEMORY) {
            return error_out_of_memory(error);
        }
        const class_index index = index_classes(names, &data->memory);
        for (size_t i = 0; i < own.count; i++) {
            if (find_class(&index, own.items[i], &data->memory) == NULL) {
                TRY(text_list_add(names, own.items[i], &data->memory, error));
            }
        }
    }
    return PARE_OK;
}

pare_status dataset_match_classes(dataset *data, const folder_listing *top,
                                  const split_source *source, const split_source *reference,
                                  const dataset_options *options, pare_error *error) {
    arena *memory = &data->memory;
    text_list own = {0};
    TRY(list_names(data, source, &own, error));

    const char *labels_file = data->book == NULL ? labels_find(top) : NULL;
    text_list listed = {0};
    if (labels_file != NULL && (options->class_count == 0 || data->layout->has_numbered_classes)) {
        TRY(labels_read(labels_file, memory, &listed, error));
        TRY(tidy_names(&listed, labels_file, memory, error));
    }
    for (size_t i = 0; data->layout->has_numbered_classes && i < MIN(own.count, listed.count);
         i++) {
        own.items[i] = listed.items[i];
    }

    for (size_t i = 0; i < options->class_count; i++) {
        TRY(text_list_add(&data->class_names, arena_text(memory, options->class_names[i]), memory,
                          error));
    }
    if (options->class_count > 0) {
        return relabel(data, &own, source->images, "the model", error);
    }
    if (listed.count > 0) {
        data->class_names = listed;
    } else {
        TRY(list_names(data, reference, &data->class_names, error));
    }
    if (data->book != NULL && !data->book->has_shared_classes) {
        TRY(add_later_classes(data, reference, error));
    }
    char authority[PATH_MAX];
    TRY(path_format(authority, error, "'%s'", listed.count > 0 ? labels_file : reference->images));
    return relabel(data, &own, source->images, authority, error);
}
