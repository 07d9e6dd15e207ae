/* Class names: where their order comes from, and how a split's are matched to them. */
#include "data/classes.h"

#include "base/file.h"
#include "base/log.h"
#include "base/name_map.h"
#include "data/labels.h"
#include "data/layouts/annotations.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The empty classes that get a warning each; the rest are only counted. */
#define WARNING_LIMIT 5

/* A model stores its names as UTF-8, so that is the form in which they are compared. */
static pare_status make_text(text_list *names, const char *origin, arena *memory,
                             pare_error *error) {
    name_map seen = {0};
    for (size_t i = 0; i < names->count; i++) {
        char *text = text_to_utf8(names->items[i]);
        char *name = arena_text(memory, text);
        free(text);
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
    return make_text(names, source->images, &data->memory, error);
}

/* An exact match comes first, and then one that differs in letter case. */
static int32_t find_class(const text_list *names, const name_map *exact, const char *name) {
    const char **place = name_map_get(exact, name);
    for (size_t i = 0; place == NULL && i < names->count; i++) {
        place = strcasecmp(names->items[i], name) == 0 ? &names->items[i] : NULL;
    }
    return place == NULL ? LABEL_NONE : (int32_t)(place - names->items);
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

static void warn_of_empty_classes(const text_list *own, const bool *has_images, const char *path) {
    size_t empty_count = 0;
    for (size_t i = 0; i < own->count; i++) {
        if (!has_images[i] && empty_count++ < WARNING_LIMIT) {
            log_warning("the class '%s' is empty in '%s'", own->items[i], path);
        }
    }
    if (empty_count > WARNING_LIMIT) {
        log_warning("%zu more classes are empty in '%s'", empty_count - WARNING_LIMIT, path);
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
    name_map exact = {0};
    for (size_t i = names->count; i-- > 0;) {
        name_map_put(&exact, &data->memory, names->items[i], &names->items[i]);
    }
    int32_t *labels = arena_allocate(&data->memory, own->count, sizeof *labels);
    bool *has_images = arena_allocate(&data->memory, own->count, sizeof *has_images);
    if (labels == NULL || has_images == NULL || data->memory.failed) {
        return error_out_of_memory(error);
    }
    TRY(mark_used(data, own->count, path, has_images, error));
    for (size_t i = 0; i < own->count; i++) {
        labels[i] = find_class(names, &exact, own->items[i]);
        if (labels[i] == LABEL_NONE && has_images[i]) {
            return unknown_class(data, own->items[i], path, authority, error);
        }
    }
    if (data->book != NULL) {
        return annotations_relabel(data, labels, error);
    }
    for (size_t i = 0; i < data->count; i++) {
        data->entries[i].label = labels[data->entries[i].label];
    }
    if (!data->is_quiet) {
        warn_of_empty_classes(own, has_images, path);
    }
    return PARE_OK;
}

/* Where classes are only met, a rare one may be missing from the first split. */
static pare_status add_later_classes(dataset *data, const split_source *first, pare_error *error) {
    for (const split_source *source = first + 1; source < data->sources + SPLIT_COUNT; source++) {
        text_list own = {0};
        TRY(source->images == NULL ? PARE_OK : list_names(data, source, &own, error));
        for (size_t i = 0; i < own.count; i++) {
            if (find_class(&data->class_names, &(name_map){0}, own.items[i]) == LABEL_NONE) {
                TRY(text_list_add(&data->class_names, own.items[i], &data->memory, error));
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
        TRY(make_text(&listed, labels_file, memory, error));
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
    if (data->book != NULL && !data->book->has_all_classes) {
        TRY(add_later_classes(data, reference, error));
    }
    char authority[PATH_MAX];
    TRY(path_format(authority, error, "'%s'", listed.count > 0 ? labels_file : reference->images));
    return relabel(data, &own, source->images, authority, error);
}
