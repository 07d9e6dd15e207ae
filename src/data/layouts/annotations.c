/* Boxes are vetted when they are listed if their file gives the picture's size, and else when the
 * picture is first read. */
#include "data/layouts/annotations.h"

#include "base/file.h"
#include "base/log.h"
#include "runtime/image/detector.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

/* The problems that get a warning each. */
#define WARNING_LIMIT 10

/* An edge that is further outside than this share of the side, and than a pixel, is no rounding. */
#define EDGE_TOLERANCE 0.01F

pare_status annotations_start(dataset *data, const split_source *source, pare_error *error) {
    annotation_book *book = data->book = arena_allocate(&data->memory, 1, sizeof *data->book);
    if (book == NULL) {
        return error_out_of_memory(error);
    }
    book->place_word = "line";
    book->source = *source;
    memset(book->mask_classes, MASK_IGNORED, sizeof book->mask_classes);
    pthread_mutex_init(&book->lock, NULL);
    return PARE_OK;
}

void annotations_release(dataset *data) {
    if (data->book != NULL) {
        pthread_mutex_destroy(&data->book->lock);
        arena_release(&data->book->problem_memory);
    }
}

pare_status annotations_class(dataset *data, const char *name, int32_t *number, pare_error *error) {
    annotation_book *book = data->book;
    arena *memory = &data->memory;
    int32_t *known = name_map_get(&book->numbers, name);
    if (known == NULL) {
        TRY(text_require_utf8(name, book->source.labels, error));
        const char *spelling = arena_text(memory, name);
        const char *tidy = class_name_tidy(name, memory);
        known = tidy == NULL ? NULL : name_map_get(&book->numbers, tidy);
        if (known == NULL) {
            known = arena_copy(memory, &(int32_t){(int32_t)book->names.count}, 1, sizeof *known);
            TRY(text_list_add(&book->names, tidy, memory, error));
        }
        if (known == NULL || spelling == NULL ||
            !name_map_put(&book->numbers, memory, tidy, known) ||
            !name_map_put(&book->numbers, memory, spelling, known)) {
            return error_out_of_memory(error);
        }
    }
    *number = *known;
    return PARE_OK;
}

pare_status annotations_add_image(dataset *data, const char *path, const char *file,
                                  annotation **out, pare_error *error) {
    annotation *notes = *out = arena_allocate(&data->memory, 1, sizeof **out);
    if (notes == NULL || path == NULL) {
        return error_out_of_memory(error);
    }
    notes->file = file;
    notes->id = (int64_t)data->count + 1;
    return dataset_add_entry(data, (dataset_entry){path, 0, LABEL_NONE, notes}, error);
}

pare_status annotations_report(const dataset *data, pare_error *error, const char *format, ...) {
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (data->options.is_strict) {
        return error_set(error, PARE_BAD_FILE, "%s", text);
    }
    annotation_book *book = data->book;
    pthread_mutex_lock(&book->lock);
    if (!data->options.is_quiet && book->problems.count <= WARNING_LIMIT) {
        log_warning("%s", book->problems.count < WARNING_LIMIT
                              ? text
                              : "more annotations have problems; `pare dataset check` lists them");
    }
    const pare_status status = text_list_add(
        &book->problems, arena_text(&book->problem_memory, text), &book->problem_memory, error);
    pthread_mutex_unlock(&book->lock);
    return status;
}

pare_status annotations_drop(dataset *data, dropped_kind kind, pare_error *error,
                             const char *format, ...) {
    char text[sizeof error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (kind == DROPPED_BOX) {
        data->losses.box_count++;
        losses_add_box(data, true, text);
    } else {
        losses_add_images(data, 1, text);
    }
    return annotations_report(data, error, "%s", text);
}

/* -1 unless the stem is all digits. Results are JSON, whose numbers are exact to 15 digits. */
static int64_t number_in_name(const char *path) {
    const char *name = basename(path);
    const size_t digit_count = strspn(name, "0123456789");
    if (digit_count == 0 || digit_count > 15 || (int)digit_count != path_stem_length(name)) {
        return -1;
    }
    return strtoll(name, NULL, 10);
}

static int compare_numbers(const void *first, const void *second) {
    const int64_t a = *(const int64_t *)first;
    const int64_t b = *(const int64_t *)second;
    return (a > b) - (a < b);
}

pare_status annotations_number_images(dataset *data, pare_error *error) {
    if (data->book->own_ids != NULL) {
        return PARE_OK;
    }
    int64_t *numbers = calloc(data->count, sizeof *numbers);
    if (numbers == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < data->count; i++) {
        numbers[i] = number_in_name(data->entries[i].path);
    }
    qsort(numbers, data->count, sizeof *numbers, compare_numbers);
    bool are_ids = numbers[0] >= 0;
    for (size_t i = 1; i < data->count; i++) {
        are_ids &= numbers[i] != numbers[i - 1];
    }
    for (size_t i = 0; i < data->count && are_ids; i++) {
        data->entries[i].annotation->id = number_in_name(data->entries[i].path);
    }
    free(numbers);
    return PARE_OK;
}

labelled_box box_turn(labelled_box box, double degrees) {
    const double cosine = fabs(cos(degrees * M_PI / 180));
    const double sine = fabs(sin(degrees * M_PI / 180));
    const double width = (double)box.right - box.left;
    const double height = (double)box.bottom - box.top;
    if (width <= 0 || height <= 0) {
        return box;
    }
    const float wider = (float)(width * cosine + height * sine - width) / 2;
    const float higher = (float)(width * sine + height * cosine - height) / 2;
    box.left -= wider;
    box.right += wider;
    box.top -= higher;
    box.bottom += higher;
    return box;
}

static bool is_outside(float low, float high, float size) {
    const float tolerance = EDGE_TOLERANCE * size + (size > 1 ? 1.0F : 0.0F);
    return low < -tolerance || high > size + tolerance;
}

static bool is_empty(const labelled_box *box) {
    return !(box->left < box->right && box->top < box->bottom);
}

static void clip(labelled_box *box, float width, float height) {
    box->left = MAX(box->left, 0);
    box->top = MAX(box->top, 0);
    box->right = MIN(box->right, width);
    box->bottom = MIN(box->bottom, height);
}

static pare_status report_box(const dataset *data, const annotation *notes, const stored_box *item,
                              const char *fault, bool is_dropped, pare_error *error) {
    pare_error cause;
    error_format(&cause, "'%s', %s %" PRId64 ": the box from %g, %g to %g, %g %s", notes->file,
                 data->book->place_word, item->line, item->box.left, item->box.top, item->box.right,
                 item->box.bottom, fault);
    losses_add_box(data, is_dropped, cause.message);
    return annotations_report(data, error, "%s", cause.message);
}

static bool is_in_shares(const annotation *notes) {
    return notes->width == 1 && notes->height == 1;
}

static pare_status vet_edges(const dataset *data, const annotation *notes, const stored_box *item,
                             float width, float height, bool *is_dropped, pare_error *error) {
    labelled_box box = item->box;
    clip(&box, width, height);
    const char *fault = is_empty(&box) ? "lies outside the picture" : NULL;
    *is_dropped = fault != NULL;
    if (fault == NULL && (is_outside(item->box.left, item->box.right, width) ||
                          is_outside(item->box.top, item->box.bottom, height))) {
        fault = "reaches outside the picture";
    }
    return fault == NULL ? PARE_OK : report_box(data, notes, item, fault, *is_dropped, error);
}

/* What is wrong with a box whatever the picture's size; or NULL. No share of a side is above 2,
 * and nobody draws a box within a picture's first pixel. */
static const char *find_fault(const annotation *notes, const labelled_box *box) {
    const float farthest = MAX(box->right, box->bottom);
    if (is_empty(box)) {
        return "is empty";
    }
    if (is_in_shares(notes)) {
        return farthest > 2 ? "is not in shares of the picture's sides, from 0 to 1" : NULL;
    }
    return farthest > 0 && farthest < 2 && farthest != floorf(farthest) ? "is not in pixels" : NULL;
}

static pare_status vet_box(dataset *data, annotation *notes, const stored_box *item,
                           bool *is_dropped, pare_error *error) {
    data->losses.box_count++;
    const char *fault = find_fault(notes, &item->box);
    *is_dropped = fault != NULL;
    if (*is_dropped) {
        TRY(report_box(data, notes, item, fault, true, error));
    } else if (notes->width > 0 && notes->height > 0) {
        notes->is_vetted = true;
        TRY(vet_edges(data, notes, item, notes->width, notes->height, is_dropped, error));
    }
    const char *name = data->book->names.items[item->box.label];
    if (*is_dropped && !name_map_put(&data->book->dropped_classes, &data->memory, name, data)) {
        return error_out_of_memory(error);
    }
    return PARE_OK;
}

pare_status annotations_add_box(dataset *data, annotation *image_notes, stored_box item,
                                pare_error *error) {
    bool is_dropped = false;
    if (item.box.label != LABEL_NONE) {
        TRY(vet_box(data, image_notes, &item, &is_dropped, error));
    }
    if (is_dropped) {
        return PARE_OK;
    }
    image_notes->boxes =
        arena_grow(&data->memory, image_notes->boxes, image_notes->box_count, sizeof item);
    if (image_notes->boxes == NULL) {
        return error_out_of_memory(error);
    }
    image_notes->boxes[image_notes->box_count++] = item;
    return PARE_OK;
}

static void renumber_boxes(const dataset *data, const int32_t *labels) {
    for (size_t i = 0; i < data->count; i++) {
        const annotation *notes = data->entries[i].annotation;
        for (size_t k = 0; k < notes->box_count; k++) {
            int32_t *label = &notes->boxes[k].box.label;
            *label = *label == LABEL_NONE ? LABEL_NONE : labels[*label];
        }
    }
}

static int compare_texts(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

pare_status annotations_sort_classes(dataset *data, pare_error *error) {
    annotation_book *book = data->book;
    int32_t *labels = arena_allocate(&data->memory, book->names.count, sizeof *labels);
    if (labels == NULL) {
        return error_out_of_memory(error);
    }
    if (book->names.count > 0) {
        qsort(book->names.items, book->names.count, sizeof *book->names.items, compare_texts);
    }
    for (size_t i = 0; i < book->names.count; i++) {
        int32_t *number = name_map_get(&book->numbers, book->names.items[i]);
        labels[*number] = (int32_t)i;
        *number = (int32_t)i;
    }
    renumber_boxes(data, labels);
    return PARE_OK;
}

void annotations_mark_used(const dataset *data, bool *is_used) {
    for (size_t i = 0; i < data->book->names.count; i++) {
        is_used[i] = data->layout->truth == TRUTH_MASK;
    }
    for (size_t i = 0; i < data->count; i++) {
        const annotation *notes = data->entries[i].annotation;
        for (size_t k = 0; k < notes->box_count; k++) {
            if (notes->boxes[k].box.label != LABEL_NONE) {
                is_used[notes->boxes[k].box.label] = true;
            }
        }
    }
}

void annotations_judge_classes(const dataset *data, const bool *is_used) {
    const annotation_book *book = data->book;
    for (size_t i = 0; i < book->names.count && dataset_needs_labels(data); i++) {
        if (!is_used[i] && name_map_get(&book->dropped_classes, book->names.items[i]) != NULL) {
            losses_fail(data,
                        "no box of the class '%s' in '%s' can be used; mend or remove them (`pare "
                        "dataset check` lists them)",
                        book->names.items[i], book->source.labels);
        }
    }
}

/* A class that the file lacks gets an id past all that it has. */
pare_status annotations_relabel(dataset *data, const int32_t *labels, pare_error *error) {
    annotation_book *book = data->book;
    renumber_boxes(data, labels);
    for (size_t value = 0; value < sizeof book->mask_classes; value++) {
        const uint8_t own = book->mask_classes[value];
        book->mask_classes[value] =
            own == MASK_IGNORED ? own : (uint8_t)MIN(labels[own], MASK_IGNORED);
    }
    if (book->own_ids == NULL) {
        return PARE_OK;
    }
    book->category_ids = arena_allocate(&data->memory, data->class_names.count, sizeof(int64_t));
    if (book->category_ids == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < data->class_names.count; i++) {
        book->category_ids[i] = book->highest_own_id + 1 + (int64_t)i;
    }
    for (size_t i = 0; i < book->names.count; i++) {
        if (labels[i] != LABEL_NONE) {
            book->category_ids[labels[i]] = book->own_ids[i];
        }
    }
    return PARE_OK;
}

static pare_status copy_names(const annotation_book *book, arena *memory, text_list *names,
                              pare_error *error) {
    for (size_t i = 0; i < book->names.count; i++) {
        TRY(text_list_add(names, arena_text(memory, book->names.items[i]), memory, error));
    }
    return PARE_OK;
}

pare_status annotations_list_classes(dataset *data, const split_source *source, text_list *names,
                                     pare_error *error) {
    const annotation_book *book = data->book;
    if (book->has_shared_classes || memcmp(source, &book->source, sizeof *source) == 0) {
        return copy_names(book, &data->memory, names, error);
    }
    dataset *other;
    const bool is_coco = book->own_ids != NULL; /* It declares its classes apart from its boxes. */
    pare_status status = dataset_list_other(data, source, is_coco, &other, error);
    if (status == PARE_OK) {
        status = copy_names(other->book, &data->memory, names, error);
    }
    dataset_free(other);
    return status;
}

static labelled_box turn_upright(labelled_box box, image_turn turn, float width, float height) {
    const labelled_box stored = box;
    if (turn.reverses_x) {
        box.left = width - stored.right;
        box.right = width - stored.left;
    }
    if (turn.reverses_y) {
        box.top = height - stored.bottom;
        box.bottom = height - stored.top;
    }
    return (labelled_box){box.top, box.left, box.bottom,   box.right, box.label,
                          0,       box.area, box.is_crowd, box.extras};
}

/* Whether the picture is the stated one, scaled evenly. Each side may have been rounded. */
static bool has_stated_shape(const annotation *notes, float width, float height) {
    const float slack = 1 / width + 1 / height + EDGE_TOLERANCE;
    return fabsf(width / notes->width * notes->height / height - 1) <= slack;
}

/* A region that is to be ignored is a crowd of every class. */
static pare_status add_to_sample(const dataset *data, labelled_box box, sample *out,
                                 pare_error *error) {
    if (box.label != LABEL_NONE) {
        return sample_add_box(out, box, error);
    }
    for (box.label = 0; (size_t)box.label < data->class_names.count; box.label++) {
        TRY(sample_add_box(out, box, error));
    }
    return PARE_OK;
}

/* A file that states the size of the stored pixels, where the upright picture has the other, was
 * made by a tool that ignored the orientation. */
pare_status annotations_read_boxes(const dataset *data, const dataset_entry *entry, sample *out,
                                   pare_error *error) {
    TRY(dataset_read_file(data, entry, out, error));
    annotation *notes = entry->annotation;
    const float width = (float)out->picture.width;
    const float height = (float)out->picture.height;
    const image_turn turn = image_turn_of(out->picture.orientation);
    const bool turns =
        turn.swaps_axes && width != height && notes->width == height && notes->height == width;
    const bool has_size = notes->width > 0 && notes->height > 0;
    const bool is_first_read = !atomic_exchange(&notes->was_read, true);

    /* Either the picture was stretched or the stated size is wrong, and nothing tells which. */
    if (has_size && !turns && !is_in_shares(notes) && notes->box_count > 0 &&
        dataset_needs_labels(data) && !has_stated_shape(notes, width, height)) {
        if (is_first_read) {
            TRY(annotations_report(data, error, "'%s' states the size %gx%g for '%s', of %gx%g",
                                   notes->file, notes->width, notes->height, entry->path, width,
                                   height));
        }
        return error_set(
            error, PARE_BAD_FILE,
            "'%s' is %gx%g, but its boxes are for a picture of %gx%g; correct the size "
            "in '%s', and the boxes too if the picture was stretched",
            entry->path, width, height, notes->width, notes->height, notes->file);
    }
    const float across = has_size && !turns ? width / notes->width : 1;
    const float down = has_size && !turns ? height / notes->height : 1;
    for (size_t i = 0; i < notes->box_count; i++) {
        labelled_box box = notes->boxes[i].box;
        if (!notes->is_vetted && is_first_read && box.label != LABEL_NONE) {
            bool is_dropped;
            TRY(vet_edges(data, notes, &notes->boxes[i], has_size ? notes->width : width,
                          has_size ? notes->height : height, &is_dropped, error));
        }
        box = turns ? turn_upright(box, turn, notes->width, notes->height) : box;
        box.left *= across;
        box.right *= across;
        box.top *= down;
        box.bottom *= down;
        clip(&box, width, height);
        const pare_box edges = labelled_box_edges(&box);
        box.area = box.area > 0 ? box.area * across * down : box_area(&edges);
        if (!is_empty(&box)) {
            TRY(add_to_sample(data, box, out, error));
        }
    }
    return PARE_OK;
}
