/* Boxes are vetted when they are listed if their file gives the picture's size, and else when the
 * picture is first read. */
#include "data/layouts/annotations.h"

#include "base/log.h"
#include "runtime/detector.h"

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
    int32_t *known = name_map_get(&book->numbers, name);
    if (known == NULL) {
        const char *copy = arena_text(&data->memory, name);
        known = arena_copy(&data->memory, &(int32_t){(int32_t)book->names.count}, 1, sizeof *known);
        TRY(text_list_add(&book->names, copy, &data->memory, error));
        if (known == NULL || !name_map_put(&book->numbers, &data->memory, copy, known)) {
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
    if (data->is_strict) {
        return error_set(error, PARE_BAD_FILE, "%s", text);
    }
    annotation_book *book = data->book;
    pthread_mutex_lock(&book->lock);
    if (!data->is_quiet && book->problems.count <= WARNING_LIMIT) {
        log_warning("%s", book->problems.count < WARNING_LIMIT
                              ? text
                              : "more annotations have problems; `pare dataset check` lists them");
    }
    const pare_status status = text_list_add(
        &book->problems, arena_text(&book->problem_memory, text), &book->problem_memory, error);
    pthread_mutex_unlock(&book->lock);
    return status;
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
                              const char *fault, pare_error *error) {
    return annotations_report(data, error, "'%s', %s %" PRId64 ": the box from %g, %g to %g, %g %s",
                              notes->file, data->book->place_word, item->line, item->box.left,
                              item->box.top, item->box.right, item->box.bottom, fault);
}

static pare_status vet_edges(const dataset *data, const annotation *notes, const stored_box *item,
                             float width, float height, pare_error *error) {
    labelled_box box = item->box;
    clip(&box, width, height);
    if (is_empty(&box)) {
        return report_box(data, notes, item, "lies outside the picture", error);
    }
    return is_outside(item->box.left, item->box.right, width) ||
                   is_outside(item->box.top, item->box.bottom, height)
               ? report_box(data, notes, item, "reaches outside the picture", error)
               : PARE_OK;
}

pare_status annotations_add_box(dataset *data, annotation *image_notes, stored_box item,
                                pare_error *error) {
    if (is_empty(&item.box)) {
        return report_box(data, image_notes, &item, "is empty", error);
    }
    if (image_notes->width > 0 && image_notes->height > 0) {
        TRY(vet_edges(data, image_notes, &item, image_notes->width, image_notes->height, error));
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
            notes->boxes[k].box.label = labels[notes->boxes[k].box.label];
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
            is_used[notes->boxes[k].box.label] = true;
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
        book->category_ids[i] = book->own_ids[book->names.count - 1] + 1 + (int64_t)i;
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

pare_status annotations_list_other(const dataset *data, const split_source *source, dataset *other,
                                   pare_error *error) {
    *other = (dataset){
        .layout = data->layout, .top = data->top, .sources = data->sources, .is_quiet = true};
    return data->layout->list_samples(other, source, error);
}

void annotations_release_other(dataset *other) {
    annotations_release(other);
    arena_release(&other->memory);
}

pare_status annotations_list_classes(dataset *data, const split_source *source, text_list *names,
                                     pare_error *error) {
    if (data->book->has_all_classes || memcmp(source, &data->book->source, sizeof *source) == 0) {
        return copy_names(data->book, &data->memory, names, error);
    }
    dataset other;
    pare_status status = annotations_list_other(data, source, &other, error);
    status = status == PARE_OK ? copy_names(other.book, &data->memory, names, error) : status;
    annotations_release_other(&other);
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

/* A file that states the size of the stored pixels, where the upright picture has the other, was
 * made by a tool that ignored the orientation. */
pare_status annotations_read_boxes(const dataset *data, const dataset_entry *entry, sample *out,
                                   pare_error *error) {
    TRY(image_load(entry->path, &out->picture, error));
    annotation *notes = entry->annotation;
    const float width = (float)out->picture.width;
    const float height = (float)out->picture.height;
    const image_turn turn = image_turn_of(out->picture.orientation);
    const bool turns =
        turn.swaps_axes && width != height && notes->width == height && notes->height == width;
    const bool has_size = notes->width > 0 && notes->height > 0;
    const float across = has_size && !turns ? width / notes->width : 1;
    const float down = has_size && !turns ? height / notes->height : 1;
    const bool is_first_read = !atomic_exchange(&notes->was_read, true);
    for (size_t i = 0; i < notes->box_count; i++) {
        if (!has_size && is_first_read) {
            TRY(vet_edges(data, notes, &notes->boxes[i], width, height, error));
        }
        labelled_box box = notes->boxes[i].box;
        box = turns ? turn_upright(box, turn, notes->width, notes->height) : box;
        box.left *= across;
        box.right *= across;
        box.top *= down;
        box.bottom *= down;
        clip(&box, width, height);
        const pare_box edges = labelled_box_edges(&box);
        box.area = box.area > 0 ? box.area * across * down : box_area(&edges);
        TRY(is_empty(&box) ? PARE_OK : sample_add_box(out, box, error));
    }
    return PARE_OK;
}
