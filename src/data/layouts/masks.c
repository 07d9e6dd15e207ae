/* A PNG of class numbers for each image: in a folder of masks, or named by CamVid's lists. */
#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "data/labels.h"
#include "data/layouts/pairs.h"
#include "formats/text.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The masks that are looked at to see whether they are black and white. */
#define PROBE_COUNT 32

static const char *const voc_classes[] = {
    "background", "aeroplane", "bicycle",     "bird",  "boat",        "bottle", "bus",
    "car",        "cat",       "chair",       "cow",   "diningtable", "dog",    "horse",
    "motorbike",  "person",    "pottedplant", "sheep", "sofa",        "train",  "tvmonitor"};

static bool means_no_class(const char *name) {
    static const char *const words[] = {"ignore", "void", "unlabelled", "unlabeled"};
    bool is_found = false;
    for (size_t i = 0; i < ARRAY_COUNT(words); i++) {
        is_found |= strcasecmp(name, words[i]) == 0;
    }
    return is_found;
}

/* A mask that cannot be read is reported when its image is. */
static pare_status find_values(const dataset *data, size_t stride, bool *is_found,
                               pare_error *error) {
    image mask = {0};
    pare_status status = PARE_OK;
    for (size_t i = 0; i < data->count && (status = cancel_check(error)) == PARE_OK; i += stride) {
        if (image_load_indices(data->entries[i].annotation->file, &mask, NULL) == PARE_OK) {
            for (size_t k = 0; k < image_bytes(&mask); k++) {
                is_found[mask.pixels[k]] = true;
            }
        }
    }
    image_release(&mask);
    return status;
}

static pare_status read_names(dataset *data, const split_source *source, text_list *names,
                              pare_error *error) {
    const char *path =
        PATH_NAMED(&data->top->other_files, "classes.txt", "labels.txt", "class_names.txt");
    if (path != NULL) {
        TRY(labels_read(path, &data->memory, names, error));
        return names->count <= MASK_IGNORED + 1
                   ? PARE_OK
                   : error_set(error, PARE_UNSUPPORTED, "'%s' names %zu classes; masks hold %d",
                               path, names->count, MASK_IGNORED);
    }
    if (strcasecmp(basename(source->labels), "SegmentationClass") == 0) {
        *names = (text_list){(const char **)voc_classes, ARRAY_COUNT(voc_classes)};
    }
    return PARE_OK;
}

/* In masks of only black and white, white is a class and not a part to ignore. */
static pare_status settle_classes(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book;
    text_list names = {0};
    TRY(read_names(data, source, &names, error));
    book->has_all_classes = names.count > 0;
    bool is_found[MASK_IGNORED + 1] = {false};
    if (names.count <= 2) {
        TRY(find_values(data, book->has_all_classes ? data->count / PROBE_COUNT + 1 : 1, is_found,
                        error));
    }
    int highest = MASK_IGNORED - 1;
    while (highest > 0 && !is_found[highest]) {
        highest--;
    }
    for (int value = 0; !book->has_all_classes && value <= MAX(highest, 1); value++) {
        TRY(text_list_add(&names, arena_format(&data->memory, "%d", value), &data->memory, error));
    }
    for (size_t value = 0; value < MIN(names.count, MASK_IGNORED); value++) {
        if (!means_no_class(names.items[value])) {
            book->mask_classes[value] = (uint8_t)book->names.count;
            TRY(text_list_add(&book->names, names.items[value], &data->memory, error));
        }
    }
    if (highest == 0 && is_found[MASK_IGNORED] && book->names.count == 2) {
        book->mask_classes[MASK_IGNORED] = 1;
        if (!data->is_quiet) {
            log_note("the masks are black and white, so white is the class '%s'",
                     book->names.items[1]);
        }
    }
    return PARE_OK;
}

static pare_status read_masked(const dataset *data, const dataset_entry *entry, sample *out,
                               pare_error *error) {
    const image *picture = &out->picture;
    image *mask = &out->mask;
    TRY(image_load(entry->path, &out->picture, error));
    TRY(image_load_indices(entry->annotation->file, mask, error));
    if (mask->width != picture->width && image_turn_of(picture->orientation).swaps_axes) {
        TRY(image_make_upright(mask, picture->orientation, error));
    }
    if (mask->width != picture->width || mask->height != picture->height) {
        return error_set(error, PARE_BAD_FILE, "the mask '%s' is %dx%d, but its image is %dx%d",
                         entry->annotation->file, mask->width, mask->height, picture->width,
                         picture->height);
    }
    for (size_t i = 0; i < image_bytes(mask); i++) {
        mask->pixels[i] = data->book->mask_classes[mask->pixels[i]];
    }
    return PARE_OK;
}

static const pair_format format = {
    .extension = ".png",
    .folder_names =
        (const char *const[]){"masks", "SegmentationClass", "mask", "labels", "annotations", NULL},
    .lists_folder = "Segmentation",
};

static pare_status find_splits(dataset *data, const folder_listing *top,
                               split_source sources[SPLIT_COUNT], pare_error *error) {
    return pairs_find_splits(data, top, &format, sources, error);
}

static pare_status list_samples(dataset *data, const split_source *source, pare_error *error) {
    TRY(annotations_start(data, source, error));
    TRY(pairs_list_samples(data, source, &format, error));
    return settle_classes(data, source, error);
}

const dataset_layout layout_mask_folders = {
    .name = "mask folders",
    .truth = TRUTH_MASK,
    .find_splits = find_splits,
    .list_classes = annotations_list_classes,
    .list_samples = list_samples,
    .read = read_masked,
};

/* Paths may hold spaces, so the line is cut at the first one after an extension. Returns the
 * mask's path, or NULL. */
static char *cut_pair(char *line) {
    for (char *dot = line;
         path_has_extension(line, ".png") && (dot = strchr(dot + 1, '.')) != NULL;) {
        char *end = dot + strcspn(dot, " \t");
        if (*end != '\0' && end - dot >= 4 && end - dot <= 5) {
            *end = '\0';
            return text_trim(end + 1);
        }
    }
    return NULL;
}

/* Lists from elsewhere start with their makers' folders, which are dropped until the file is found.
 */
static const char *locate(dataset *data, char *listed) {
    for (char *letter = listed; (letter = strchr(letter, '\\')) != NULL;) {
        *letter = '/';
    }
    for (const char *rest = listed; rest != NULL; rest = strchr(rest + 1, '/')) {
        char path[PATH_MAX];
        if (path_format(path, NULL, "%s/%s", data->top->path, rest + (*rest == '/')) == PARE_OK &&
            path_exists(path)) {
            return arena_text(&data->memory, path);
        }
    }
    return arena_format(&data->memory, "%s/%s", data->top->path, listed);
}

static pare_status find_lists(dataset *data, const folder_listing *top,
                              split_source sources[SPLIT_COUNT], pare_error *error) {
    (void)data;
    (void)error;
    const char *lists[SPLIT_COUNT] = {PATH_NAMED(&top->other_files, "train.txt"),
                                      PATH_NAMED(&top->other_files, "val.txt"),
                                      PATH_NAMED(&top->other_files, "test.txt")};
    for (int split = 0; split < SPLIT_COUNT; split++) {
        char *text = NULL;
        char *line = lists[split] != NULL && text_read(lists[split], &text, NULL) == PARE_OK
                         ? line_reader_next(&(line_reader){.rest = text})
                         : NULL;
        if (line != NULL && cut_pair(line) != NULL) {
            sources[split] = (split_source){top->path, lists[split], NULL};
        }
        free(text);
    }
    return PARE_OK;
}

static pare_status add_listed(dataset *data, const char *list, char *text, pare_error *error) {
    line_reader lines = {.rest = text};
    for (char *line; (line = line_reader_next(&lines)) != NULL;) {
        char *mask = cut_pair(line);
        annotation *notes;
        TRY(mask == NULL ? annotations_report(data, error,
                                              "'%s', line %d: a line is an image and a PNG mask",
                                              list, lines.number)
                         : annotations_add_image(data, locate(data, line), locate(data, mask),
                                                 &notes, error));
    }
    return data->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status list_listed(dataset *data, const split_source *source, pare_error *error) {
    char *text;
    TRY(annotations_start(data, source, error));
    TRY(text_read(source->labels, &text, error));
    const pare_status status = add_listed(data, source->labels, text, error);
    free(text);
    return status == PARE_OK ? settle_classes(data, source, error) : status;
}

const dataset_layout layout_mask_lists = {
    .name = "CamVid lists",
    .truth = TRUTH_MASK,
    .find_splits = find_lists,
    .list_classes = annotations_list_classes,
    .list_samples = list_listed,
    .read = read_masked,
};
