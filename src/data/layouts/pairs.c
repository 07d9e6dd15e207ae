/* Finds the folders of images and of their files, in the arrangements that tools leave:
 *     images/train, labels/train          train/images, train/labels
 *     images, labels, and lists           train, trainannot
 *     train, with both side by side       all side by side */
#include "data/layouts/pairs.h"

#include "base/cancel.h"
#include "base/file.h"
#include "data/image_finder.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define IMAGE_FOLDER_NAMES "images", "JPEGImages", "image_2", "image", "imgs", "img", "data"
#define DEPTH_LIMIT 8

/* The files that are read to recognise a format. */
#define PROBE_LIMIT 100

/* What may follow an image's stem in its mask's name. The last also means the left one of a stereo
 * pair, so it does not count where masks lie among the images. */
static const char *const mask_endings[] = {"_mask", "_label", "_gt", "_segmentation", "_l"};

bool name_is_of_mask(const char *path) {
    char stem[PATH_MAX];
    snprintf(stem, sizeof stem, "%.*s", path_stem_length(path), path);
    for (size_t i = 0; i < ARRAY_COUNT(mask_endings) - 1; i++) {
        if (path_has_extension(stem, mask_endings[i])) {
            return true;
        }
    }
    return false;
}

static bool has_masks_among_images(const split_source *source, const pair_format *format) {
    return format->recognizes == NULL && source->images == source->labels;
}

size_t split_words(char *line, char **words, size_t limit) {
    size_t count = 0;
    for (char *word; (word = strtok_r(line, " \t", &line)) != NULL; count++) {
        if (count < limit) {
            words[count] = word;
        }
    }
    return count;
}

/* A file's path beneath its folder, without its extension. */
static const char *pair_name(const char *path, const char *root, arena *memory) {
    const char *beneath = path + strlen(root);
    return arena_format(memory, "%.*s", path_stem_length(beneath), beneath);
}

typedef struct file_index {
    arena memory;
    text_list images;
    text_list files;
    name_map by_name;
    name_map by_key; /* For names that differ in letter case or in the form of an accent. */
} file_index;

/* NOLINTNEXTLINE(misc-no-recursion): to a limited depth. */
static pare_status gather(const char *folder, int depth, const char *extension, arena *memory,
                          text_list *found, pare_error *error) {
    folder_listing listing;
    TRY(folder_list(folder, memory, &listing, error));
    const text_list *lists[] = {&listing.images, &listing.other_files};
    for (size_t kind = 0; kind < (extension == NULL ? 1 : 2); kind++) {
        for (size_t i = 0; i < lists[kind]->count; i++) {
            if (extension == NULL || path_has_extension(lists[kind]->items[i], extension)) {
                TRY(text_list_add(found, lists[kind]->items[i], memory, error));
            }
        }
    }
    for (size_t i = 0; i < listing.folders.count && depth > 0; i++) {
        TRY(gather(listing.folders.items[i], depth - 1, extension, memory, found, error));
    }
    return PARE_OK;
}

static void keep_masks(text_list *paths, bool wants_masks) {
    size_t kept = 0;
    for (size_t i = 0; i < paths->count; i++) {
        if (name_is_of_mask(paths->items[i]) == wants_masks) {
            paths->items[kept++] = paths->items[i];
        }
    }
    paths->count = kept;
}

static pare_status index_files(const split_source *source, const pair_format *format,
                               file_index *index, pare_error *error) {
    arena *memory = &index->memory;
    const int depth = source->images == source->labels ? 0 : DEPTH_LIMIT;
    TRY(gather(source->labels, depth, format->extension, memory, &index->files, error));
    if (has_masks_among_images(source, format)) {
        keep_masks(&index->files, true);
    }
    for (size_t i = 0; i < index->files.count; i++) {
        const char **file = &index->files.items[i];
        const char *name = pair_name(*file, source->labels, memory);
        const char *key = name_key(name, memory);
        if (key == NULL || !name_map_put(&index->by_name, memory, name, file) ||
            !name_map_put(&index->by_key, memory, key, file)) {
            return error_out_of_memory(error);
        }
    }
    if (index->files.count > 0) {
        TRY(gather(source->images, depth, NULL, memory, &index->images, error));
    }
    if (has_masks_among_images(source, format)) {
        keep_masks(&index->images, false);
    }
    return PARE_OK;
}

/* NULL when the image has none. */
static const char **find_partner(file_index *index, const split_source *source,
                                 const pair_format *format, const char *path) {
    const char *name = pair_name(path, source->images, &index->memory);
    const char **partner = name == NULL ? NULL : name_map_get(&index->by_name, name);
    const char *key = partner == NULL ? name_key(name, &index->memory) : NULL;
    if (key == NULL) {
        return partner;
    }
    partner = name_map_get(&index->by_key, key);
    const size_t ending_count = format->recognizes == NULL ? ARRAY_COUNT(mask_endings) : 0;
    for (size_t i = 0; i < ending_count && partner == NULL; i++) {
        char longer[PATH_MAX];
        snprintf(longer, sizeof longer, "%s%s", key, mask_endings[i]);
        partner = name_map_get(&index->by_key, longer);
    }
    return partner;
}

static pare_status read_text(const pair_format *format, const char *path, char **text,
                             pare_error *error) {
    return format->read == NULL ? text_read(path, text, error) : format->read(path, text, error);
}

/* A blank file tells nothing, and is not counted. */
static bool holds_format(const char *path, const pair_format *format, size_t *probed) {
    char *text = NULL;
    const bool has_text = format->recognizes != NULL &&
                          read_text(format, path, &text, NULL) == PARE_OK &&
                          *text_trim(text) != '\0';
    const bool holds = format->recognizes == NULL || (has_text && format->recognizes(text));
    *probed += has_text;
    free(text);
    return holds;
}

typedef struct pair_search {
    dataset *data;
    const pair_format *format;
    split_source *sources;
    bool has_found;
} pair_search;

/* Once one split is in the format, another needs only files, which may all be blank. */
static pare_status offer(pair_search *search, int split, const char *images, const char *labels,
                         pare_error *error) {
    if (images == NULL || labels == NULL || split == SPLIT_COUNT ||
        search->sources[split].images == images) {
        return PARE_OK;
    }
    const split_source source = {images, labels, NULL};
    file_index index = {0};
    pare_status status = index_files(&source, search->format, &index, error);
    bool fits = false;
    for (size_t i = 0, probed = 0; i < index.images.count && probed < PROBE_LIMIT && !fits; i++) {
        const char **partner = find_partner(&index, &source, search->format, index.images.items[i]);
        fits = partner != NULL &&
               (search->has_found || holds_format(*partner, search->format, &probed));
    }
    /* A few masks among many photos are what some program left there. */
    if (has_masks_among_images(&source, search->format)) {
        fits &= 2 * index.files.count >= index.images.count;
    }
    if (status == PARE_OK && index.memory.failed) {
        status = error_out_of_memory(error);
    }
    arena_release(&index.memory);
    if (status != PARE_OK || !fits) {
        return status;
    }
    if (search->sources[split].images != NULL) {
        return error_set(error, PARE_BAD_FILE,
                         "'%s' and '%s' are both the %s split; join them, or move one away",
                         search->sources[split].images, images, dataset_split_name(split));
    }
    search->sources[split] = source;
    search->has_found = true;
    return PARE_OK;
}

static pare_status offer_split_folders(pair_search *search, const folder_listing *top,
                                       pare_error *error) {
    arena *memory = &search->data->memory;
    for (size_t i = 0; i < top->folders.count; i++) {
        const char *folder = top->folders.items[i];
        const int split = split_in_name(folder);
        if (split == SPLIT_COUNT) {
            continue;
        }
        folder_listing own;
        TRY(folder_list(folder, memory, &own, error));
        const char *before = search->sources[split].images;
        const char *inner = PATH_NAMED(&own.folders, IMAGE_FOLDER_NAMES);
        TRY(offer(search, split, inner, path_list_find(&own.folders, search->format->folder_names),
                  error));
        TRY(offer(search, split, inner, inner, error));
        if (search->sources[split].images != before) {
            continue;
        }
        TRY(offer(search, split, folder, folder, error));
        const char *ending = strcasestr(basename(folder), "_images");
        const char *name =
            ending == NULL
                ? basename(folder)
                : arena_format(memory, "%.*s", (int)(ending - basename(folder)), basename(folder));
        TRY(name == NULL ? error_out_of_memory(error) : PARE_OK);
        TRY(offer(search, split, folder,
                  PATH_NAMED(&top->folders, arena_format(memory, "%sannot", name),
                             arena_format(memory, "%s_labels", name),
                             arena_format(memory, "%s_masks", name),
                             arena_format(memory, "%s_annotations", name)),
                  error));
    }
    return PARE_OK;
}

static pare_status offer_parallel_folders(pair_search *search, const char *images,
                                          const char *labels, pare_error *error) {
    folder_listing first;
    folder_listing second;
    TRY(folder_list(images, &search->data->memory, &first, error));
    TRY(folder_list(labels, &search->data->memory, &second, error));
    for (size_t i = 0; i < first.folders.count; i++) {
        const char *folder = first.folders.items[i];
        TRY(offer(search, split_in_name(folder), folder,
                  PATH_NAMED(&second.folders, basename(folder)), error));
    }
    return PARE_OK;
}

static pare_status find_lists(pair_search *search, const folder_listing *top, split_source whole,
                              pare_error *error) {
    folder_listing sets = *top;
    const char *const steps[] = {"ImageSets", search->format->lists_folder};
    for (size_t i = 0; i < ARRAY_COUNT(steps); i++) {
        const char *folder = PATH_NAMED(&sets.folders, steps[i]);
        TRY(folder == NULL ? PARE_OK : folder_list(folder, &search->data->memory, &sets, error));
    }
    const text_list *files = &sets.other_files;
    const char *lists[SPLIT_COUNT] = {PATH_NAMED(files, "train.txt", "trainval.txt"),
                                      PATH_NAMED(files, "val.txt", "valid.txt", "validation.txt"),
                                      PATH_NAMED(files, "test.txt")};
    const bool has_lists =
        lists[SPLIT_TRAIN] != NULL || lists[SPLIT_VAL] != NULL || lists[SPLIT_TEST] != NULL;
    const int own_split = split_of_name(basename(top->path)) % SPLIT_COUNT;
    for (int split = 0; split < SPLIT_COUNT; split++) {
        whole.list = lists[split];
        search->sources[split] =
            whole.list != NULL || (!has_lists && split == own_split) ? whole : (split_source){0};
    }
    return PARE_OK;
}

pare_status pairs_find_splits(dataset *data, const folder_listing *top,
                              split_source sources[SPLIT_COUNT], pare_error *error) {
    const pair_format *format = data->layout->pairs;
    pair_search search = {data, format, sources, false};
    const char *images = PATH_NAMED(&top->folders, IMAGE_FOLDER_NAMES);
    const char *labels = path_list_find(&top->folders, format->folder_names);
    TRY(images == NULL || labels == NULL ? PARE_OK
                                         : offer_parallel_folders(&search, images, labels, error));
    TRY(search.has_found ? PARE_OK : offer_split_folders(&search, top, error));
    if (search.has_found) {
        return PARE_OK;
    }
    TRY(offer(&search, SPLIT_TRAIN, images, labels, error));
    TRY(offer(&search, SPLIT_TRAIN, images, images, error));
    if (!search.has_found && top->images.count > 0) {
        TRY(offer(&search, SPLIT_TRAIN, top->path, top->path, error));
    }
    return search.has_found ? find_lists(&search, top, sources[SPLIT_TRAIN], error) : PARE_OK;
}

/* A list has stems, as Pascal VOC's do, or paths, as Darknet's do. */
static pare_status keep_listed(dataset *data, const split_source *source, file_index *index,
                               pare_error *error) {
    char *text;
    TRY(text_read(source->list, &text, error));
    image_finder finder = {.folder = source->images, .images = index->images};
    index->images = (text_list){0};
    line_reader lines = {.rest = text};
    pare_status status = PARE_OK;
    for (char *line; status == PARE_OK && (line = line_reader_next(&lines)) != NULL;) {
        const char *path;
        status = image_finder_find(&finder, line, &path, error);
        if (status == PARE_OK && path != NULL) {
            status = text_list_add(&index->images, arena_text(&index->memory, path), &index->memory,
                                   error);
        } else if (status == PARE_OK) {
            status = annotations_drop(data, DROPPED_IMAGE, error,
                                      "'%s', line %d: '%s' has no image '%s'", source->list,
                                      lines.number, source->images, line);
        }
    }
    image_finder_release(&finder);
    free(text);
    return status;
}

/* A file that cannot be read leaves its image out, rather than make it one without objects. */
pare_status pairs_add(dataset *data, const char *path, const char *file, pare_error *error) {
    const pair_format *format = data->layout->pairs;
    annotation *notes;
    TRY(cancel_check(error));
    TRY(annotations_add_image(data, arena_text(&data->memory, path),
                              arena_text(&data->memory, file), &notes, error));
    if (data->memory.failed) {
        return error_out_of_memory(error);
    }
    if (file == NULL || format->parse == NULL || data->options.lists_only_images) {
        return PARE_OK;
    }
    char *text;
    pare_error cause;
    pare_status status = read_text(format, file, &text, &cause);
    if (status == PARE_OK) {
        status = format->parse(data, notes, text, &cause);
    }
    free(text);
    if (status == PARE_OK || status == PARE_OUT_OF_MEMORY) {
        return status == PARE_OK ? PARE_OK : error_out_of_memory(error);
    }
    data->count--;
    return annotations_drop(data, DROPPED_IMAGE, error, "%s", cause.message);
}

pare_status pairs_report_orphan(dataset *data, const char *file, const char *images,
                                size_t *bare_count, pare_error *error) {
    if (strcasecmp(basename(file), "classes.txt") == 0) {
        return PARE_OK;
    }
    pare_error cause;
    error_format(&cause, "'%s' has no image in '%s'", file, images);
    if (*bare_count > 0) {
        --*bare_count;
        losses_add_images(data, 1, cause.message);
    }
    return annotations_report(data, error, "%s", cause.message);
}

static pare_status add_pairs(dataset *data, const split_source *source, const pair_format *format,
                             file_index *index, pare_error *error) {
    TRY(index_files(source, format, index, error));
    if (source->list != NULL) {
        TRY(keep_listed(data, source, index, error));
    }
    bool *is_paired = arena_allocate(&index->memory, index->files.count, sizeof *is_paired);
    if (is_paired == NULL) {
        return error_out_of_memory(error);
    }
    size_t bare_count = 0;
    for (size_t i = 0; i < index->images.count; i++) {
        const char *path = index->images.items[i];
        const char **partner = find_partner(index, source, format, path);
        if (partner != NULL) {
            is_paired[partner - index->files.items] = true;
            TRY(pairs_add(data, path, *partner, error));
        } else if (format->may_lack_file) {
            bare_count++;
            TRY(pairs_add(data, path, NULL, error));
        } else {
            TRY(annotations_drop(data, DROPPED_IMAGE, error, "'%s' has no %s file in '%s'", path,
                                 format->extension, source->labels));
        }
    }
    const bool is_own_folder = source->list == NULL && source->images != source->labels;
    for (size_t i = 0; i < index->files.count && is_own_folder; i++) {
        if (!is_paired[i]) {
            TRY(pairs_report_orphan(data, index->files.items[i], source->images, &bare_count,
                                    error));
        }
    }
    return index->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

pare_status pairs_list_samples(dataset *data, const split_source *source, pare_error *error) {
    file_index index = {0};
    const pare_status status = add_pairs(data, source, data->layout->pairs, &index, error);
    arena_release(&index.memory);
    return status;
}

pare_status pairs_list_named_boxes(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    TRY(pairs_list_samples(data, source, error));
    return annotations_sort_classes(data, error);
}
