/* A folder for each class: either beneath train, val and test, or all side by side. */
#include "data/layouts/doubts.h"

#include "base/log.h"

#include <string.h>
#include <strings.h>

/* One sub-folder beside loose images is more likely to hold thumbnails than a class. */
static pare_status has_folders_of_images(const folder_listing *listing, arena *memory, bool *out,
                                         pare_error *error) {
    const size_t needed = listing->images.count > 0 ? 2 : 1;
    text_list found = {0};
    for (size_t i = 0; i < listing->folders.count && found.count < needed; i++) {
        TRY(folder_find_images(listing->folders.items[i], found.count + 1, memory, &found, error));
    }
    *out = found.count >= needed;
    return PARE_OK;
}

/* Sets *out to the folder that holds a split's classes, or to NULL. Archives often wrap them in
 * one more, as in seg_train/seg_train or train/images. */
static pare_status find_classes_of_split(dataset *data, const char *folder, const char **out,
                                         pare_error *error) {
    folder_listing listing;
    TRY(folder_list(folder, &data->memory, &listing, error));
    if (listing.images.count == 0 && listing.folders.count == 1) {
        const char *inner = listing.folders.items[0];
        if (name_is_of_container(inner) ||
            split_of_name(basename(inner)) == split_in_name(folder) ||
            strcasecmp(basename(inner), basename(folder)) == 0) {
            TRY(folder_list(inner, &data->memory, &listing, error));
        }
    }
    TRY(doubts_refuse_masks(data, &listing, error));
    bool holds_classes;
    TRY(has_folders_of_images(&listing, &data->memory, &holds_classes, error));
    *out = holds_classes ? listing.path : NULL;
    return PARE_OK;
}

static pare_status offer_split(dataset *data, const char *folder, const char *used[SPLIT_COUNT],
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    const int split = split_in_name(folder);
    const char *classes;
    TRY(find_classes_of_split(data, folder, &classes, error));
    if (classes == NULL) {
        return PARE_OK;
    }
    if (used[split] != NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' and '%s' are both the %s split; rename one of them", used[split],
                         folder, dataset_split_name(split));
    }
    used[split] = folder;
    sources[split].images = classes;
    return PARE_OK;
}

static bool has_exact_name(const char *folder) {
    return folder != NULL && split_of_name(basename(folder)) != SPLIT_COUNT;
}

/* A folder called "train" that holds only images is no split: it may be a class of vehicles. A
 * name such as "training_set" counts only beside others of its kind, for "bullet_train" is a class.
 * Sets the folders at the top that are used, and the sources within them. */
static pare_status find_split_folders(dataset *data, const folder_listing *top,
                                      const char *used[SPLIT_COUNT],
                                      split_source sources[SPLIT_COUNT], pare_error *error) {
    const text_list *folders = &top->folders;
    for (size_t i = 0; i < folders->count; i++) {
        if (has_exact_name(folders->items[i])) {
            TRY(offer_split(data, folders->items[i], used, sources, error));
        }
    }
    if (!folders_are_splits(folders)) {
        return PARE_OK;
    }
    for (size_t i = 0; i < folders->count; i++) {
        const int split = split_in_name(folders->items[i]);
        if (split != SPLIT_COUNT && !has_exact_name(folders->items[i]) &&
            !has_exact_name(used[split])) {
            TRY(offer_split(data, folders->items[i], used, sources, error));
        }
    }
    return PARE_OK;
}

static void note_unused_folders(const folder_listing *top, const char *const used[SPLIT_COUNT]) {
    for (size_t i = 0; i < top->folders.count; i++) {
        const char *folder = top->folders.items[i];
        const int split = split_in_name(folder);
        if (split == SPLIT_COUNT || used[split] != folder) {
            log_note("'%s' is not used: it is no train, val or test folder of classes", folder);
        }
    }
}

/* In bus, car and train, the last is a class even if it has folders of its own. Nothing tells that
 * from a split beside folders of other uses. */
static pare_status refuse_split_among_classes(dataset *data, const folder_listing *top,
                                              const char *const used[SPLIT_COUNT],
                                              pare_error *error) {
    const char *only_split = NULL;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (used[split] != NULL && only_split != NULL) {
            return PARE_OK;
        }
        only_split = used[split] == NULL ? only_split : used[split];
    }
    text_list found = {0};
    for (size_t i = 0; i < top->folders.count && found.count < 2; i++) {
        const char *folder = top->folders.items[i];
        if (split_in_name(folder) == SPLIT_COUNT) {
            TRY(folder_find_images(folder, found.count + 1, &data->memory, &found, error));
        }
    }
    if (found.count >= 2 && dataset_needs_labels(data)) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' may be a split, or a class like the folders beside it; give that "
                         "folder itself if it is a split, or else rename it",
                         only_split);
    }
    return PARE_OK;
}

/* Takes the sources back unless the folders in the first of them can be classes. */
static pare_status check_classes(dataset *data, const char *folder,
                                 split_source sources[SPLIT_COUNT], bool *is_kept,
                                 pare_error *error) {
    folder_listing listing;
    const char *doubt;
    TRY(folder_list(folder, &data->memory, &listing, error));
    TRY(doubts_about_classes(data, &listing, &doubt, error));
    *is_kept = doubt == NULL;
    if (!*is_kept) {
        memset(sources, 0, SPLIT_COUNT * sizeof *sources);
        data->doubt = data->doubt == NULL ? doubt : data->doubt;
    }
    return PARE_OK;
}

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    const char *used[SPLIT_COUNT] = {0};
    bool is_kept;
    TRY(doubts_refuse_masks(data, top, error));
    TRY(find_split_folders(data, top, used, sources, error));
    for (int split = 0; split < SPLIT_COUNT; split++) {
        if (used[split] != NULL) {
            TRY(refuse_split_among_classes(data, top, used, error));
            TRY(check_classes(data, sources[split].images, sources, &is_kept, error));
            if (is_kept && !data->options.is_quiet) {
                note_unused_folders(top, used);
            }
            return PARE_OK;
        }
    }
    /* Splits of loose images must not be taken for classes called "train" and "val", nor a
     * lone folder of them for a class called "images". */
    const text_list *folders = &top->folders;
    if (folders_are_splits(folders) ||
        (folders->count == 1 &&
         (has_exact_name(folders->items[0]) || name_is_of_container(folders->items[0])))) {
        return PARE_OK;
    }
    bool holds_classes;
    TRY(has_folders_of_images(top, &data->memory, &holds_classes, error));
    if (!holds_classes) {
        return PARE_OK;
    }
    /* Whoever names "photos/val" wants all of it, and not a fifth. */
    sources[split_of_name(basename(top->path)) % SPLIT_COUNT].images = top->path;
    return check_classes(data, top->path, sources, &is_kept, error);
}

static pare_status list_classes(dataset *data, const split_source *source, text_list *names,
                                pare_error *error) {
    folder_listing listing;
    TRY(folder_list(source->images, &data->memory, &listing, error));
    for (size_t i = 0; i < listing.folders.count; i++) {
        TRY(text_list_add(names, basename(listing.folders.items[i]), &data->memory, error));
    }
    return PARE_OK;
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    folder_listing listing;
    TRY(folder_list(source->images, &data->memory, &listing, error));
    if (listing.images.count > 0) {
        pare_error cause;
        error_format(&cause, "images in no class's folder are not used: '%s'%s",
                     listing.images.items[0], listing.images.count > 1 ? " and others" : "");
        losses_add_images(data, listing.images.count, cause.message);
        if (!data->options.is_quiet) {
            log_warning("%s", cause.message);
        }
    }
    for (size_t i = 0; i < listing.folders.count; i++) {
        TRY(dataset_add_folder(data, listing.folders.items[i], (int32_t)i, error));
    }
    return PARE_OK;
}

const dataset_layout layout_class_folders = {
    .name = "class folders",
    .truth = TRUTH_LABEL,
    .find_splits = find_splits,
    .list_classes = list_classes,
    .list_samples = list_samples,
    .read = dataset_read_file,
};
