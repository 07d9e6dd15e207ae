/* Reads masks, and finds their classes. */
#include "data/layouts/masks.h"

#include "base/cancel.h"
#include "base/log.h"
#include "data/labels.h"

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
pare_status masks_settle_classes(dataset *data, const split_source *source, pare_error *error) {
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

pare_status masks_read(const dataset *data, const dataset_entry *entry, sample *out,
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
