/* A folder for each class: either beneath train, val and test, or all side by side. */
#include "data/layouts/layout.h"

#include "base/log.h"

#include <string.h>
#include <strings.h>

/* Annotations that match no image must not make the classes "images" and "masks". */
static bool looks_annotated(const folder_listing *listing) {
    bool has_images = false;
    bool has_truth = false;
    for (size_t i = 0; i < listing->folders.count; i++) {
        const char *name = basename(listing->folders.items[i]);
        has_images |= strcasestr(name, "images") != NULL || strcasecmp(name, "imgs") == 0;
        has_truth |= strcasestr(name, "masks") != NULL || strcasestr(name, "labels") != NULL ||
                     strcasestr(name, "annotations") != NULL;
    }
    return has_images && has_truth && listing->folders.count <= 3;
}

/* One sub-folder beside loose images is more likely to hold thumbnails than a class. */
static pare_status holds_classes(const char *folder, bool *holds, pare_error *error) {
    arena memory = {0};
    folder_listing listing;
    pare_status status = folder_list(folder, &memory, &listing, error);
    size_t needed = listing.images.count > 0 ? 2 : 1;
    text_list found = {0};
    for (size_t i = 0; status == PARE_OK && i < listing.folders.count && found.count < needed;
         i++) {
        status =
            folder_find_images(listing.folders.items[i], found.count + 1, &memory, &found, error);
    }
    *holds = found.count >= needed && !looks_annotated(&listing);
    arena_release(&memory);
    return status;
}

/* A folder called "train" that holds only images is no split: it may be a class of vehicles. */
static pare_status find_split_folders(const folder_listing *top, split_source sources[SPLIT_COUNT],
                                      size_t *named_count, pare_error *error) {
    for (size_t i = 0; i < top->folders.count; i++) {
        const char *folder = top->folders.items[i];
        int split = split_of_name(basename(folder));
        bool is_split = false;
        if (split != SPLIT_COUNT) {
            ++*named_count;
            TRY(holds_classes(folder, &is_split, error));
        }
        if (is_split && sources[split].images != NULL) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s' and '%s' are both the %s split; rename one of them",
                             sources[split].images, folder, dataset_split_name(split));
        }
        if (is_split) {
            sources[split].images = folder;
        }
    }
    return PARE_OK;
}

static void note_unused_folders(const folder_listing *top,
                                const split_source sources[SPLIT_COUNT]) {
    for (size_t i = 0; i < top->folders.count; i++) {
        const char *folder = top->folders.items[i];
        int split = split_of_name(basename(folder));
        if (split == SPLIT_COUNT || sources[split].images != folder) {
            log_note("'%s' is not used: it is no train, val or test folder of classes", folder);
        }
    }
}

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    size_t named_count = 0;
    TRY(find_split_folders(top, sources, &named_count, error));
    if (sources[SPLIT_TRAIN].images != NULL || sources[SPLIT_VAL].images != NULL ||
        sources[SPLIT_TEST].images != NULL) {
        if (!data->is_quiet) {
            note_unused_folders(top, sources);
        }
        return PARE_OK;
    }
    /* Splits of loose images must not be taken for classes called "train" and "val". */
    bool is_one_folder = false;
    if (named_count < MIN(top->folders.count, 2)) {
        TRY(holds_classes(top->path, &is_one_folder, error));
    }
    if (is_one_folder) {
        /* Whoever names "photos/val" wants all of it, and not a fifth. */
        int split = split_of_name(basename(top->path));
        sources[split == SPLIT_COUNT ? SPLIT_TRAIN : split].images = top->path;
    }
    return PARE_OK;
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
    if (listing.images.count > 0 && !data->is_quiet) {
        log_warning("images in no class's folder are not used: '%s'%s", listing.images.items[0],
                    listing.images.count > 1 ? " and others" : "");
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
