/* Reads masks, and finds their classes. */
#include "data/layouts/masks.h"

#include "base/cancel.h"
#include "base/file.h"
#include "base/log.h"
#include "data/labels.h"

#include <string.h>
#include <strings.h>

/* The masks that are looked at to see whether they are black and white. */
#define PROBE_COUNT 32

/* Unnamed values from here on are more likely to be shades of grey than classes. */
#define LEAST_SHADE 127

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

/* Labelling tools borrow its layout for classes of their own. */
static bool is_pascal_voc(const folder_listing *top) {
    char path[PATH_MAX];
    return strcasestr(basename(top->path), "VOC20") != NULL ||
           (path_format(path, NULL, "%s/ImageSets/Main/aeroplane_train.txt", top->path) ==
                PARE_OK &&
            path_exists(path));
}

static pare_status read_names(dataset *data, text_list *names, pare_error *error) {
    const char *path =
        PATH_NAMED(&data->top->other_files, "classes.txt", "labels.txt", "class_names.txt");
    if (path != NULL) {
        TRY(labels_read(path, &data->memory, names, error));
        return names->count <= MASK_IGNORED + 1
                   ? PARE_OK
                   : error_set(error, PARE_UNSUPPORTED, "'%s' names %zu classes; masks hold %d",
                               path, names->count, MASK_IGNORED);
    }
    if (is_pascal_voc(data->top)) {
        *names = (text_list){(const char **)voc_classes, ARRAY_COUNT(voc_classes)};
    }
    return PARE_OK;
}

/* In masks of only black and white, white is a class and not a part to ignore. The training split
 * decides that for all. */
static pare_status settle_white(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book;
    const split_source *training = &data->sources[SPLIT_TRAIN];
    pare_status status = PARE_OK;
    book->mask_classes[MASK_IGNORED] = 1;
    if (source != training && training->images != NULL) {
        dataset other;
        status = annotations_list_other(data, training, &other, error);
        book->mask_classes[MASK_IGNORED] =
            status == PARE_OK ? other.book->mask_classes[MASK_IGNORED] : MASK_IGNORED;
        annotations_release_other(&other);
    }
    if (book->mask_classes[MASK_IGNORED] == 1 && !data->is_quiet) {
        log_note("the masks are black and white, so white is the class '%s'", book->names.items[1]);
    }
    return status;
}

pare_status masks_settle_classes(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book;
    text_list names = {0};
    TRY(read_names(data, &names, error));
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
    book->named_value_count = names.count;
    if (!book->has_all_classes && highest >= LEAST_SHADE) {
        return annotations_report(
            data, error,
            "the masks in '%s' have values up to %d, and each is taken as a "
            "class; a mask holds class numbers, and no shades or smooth edges",
            source->labels, highest);
    }
    return highest == 0 && is_found[MASK_IGNORED] && book->names.count == 2
               ? settle_white(data, source, error)
               : PARE_OK;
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
    annotation_book *book = data->book;
    uint8_t highest = 0;
    for (size_t i = 0; i < image_bytes(mask); i++) {
        const uint8_t value = mask->pixels[i];
        highest = value > highest && value != MASK_IGNORED ? value : highest;
        mask->pixels[i] = book->mask_classes[value];
    }
    if (highest >= book->named_value_count &&
        !atomic_exchange(&book->has_met_unnamed_value, true)) {
        return annotations_report(
            data, error,
            "'%s' has the value %d, but only 0 to %zu have names; such pixels "
            "are ignored in all masks",
            entry->annotation->file, highest, book->named_value_count - 1);
    }
    return PARE_OK;
}
