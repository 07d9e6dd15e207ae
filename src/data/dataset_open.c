/* Recognises a data set's layout, and lists one of its splits. */
#include "base/file.h"
#include "base/log.h"
#include "data/layouts/annotations.h"
#include "data/layouts/layout.h"
#include "data/overlap.h"
#include "data/subset.h"

#include <stdlib.h>
#include <string.h>

/* The first that finds a split is taken. */
static const dataset_layout *const layouts[] = {
    &layout_yolo_yaml,    &layout_idx,           &layout_coco,        &layout_open_images,
    &layout_voc,          &layout_kitti,         &layout_yolo,        &layout_mask_lists,
    &layout_mask_folders, &layout_class_folders, &layout_plain_images};

static const struct {
    const char *held;
    const char *model;
} truth_words[] = {[TRUTH_LABEL] = {"a class for each image", "a classifier"},
                   [TRUTH_BOXES] = {"boxes", "a detector"},
                   [TRUTH_MASK] = {"masks", "a segmenter"}};

/* What a folder was found to hold. */
typedef struct scan {
    folder_listing top;
    split_source sources[SPLIT_COUNT];
    int source_count;
    dataset_split first;
} scan;

bool path_may_be_dataset(const char *path) {
    return path_is_folder(path) || path_is_yaml(path);
}

static pare_status scan_folder(dataset *data, const char *given, scan *found, pare_error *error) {
    *found = (scan){0};
    char *copy = arena_text(&data->memory, given);
    if (copy == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t length = strlen(copy); length > 1 && copy[length - 1] == '/'; length--) {
        copy[length - 1] = '\0';
    }
    const char *path = copy;
    if (!path_is_folder(given) && path_is_yaml(given)) {
        data->yaml_path = copy;
        path = path_folder(copy, &data->memory);
        if (path == NULL) {
            return error_out_of_memory(error);
        }
    } else if (!path_is_folder(given) && path_exists(given)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' is a file; give the data set's folder, or its data.yaml", given);
    }
    TRY(folder_list(path, &data->memory, &found->top, error));
    data->top = &found->top;
    data->sources = found->sources;

    /* Boxes or masks that are asked for come first. Almost any folder passes for one of classes. */
    const truth_kind wanted = data->yaml_path == NULL ? data->options.truth : TRUTH_NONE;
    for (size_t i = wanted > TRUTH_LABEL ? 0 : ARRAY_COUNT(layouts); i < 2 * ARRAY_COUNT(layouts);
         i++) {
        data->layout = layouts[i % ARRAY_COUNT(layouts)];
        if (i < ARRAY_COUNT(layouts) && data->layout->truth != wanted) {
            continue;
        }
        TRY(data->layout->find_splits(data, &found->top, found->sources, error));
        for (int split = SPLIT_COUNT - 1; split >= 0; split--) {
            if (found->sources[split].images != NULL) {
                found->source_count++;
                found->first = split;
            }
        }
        if (found->source_count > 0) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_BAD_FILE,
                     "'%s' holds no images; give a folder with one folder of images for each "
                     "class, with annotated images, or with IDX files",
                     path);
}

static pare_status choose_source(const dataset *data, const scan *found,
                                 const dataset_options *options, const split_source **out,
                                 pare_error *error) {
    const dataset_split split = options->split;
    const truth_kind truth = data->layout->truth;
    const bool lacks_labels =
        split != SPLIT_ANY && !options->needs_no_labels && truth == TRUTH_NONE;
    if (data->doubt != NULL && (lacks_labels || (truth == TRUTH_NONE && options->is_verbatim))) {
        return error_set(error, PARE_BAD_FILE, "'%s' is in no layout that pare knows: %s",
                         found->top.path, data->doubt);
    }
    if (lacks_labels) {
        return error_set(
            error, PARE_BAD_FILE, "the images in '%s' have no labels; %s", found->top.path,
            options->truth > TRUTH_LABEL
                ? "no annotations in a known layout match their names"
                : "put them in one folder for each class, or give each a file of boxes or a PNG "
                  "mask with its name");
    }
    if (!options->needs_no_labels && options->truth != TRUTH_NONE && truth != TRUTH_NONE &&
        truth != options->truth) {
        return error_set(error, PARE_BAD_FILE, "'%s' holds %s (%s), but the model is %s",
                         found->top.path, truth_words[truth].held, data->layout->name,
                         truth_words[options->truth].model);
    }
    if (split == SPLIT_ALL && found->source_count > 1) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "'%s' is split already; choose train, val or test", found->top.path);
    }
    if (options->holds_nothing_out && found->source_count == 1 &&
        found->sources[found->first].images == found->top.path) {
        *out = &found->sources[found->first];
        return PARE_OK;
    }
    dataset_split chosen = split >= SPLIT_COUNT ? found->first : split;
    if (split == SPLIT_VAL && found->sources[SPLIT_VAL].images == NULL) {
        chosen = found->sources[SPLIT_TEST].images != NULL ? SPLIT_TEST : SPLIT_TRAIN;
    }
    *out = &found->sources[chosen];
    if ((*out)->images == NULL) {
        bool is_itself = found->sources[found->first].images == found->top.path;
        return error_set(error, PARE_BAD_FILE, "'%s' has no %s split; %s", found->top.path,
                         dataset_split_name(split),
                         is_itself && found->first != SPLIT_TRAIN
                             ? "its name says that it is another, so give the folder above it"
                             : "add it, or choose another split");
    }
    if (split == SPLIT_VAL && chosen != SPLIT_VAL && !data->options.is_quiet &&
        (chosen == SPLIT_TEST || !options->holds_nothing_out)) {
        log_note("'%s' has no val split, so %s as one", found->top.path,
                 chosen == SPLIT_TEST ? "its test split serves"
                                      : "a fixed fifth of each class is set aside");
    }
    return PARE_OK;
}

static pare_status refuse_empty(const dataset *data, const split_source *source,
                                pare_error *error) {
    const char *const *problems;
    const bool has_cause = dataset_problems(data, &problems) > 0;
    return error_set(error, PARE_BAD_FILE, "'%s' annotates none of the images in '%s'%s%s",
                     source->list != NULL ? source->list : source->labels, source->images,
                     has_cause ? ": " : "", has_cause ? problems[0] : "");
}

/* A split that cannot be listed has nothing in common; it is refused when it is asked for. */
static pare_status drop_those_of(dataset *data, pare_status listing_status, dataset *other,
                                 const char *other_name, pare_error *error) {
    pare_status status = PARE_OK;
    if (listing_status == PARE_OK && !other->layout->has_records) {
        status = dataset_drop_shared(data, other->entries, other->count, other_name, error);
    } else if (listing_status == PARE_OUT_OF_MEMORY) {
        status = error_out_of_memory(error);
    }
    dataset_free(other);
    return status;
}

/* The val split stays whole, so that its scores can be compared with those of other programs. */
/* NOLINTNEXTLINE(misc-no-recursion): the data that validates has no validation_path. */
static pare_status drop_other_splits(dataset *data, dataset_split own, pare_error *error) {
    static const char *const names[] = {
        [SPLIT_VAL] = "the val split", [SPLIT_TEST] = "the test split"};
    if (own == SPLIT_VAL || data->layout->has_records ||
        (data->options.is_verbatim && data->options.is_quiet)) {
        return PARE_OK;
    }
    dataset *other;
    for (dataset_split split = SPLIT_VAL; split < SPLIT_COUNT; split++) {
        if (split != own && data->has_split[split]) {
            const pare_status status =
                dataset_list_other(data, &data->sources[split], true, &other, NULL);
            TRY(drop_those_of(data, status, other, names[split], error));
        }
    }
    if (data->options.validation_path == NULL) {
        return PARE_OK;
    }
    const dataset_options apart = {.split = SPLIT_VAL,
                                   .truth = data->layout->truth,
                                   .needs_no_labels = true,
                                   .lists_only_images = true,
                                   .holds_nothing_out = true,
                                   .is_quiet = true};
    const pare_status status = dataset_open(data->options.validation_path, &apart, &other, NULL);
    return drop_those_of(data, status, other, "the validation data", error);
}

static pare_status list_source(dataset *data, const split_source *source,
                               const split_source *reference, pare_error *error) {
    const dataset_options *options = &data->options;
    TRY(data->layout->list_samples(data, source, error));
    if (data->book != NULL && data->count == 0) {
        return refuse_empty(data, source, error);
    }
    if (options->lists_only_images) {
        return PARE_OK;
    }
    losses_judge_listing(data, source->images, !options->needs_no_labels);
    TRY(dataset_find_range(data, error));
    if (data->layout->truth == TRUTH_BOXES) {
        TRY(annotations_number_images(data, error));
    }
    if (data->layout->truth != TRUTH_NONE) {
        TRY(dataset_match_classes(data, data->top, source, reference, options, error));
    }
    return options->defers_losses ? PARE_OK : dataset_check_losses(data, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): see drop_other_splits. */
static pare_status list_split(dataset *data, const char *path, pare_error *error) {
    const dataset_options *options = &data->options;
    scan found;
    const split_source *source;
    TRY(scan_folder(data, path, &found, error));
    TRY(choose_source(data, &found, options, &source, error));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        data->has_split[split] = found.sources[split].images != NULL;
    }
    TRY(list_source(data, source, &found.sources[found.first], error));
    if (data->layout->truth == TRUTH_NONE && options->split == SPLIT_ANY &&
        !options->holds_out_unlabelled) {
        return PARE_OK;
    }
    if (options->split == SPLIT_TRAIN && !options->needs_no_labels &&
        data->layout->truth == TRUTH_LABEL && data->class_names.count < 2) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' holds one class, '%s'; give the folder that holds two or more",
                         source->images, data->class_names.items[0]);
    }
    const bool holds_out = found.source_count == 1 && found.first == SPLIT_TRAIN &&
                           options->split != SPLIT_ALL && !options->holds_nothing_out;
    if (holds_out || options->half != HALF_BOTH) {
        data->losses.whole =
            arena_copy(&data->memory, data->entries, data->count, sizeof *data->entries);
    }
    if (holds_out) {
        TRY(dataset_hold_out(data, source->images, options->split == SPLIT_VAL, error));
    }
    TRY(drop_other_splits(data, (dataset_split)(source - found.sources), error));
    if (options->half != HALF_BOTH) {
        TRY(dataset_keep_half(data, options->half, error));
    }
    if (data->count == 0) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' has too few images for a %s split; a class needs two or more",
                         found.top.path, dataset_split_name(options->split));
    }
    return PARE_OK;
}

static pare_status start_opening(const dataset_options *options, dataset **out, pare_error *error) {
    *out = calloc(1, sizeof **out);
    if (*out == NULL) {
        return error_out_of_memory(error);
    }
    (*out)->options = *options;
    losses_init(&(*out)->losses);
    return PARE_OK;
}

pare_status dataset_list_other(const dataset *data, const split_source *source, bool only_images,
                               dataset **other, pare_error *error) {
    TRY(start_opening(&(dataset_options){.is_quiet = true, .needs_no_labels = true}, other, error));
    (*other)->layout = data->layout;
    (*other)->top = data->top;
    (*other)->sources = data->sources;
    (*other)->yaml = data->yaml;
    (*other)->options.lists_only_images = only_images;
    return data->layout->list_samples(*other, source, error);
}

/* Hands over a data set whose listing ended with this status, or frees it. */
static pare_status finish_opening(dataset *data, pare_status status, dataset **out,
                                  pare_error *error) {
    data->top = NULL;
    data->sources = NULL;
    if (status == PARE_OK) {
        data->is_broken = arena_allocate(&data->memory, data->count, sizeof *data->is_broken);
        data->losses.has_readable_image =
            arena_allocate(&data->memory, data->class_names.count, sizeof(bool));
        status = data->memory.failed ? error_out_of_memory(error) : PARE_OK;
    }
    if (status != PARE_OK) {
        dataset_free(data);
        return status;
    }
    *out = data;
    return PARE_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): see drop_other_splits. */
pare_status dataset_open(const char *path, const dataset_options *options, dataset **out,
                         pare_error *error) {
    *out = NULL;
    dataset *data;
    TRY(start_opening(options, &data, error));
    return finish_opening(data, list_split(data, path, error), out, error);
}

pare_status dataset_open_kitti(const char *images, const char *labels, dataset **out,
                               pare_error *error) {
    *out = NULL;
    dataset *data;
    TRY(start_opening(&(dataset_options){0}, &data, error));
    const split_source sources[SPLIT_COUNT] = {{images, labels, NULL}};
    const folder_listing top = {.path = images};
    data->layout = &layout_kitti;
    data->sources = sources;
    data->top = &top;
    return finish_opening(data, list_source(data, sources, sources, error), out, error);
}

static pare_status list_paths(dataset *data, const char *const *paths, size_t path_count,
                              pare_error *error) {
    for (size_t i = 0; i < path_count; i++) {
        const char *path = arena_text(&data->memory, paths[i]);
        size_t count_before = data->count;
        if (path == NULL) {
            return error_out_of_memory(error);
        }
        if (path_is_folder(path)) {
            TRY(dataset_add_folder(data, path, LABEL_NONE, error));
        } else if (path_exists(path)) {
            TRY(dataset_add_entry(data, (dataset_entry){.path = path, .label = LABEL_NONE}, error));
        } else {
            return error_set(error, PARE_IO_ERROR, "there is no file or folder '%s'", path);
        }
        if (data->count == count_before) {
            return error_set(error, PARE_BAD_FILE, "'%s' holds no images", path);
        }
    }
    return path_count > 0 ? PARE_OK : error_set(error, PARE_INVALID_ARGUMENT, "no image was given");
}

pare_status dataset_open_images(const char *const *paths, size_t path_count, bool is_strict,
                                dataset **out, pare_error *error) {
    *out = NULL;
    dataset *data;
    TRY(start_opening(&(dataset_options){.is_strict = is_strict}, &data, error));
    data->layout = &layout_plain_images;
    data->losses.is_unlimited = true;
    return finish_opening(data, list_paths(data, paths, path_count, error), out, error);
}
