/* Each sign has a function, which gives a sentence with the cause and the cure, or NULL. They look
 * at a few folders and files only, since they run whenever data is opened. */
#include "data/layouts/doubts.h"

#include "base/file.h"
#include "base/mapped_file.h"
#include "data/layouts/pairs.h"

#include <string.h>
#include <strings.h>

#define PROBED_FOLDER_COUNT 32
#define PROBED_FILE_COUNT 100
#define LISTED_PROBE_COUNT 16 /* The images of each folder that are looked for in a list. */

#define SORT_THEM "sort the images into a folder for each class"
#define OR_SAY_SO "; if the folders are the classes, give --task classify"

static const char *const image_words[] = {"images", "image",      "imgs",    "img",
                                          "data",   "JPEGImages", "leftImg", NULL};
static const char *const truth_words[] = {"masks",
                                          "mask",
                                          "labels",
                                          "label",
                                          "annotations",
                                          "annotation",
                                          "annot",
                                          "trainannot",
                                          "valannot",
                                          "gt",
                                          "gtFine",
                                          "truth",
                                          "groundtruth",
                                          "trimaps",
                                          "segmentations",
                                          "segmentation",
                                          "SegmentationClass",
                                          "SegmentationObject",
                                          NULL};

bool folders_are_splits(const text_list *folders) {
    size_t counts[SPLIT_COUNT + 1] = {0};
    for (size_t i = 0; i < folders->count; i++) {
        counts[split_in_name(folders->items[i])]++;
    }
    const int kinds =
        (counts[SPLIT_TRAIN] > 0) + (counts[SPLIT_VAL] > 0) + (counts[SPLIT_TEST] > 0);
    return kinds >= 2 && 2 * counts[SPLIT_COUNT] <= folders->count;
}

bool name_is_of_container(const char *path) {
    return path_list_find(&(text_list){&path, 1}, image_words) != NULL;
}

static bool is_of_truth(const char *path) {
    return name_has_word(path, truth_words);
}

/* Whether at least half of the folders are named for images or for their labels, with both kinds
 * among them. Classes such as "with_mask" and "without_mask" have no folder of the first kind. */
static bool looks_annotated(const text_list *folders) {
    size_t image_count = 0;
    size_t truth_count = 0;
    for (size_t i = 0; i < folders->count; i++) {
        const char *path = folders->items[i];
        truth_count += is_of_truth(path);
        image_count += !is_of_truth(path) &&
                       (name_has_word(path, image_words) || split_in_name(path) != SPLIT_COUNT);
    }
    return image_count > 0 && truth_count > 0 && 2 * (image_count + truth_count) >= folders->count;
}

/* *out is NULL if it has none. */
static pare_status find_first_image(const char *folder, arena *memory, const char **out,
                                    pare_error *error) {
    text_list found = {0};
    TRY(folder_find_images(folder, 1, memory, &found, error));
    *out = found.count == 0 ? NULL : found.items[0];
    return PARE_OK;
}

pare_status doubts_refuse_masks(dataset *data, const folder_listing *folder, pare_error *error) {
    if (!looks_annotated(&folder->folders)) {
        return PARE_OK;
    }
    for (size_t i = 0; i < folder->folders.count; i++) {
        const char *path = folder->folders.items[i];
        const char *mask = NULL;
        if (is_of_truth(path)) {
            TRY(find_first_image(path, &data->memory, &mask, error));
        }
        if (mask != NULL) {
            return error_set(
                error, PARE_BAD_FILE,
                "the masks in '%s' cannot be used, as %s; give each image a PNG mask with its "
                "name, in a folder called masks. For the images alone, give their own folder",
                path,
                path_has_extension(mask, ".png") ? "their names or their place match no image's"
                                                 : "they are not PNG files");
        }
    }
    return PARE_OK;
}

/* What is known of a folder whose folders may be classes. */
typedef struct class_probe {
    dataset *data;
    arena memory;
    const folder_listing *outer;
    folder_listing inner[PROBED_FOLDER_COUNT];
    size_t inner_count;
    bool is_sure; /* The user or the model says that this is a classifier's data. */
} class_probe;

static const char *doubt_outer_names(class_probe *self) {
    const text_list *folders = &self->outer->folders;
    if (folders_are_splits(folders)) {
        return arena_format(&self->memory, "'%s' has splits within a split; give that folder",
                            self->outer->path);
    }
    if (looks_annotated(folders)) {
        return "it has folders of images and of labels, but no label file has both an image's name "
               "and a form that pare reads";
    }
    /* CVAT, FiftyOne and Roboflow export the images that have no class like this. */
    const char *rest = PATH_NAMED(folders, "no_label", "_unlabeled", "unlabeled", "unlabelled");
    if (rest != NULL && !self->is_sure) {
        return arena_format(&self->memory,
                            "'%s' holds images without a class; move it away" OR_SAY_SO, rest);
    }
    return NULL;
}

static const char *doubt_inner_names(class_probe *self) {
    for (size_t i = 0; i < self->inner_count; i++) {
        const folder_listing *inner = &self->inner[i];
        if (folders_are_splits(&inner->folders)) {
            return arena_format(&self->memory,
                                "'%s' has splits of its own; give that folder, or put the splits "
                                "above the classes, as in train/cat",
                                inner->path);
        }
        if (looks_annotated(&inner->folders)) {
            return arena_format(&self->memory,
                                "'%s' has images and labels of its own; give that folder, or name "
                                "such folders in a data.yaml",
                                inner->path);
        }
    }
    return NULL;
}

/* Whether two or more of the first paths, and most of them, have their names among the others. */
static bool repeats_names(const text_list *first, const text_list *others) {
    const size_t count = MIN(first->count, PROBED_FILE_COUNT);
    size_t shared_count = 0;
    for (size_t i = 0; i < count; i++) {
        shared_count += PATH_NAMED(others, basename(first->items[i])) != NULL;
    }
    return shared_count >= 2 && 2 * shared_count > count;
}

/* Data for restoring images, or for finding depth or changes, has each image under the same name in
 * several folders. Classes often number their images alike too, so one of the folders must also be
 * named for what a model is to give. */
static const char *doubt_pairs(class_probe *self) {
    static const char *const target_names[] = {
        "masks",       "label",        "labels",       "annots",   "annotations", "gt",
        "groundtruth", "ground_truth", "ground truth", "target",   "targets",     "output",
        "outputs",     "depth",        "HR",           "high_res", NULL};
    for (size_t i = 0; i < self->inner_count && self->inner_count > 1 && !self->is_sure; i++) {
        const folder_listing *own = &self->inner[i];
        const folder_listing *other = &self->inner[i == 0];
        const char *path = own->path;
        const bool names_a_target = path_list_find(&(text_list){&path, 1}, target_names) != NULL;

        /* "target" and "non_target" are classes. */
        const bool is_opposite = strcasestr(basename(other->path), basename(path)) != NULL;
        if (names_a_target && !is_opposite && repeats_names(&own->images, &other->images)) {
            return arena_format(&self->memory,
                                "'%s' and '%s' seem to hold pairs of images; for a segmenter, call "
                                "them images and masks" OR_SAY_SO,
                                other->path, own->path);
        }
    }
    return NULL;
}

/* Archives often hold a second copy of all classes, as in flowers/flowers/daisy. */
static const char *doubt_nested_copy(class_probe *self) {
    for (size_t i = 0; i < self->inner_count; i++) {
        if (repeats_names(&self->inner[i].folders, &self->outer->folders)) {
            return arena_format(
                &self->memory,
                "'%s' holds the other classes once more; move it away, or give that "
                "folder itself",
                self->inner[i].path);
        }
    }
    return NULL;
}

/* In day/cat, day/dog, night/cat and night/dog, nothing tells which level has the classes. */
static const char *doubt_level(class_probe *self) {
    const folder_listing *first = NULL;
    const folder_listing *second = NULL;
    size_t alike_count = 0;
    bool names_a_split = false;
    for (const folder_listing *inner = self->inner; inner < self->inner + self->inner_count;
         inner++) {
        if (inner->images.count > 0 || inner->folders.count < 2 ||
            (first != NULL && !repeats_names(&inner->folders, &first->folders))) {
            continue;
        }
        second = first == NULL ? NULL : inner;
        first = first == NULL ? inner : first;
        alike_count++;
        names_a_split |= split_in_name(inner->path) != SPLIT_COUNT;
    }
    if (second == NULL || 2 * alike_count < self->inner_count ||
        (self->is_sure && !names_a_split)) {
        return NULL;
    }
    return arena_format(&self->memory,
                        "'%s' and '%s' hold folders of the same names. If those are the classes, "
                        "call the outer ones train, val and test, or give one of them%s",
                        first->path, second->path,
                        names_a_split ? "" : "; if the outer ones are, give --task classify");
}

/* The file beside an image that has its boxes or polygons; or NULL. A caption is no such file. */
static const char *find_sidecar(const char *image_path, arena *memory) {
    static const char *const kinds[][2] = {{".xml", "<annotation"},
                                           {".json", "\"shapes\""},
                                           {".json", "\"objects\""},
                                           {".txt", " 0."}};
    for (size_t i = 0; i < ARRAY_COUNT(kinds); i++) {
        const char *path =
            arena_format(memory, "%.*s%s", path_stem_length(image_path), image_path, kinds[i][0]);
        char start[512] = "";
        if (path != NULL && file_read_start(path, start, sizeof start - 1) > 0 &&
            strstr(start, kinds[i][1]) != NULL) {
            return path;
        }
    }
    return NULL;
}

static const char *doubt_files(class_probe *self) {
    for (size_t i = 0; i < self->inner_count; i++) {
        const text_list *images = &self->inner[i].images;
        size_t mask_count = 0;
        for (size_t k = 0; k < images->count; k++) {
            mask_count += name_is_of_mask(images->items[k]);
        }
        /* A class of faces may well be all "1_mask.jpg" and so on. */
        if (3 * mask_count > images->count && 3 * mask_count <= 2 * images->count) {
            return arena_format(&self->memory,
                                "'%s' has masks among its images; move them away for a classifier, "
                                "or put all images and masks into one folder for a segmenter",
                                self->inner[i].path);
        }
        const char *sidecar = images->count == 0 || self->is_sure
                                  ? NULL
                                  : find_sidecar(images->items[0], &self->memory);
        if (sidecar != NULL) {
            return arena_format(&self->memory,
                                "'%s' marks objects; for a detector, put YOLO or Pascal VOC files "
                                "and their images into one folder" OR_SAY_SO,
                                sidecar);
        }
    }
    return NULL;
}

static bool mentions(const char *file_path, const char *name, size_t length) {
    mapped_file file = {0};
    const bool is_named = mapped_file_open(file_path, &file, NULL) == PARE_OK && file.size > 0 &&
                          memmem(file.data, file.size, name, length) != NULL;
    mapped_file_release(&file);
    return is_named;
}

/* Where lists say which images validate, a fifth of pare's own choice would train on those. */
static const char *doubt_lists(class_probe *self) {
    const char *lists[SPLIT_COUNT + 1] = {0};
    const text_list *files = &self->outer->other_files;
    for (size_t i = 0; i < files->count; i++) {
        const char *file = files->items[i];
        if (path_has_extension(file, ".txt") || path_has_extension(file, ".csv")) {
            lists[split_in_name(file)] = file;
        }
    }
    const char *held_out = lists[SPLIT_VAL] != NULL ? lists[SPLIT_VAL] : lists[SPLIT_TEST];
    for (size_t i = 0; i < self->inner_count && held_out != NULL && !self->is_sure; i++) {
        const text_list *images = &self->inner[i].images;
        for (size_t k = 0; k < images->count; k += images->count / LISTED_PROBE_COUNT + 1) {
            const char *name = basename(images->items[k]);
            if (mentions(held_out, name, strlen(name))) {
                return arena_format(&self->memory,
                                    "'%s' sets images apart, and pare reads no such lists for "
                                    "classes; sort the images into folders such as train/cat and "
                                    "val/cat, or give --task classify to pass the lists over",
                                    held_out);
            }
        }
    }
    return NULL;
}

static pare_status doubt_loose_images(class_probe *self, const char **doubt, pare_error *error) {
    const folder_listing *outer = self->outer;
    const size_t enough = 9 * outer->images.count + 1; /* For those to be less than a tenth. */
    text_list found = {0};
    for (size_t i = 0; i < outer->folders.count && found.count < enough; i++) {
        TRY(folder_find_images(outer->folders.items[i], enough, &self->memory, &found, error));
    }
    if (outer->images.count > 0 && found.count < enough) {
        *doubt = arena_format(&self->memory,
                              "a tenth or more of the images, such as '%s', are in no class's "
                              "folder; move them into one, or away",
                              outer->images.items[0]);
    }
    return PARE_OK;
}

static pare_status probe_classes(class_probe *self, const char **doubt, pare_error *error) {
    const text_list *folders = &self->outer->folders;
    self->inner_count = MIN(folders->count, PROBED_FOLDER_COUNT);
    for (size_t i = 0; i < self->inner_count; i++) {
        TRY(folder_list(folders->items[i], &self->memory, &self->inner[i], error));
    }
    const char *(*const signs[])(class_probe *) = {
        doubt_outer_names, doubt_inner_names, doubt_nested_copy, doubt_level,
        doubt_pairs,       doubt_files,       doubt_lists};
    for (size_t i = 0; i < ARRAY_COUNT(signs) && *doubt == NULL; i++) {
        *doubt = signs[i](self);
    }
    if (*doubt == NULL) {
        TRY(doubt_loose_images(self, doubt, error));
    }
    const text_list *files = &self->data->top->other_files;
    for (size_t i = 0; i < files->count && *doubt == NULL && !self->is_sure; i++) {
        const char *mixed_folder;
        TRY(label_table_find_mixed(files->items[i], self->inner, self->inner_count, &mixed_folder,
                                   error));
        if (mixed_folder != NULL) {
            *doubt =
                arena_format(&self->memory,
                             "'%s' gives several classes to the images of '%s', and pare reads "
                             "no classes from a table; " SORT_THEM OR_SAY_SO,
                             files->items[i], mixed_folder);
        }
    }
    return PARE_OK;
}

pare_status doubts_about_classes(dataset *data, const folder_listing *folder, const char **doubt,
                                 pare_error *error) {
    class_probe probe = {
        .data = data, .outer = folder, .is_sure = data->options.truth == TRUTH_LABEL};
    *doubt = NULL;
    pare_status status = probe_classes(&probe, doubt, error);
    *doubt = arena_text(&data->memory, *doubt);
    if (status == PARE_OK && (probe.memory.failed || data->memory.failed)) {
        status = error_out_of_memory(error);
    }
    arena_release(&probe.memory);
    return status;
}

static bool names_image(const char *table, const char *image_path) {
    static const char *const extensions[] = {".csv", ".tsv", ".json", ".jsonl", ".xml"};
    bool is_table = path_has_extension(table, ".txt") && split_in_name(table) != SPLIT_COUNT;
    for (size_t i = 0; i < ARRAY_COUNT(extensions); i++) {
        is_table |= path_has_extension(table, extensions[i]);
    }
    const char *name = basename(image_path);
    return is_table && mentions(table, name, (size_t)path_stem_length(name));
}

/* *out is NULL if no file at the top, in its annotations or beside the image labels it. */
static pare_status find_labels_of(dataset *data, const char *image_path, const char **out,
                                  pare_error *error) {
    arena *memory = &data->memory;
    *out = find_sidecar(image_path, memory);
    const char *folders[] = {data->top->path, path_folder(image_path, memory),
                             PATH_NAMED(&data->top->folders, "annotations")};
    for (size_t i = 0; i < ARRAY_COUNT(folders) && folders[i] != NULL && *out == NULL; i++) {
        folder_listing listing;
        TRY(folder_list(folders[i], memory, &listing, error));
        for (size_t k = 0; k < MIN(listing.other_files.count, PROBED_FILE_COUNT) && *out == NULL;
             k++) {
            const char *file = listing.other_files.items[k];
            *out = names_image(file, image_path) ? file : NULL;
        }
    }
    return PARE_OK;
}

pare_status doubts_about_plain_images(dataset *data, pare_error *error) {
    const folder_listing *top = data->top;
    const char *labels = NULL;
    for (size_t i = 0; i <= MIN(top->folders.count, PROBED_FOLDER_COUNT) && labels == NULL; i++) {
        const char *image_path;
        TRY(find_first_image(i == 0 ? top->path : top->folders.items[i - 1], &data->memory,
                             &image_path, error));
        if (image_path != NULL) {
            TRY(find_labels_of(data, image_path, &labels, error));
        }
    }
    if (labels != NULL && data->doubt == NULL) {
        data->doubt =
            arena_format(&data->memory,
                         "'%s' seems to label its images, in a form or a place that pare "
                         "does not read; " SORT_THEM ", or export COCO, YOLO or Pascal VOC",
                         labels);
    }
    return data->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
