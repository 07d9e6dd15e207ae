/* Reads masks, and finds their classes. */
#include "data/layouts/masks.h"

#include "base/cancel.h"
#include "base/log.h"

#include <string.h>
#include <strings.h>

/* If the classes have names, masks are looked at until this many were not all black. */
#define PROBE_COUNT 32

/* Unnamed values from here on are more likely to be shades of grey than classes. */
#define LEAST_SHADE 127

/* Pascal VOC's colour for the outlines, which are to be ignored. */
#define VOC_OUTLINE_COLOUR 0xE0E0C0

static bool means_no_class(const char *name) {
    static const char *const words[] = {"ignore", "void", "unlabelled", "unlabeled"};
    bool is_found = false;
    for (size_t i = 0; i < ARRAY_COUNT(words); i++) {
        is_found |= strcasecmp(name, words[i]) == 0;
    }
    return is_found;
}

/* The values that a split's masks have. */
typedef struct mask_values {
    bool is_found[MASK_IGNORED + 1];
    int highest;           /* Apart from 255. */
    bool has_white_beside; /* Some mask has both 255 and another value above 0. */
} mask_values;

/* Returns whether the mask has anything but 0. */
static bool tally_values(const image *mask, mask_values *values) {
    uint8_t highest = 0;
    bool has_white = false;
    for (size_t i = 0; i < image_bytes(mask); i++) {
        const uint8_t value = mask->pixels[i];
        values->is_found[value] = true;
        has_white |= value == MASK_IGNORED;
        highest = value == MASK_IGNORED ? highest : MAX(highest, value);
    }
    values->highest = MAX(values->highest, highest);
    values->has_white_beside |= has_white && highest > 0;
    return has_white || highest > 0;
}

/* Goes through the masks in strides, so that the first few come from all over the split. A mask
 * that cannot be read is reported when its image is. */
static pare_status find_values(const dataset *data, size_t enough, mask_values *values,
                               pare_error *error) {
    const size_t stride = data->count / PROBE_COUNT + 1;
    image mask = {0};
    pare_status status = PARE_OK;
    for (size_t first = 0; first < stride && enough > 0; first++) {
        for (size_t i = first; i < data->count && status == PARE_OK; i += stride) {
            status = image_load_indices(data->entries[i].annotation->file, &mask, error);
            if (status == PARE_OK && tally_values(&mask, values) && enough > 0) {
                enough--;
            }
            if (status != PARE_OUT_OF_MEMORY) {
                status = cancel_check(error);
            }
        }
    }
    image_release(&mask);
    return status;
}

static pare_status training_ignores_white(const dataset *data, bool *out, pare_error *error) {
    dataset *training;
    const pare_status status =
        dataset_list_other(data, &data->sources[SPLIT_TRAIN], false, &training, error);
    *out = status == PARE_OK && training->book->has_ignored_white;
    dataset_free(training);
    return status;
}

/* With two classes, white is the object and not a part to ignore, unless some mask has it beside
 * the value 1. The training split has the last word on that. */
static pare_status settle_white(dataset *data, const split_source *source,
                                const mask_values *values, pare_error *error) {
    annotation_book *book = data->book;
    const split_source *training = &data->sources[SPLIT_TRAIN];
    const bool is_first = source == training || training->images == NULL;
    book->has_ignored_white = values->has_white_beside || book->names.count != 2;
    if (book->is_named[MASK_IGNORED] || !values->is_found[MASK_IGNORED]) {
        return PARE_OK;
    }
    if (is_first && values->highest == 0 && book->names.count > 2 && dataset_needs_labels(data)) {
        losses_fail(data,
                    "the masks in '%s' are black and white, but %zu classes are named; a mask's "
                    "values are class numbers, and 255 is ignored",
                    source->labels, book->names.count);
    }
    if (!book->has_ignored_white && !is_first) {
        TRY(training_ignores_white(data, &book->has_ignored_white, error));
    }
    if (!book->has_ignored_white) {
        book->mask_classes[MASK_IGNORED] = 1;
        if (!data->options.is_quiet) {
            log_note("the masks are black and white, so white is the class '%s'",
                     book->names.items[1]);
        }
    }
    return PARE_OK;
}

static void judge_values(const dataset *data, const split_source *source,
                         const mask_values *values) {
    if (!dataset_needs_labels(data)) {
        return;
    }
    if (!data->book->has_declared_classes && values->highest >= LEAST_SHADE) {
        losses_fail(data,
                    "the masks in '%s' have values up to %d; a mask holds class numbers, and no "
                    "shades or smooth edges. If those are classes, name them in classes.txt",
                    source->labels, values->highest);
    }
    if (source == &data->sources[SPLIT_TRAIN] && values->is_found[0] && values->highest == 0 &&
        !values->is_found[MASK_IGNORED]) {
        losses_fail(data, "the masks in '%s' are all 0, so they show no object", source->labels);
    }
}

static pare_status name_values(dataset *data, text_list names, int highest, pare_error *error) {
    annotation_book *book = data->book;
    arena *memory = &data->memory;
    if (names.count == 1) {
        const char *object = names.items[0]; /* The rest of the picture needs a class too. */
        names = (text_list){0};
        TRY(text_list_add(&names, "background", memory, error));
        TRY(text_list_add(&names, object, memory, error));
    }
    for (int value = 0; !book->has_declared_classes && value <= MAX(highest, 1); value++) {
        TRY(text_list_add(&names, arena_format(memory, "%d", value), memory, error));
    }
    for (size_t value = 0; value < names.count; value++) {
        book->is_named[value] = *names.items[value] != '\0';
        if (book->is_named[value] && !means_no_class(names.items[value]) &&
            book->names.count < MASK_IGNORED) {
            book->mask_classes[value] = (uint8_t)book->names.count;
            TRY(text_list_add(&book->names, names.items[value], memory, error));
        }
    }
    book->named_value_count = names.count;
    return PARE_OK;
}

pare_status masks_settle_classes(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book;
    if (data->options.lists_only_images) {
        return PARE_OK;
    }
    mask_names named;
    TRY(mask_names_read(data, source, &named, error));
    book->has_declared_classes = named.names.count > 0;
    book->has_shared_classes = book->has_declared_classes && named.is_shared;
    if (named.colours != NULL && named.names.count > 1) {
        book->mask_colours = named.colours;
        return name_values(data, named.names, 0, error);
    }
    mask_values values = {0};
    TRY(find_values(data, book->has_declared_classes ? PROBE_COUNT : SIZE_MAX, &values, error));
    TRY(name_values(data, named.names, values.highest, error));
    judge_values(data, source, &values);
    return settle_white(data, source, &values, error);
}

/* The value that a colour stands for, or -1. CVAT can also write the values themselves, as grey. */
static int value_of_colour(const annotation_book *book, uint32_t colour) {
    for (size_t value = 0; value < book->named_value_count; value++) {
        if (book->mask_colours[value] == colour) {
            return (int)value;
        }
    }
    const uint32_t grey = colour & UINT8_MAX;
    if (colour == grey * 0x010101 && (grey < book->named_value_count || grey == MASK_IGNORED)) {
        return (int)grey;
    }
    return colour == VOC_OUTLINE_COLOUR ? MASK_IGNORED : -1;
}

static pare_status load_colour_mask(const annotation_book *book, const char *path, image *mask,
                                    pare_error *error) {
    TRY(image_load(path, mask, error));
    const int step = mask->channels;
    mask->channels = 1;
    uint32_t last_colour = UINT32_MAX; /* Neighbours are mostly alike. */
    int value = -1;
    for (size_t i = 0; i < image_bytes(mask); i++) {
        const uint8_t *pixel = mask->pixels + i * step;
        const uint32_t colour = (uint32_t)pixel[0] << 16 | pixel[step / 2] << 8 | pixel[step - 1];
        value = colour == last_colour ? value : value_of_colour(book, colour);
        last_colour = colour;
        if (value < 0) {
            return error_set(error, PARE_BAD_FILE,
                             "the mask '%s' has the colour %u,%u,%u, which no class has; add it to "
                             "the list of colours, as \"ignore\" if it is no class",
                             path, colour >> 16, colour >> 8 & UINT8_MAX, colour & UINT8_MAX);
        }
        mask->pixels[i] = (uint8_t)value;
    }
    return PARE_OK;
}

pare_status masks_read(const dataset *data, const dataset_entry *entry, sample *out,
                       pare_error *error) {
    const image *picture = &out->picture;
    image *mask = &out->mask;
    const annotation_book *book = data->book;
    const char *path = entry->annotation->file;
    TRY(dataset_read_file(data, entry, out, error));
    TRY(book->mask_colours != NULL ? load_colour_mask(book, path, mask, error)
                                   : image_load_indices(path, mask, error));
    if (mask->width != picture->width && image_turn_of(picture->orientation).swaps_axes) {
        TRY(image_make_upright(mask, picture->orientation, error));
    }
    if (mask->width != picture->width || mask->height != picture->height) {
        return error_set(error, PARE_BAD_FILE, "the mask '%s' is %dx%d, but its image is %dx%d",
                         path, mask->width, mask->height, picture->width, picture->height);
    }
    for (size_t i = 0; i < image_bytes(mask); i++) {
        const uint8_t value = mask->pixels[i];
        if (!book->is_named[value] && value != MASK_IGNORED && dataset_needs_labels(data)) {
            return error_set(error, PARE_BAD_FILE,
                             "'%s' has the value %d, which has no name. The names are for the "
                             "values from 0, so put \"background\" first if that is missing, or "
                             "add \"ignore\" for a value that is no class",
                             path, value);
        }
        mask->pixels[i] = book->mask_classes[value];
    }
    return PARE_OK;
}
