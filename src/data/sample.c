/* Geometric transforms of a picture together with its boxes and mask. */
#include "data/sample.h"

#include <stdlib.h>
#include <string.h>

void sample_release(sample *item) {
    image_release(&item->picture);
    image_release(&item->mask);
    free(item->boxes);
    *item = (sample){0};
}

void sample_reset(sample *item, int32_t label) {
    item->label = label;
    item->box_count = 0;
    item->mask.width = 0;
}

pare_status sample_add_box(sample *item, labelled_box box, pare_error *error) {
    if (item->box_count == item->box_capacity) {
        size_t capacity = MAX(2 * item->box_capacity, 8);
        labelled_box *boxes = reallocarray(item->boxes, capacity, sizeof *boxes);
        if (boxes == NULL) {
            return error_out_of_memory(error);
        }
        item->boxes = boxes;
        item->box_capacity = capacity;
    }
    item->boxes[item->box_count++] = box;
    return PARE_OK;
}

void sample_hand_over_truth(sample *from, sample *to) {
    const sample spare = *to;
    *to = *from;
    *from = spare;
    from->picture = to->picture;
    to->picture = (image){.width = from->picture.width, .height = from->picture.height};
}

/* position * scale + offset */
typedef struct axis_map {
    double scale;
    double offset;
} axis_map;

static void move_edges(float *low, float *high, axis_map map, int size) {
    double a = *low * map.scale + map.offset;
    double b = *high * map.scale + map.offset;
    *low = (float)MAX(MIN(a, b), 0);
    *high = (float)MIN(MAX(a, b), size);
}

static void move_boxes(sample *item, axis_map x, axis_map y) {
    size_t kept = 0;
    for (size_t i = 0; i < item->box_count; i++) {
        labelled_box box = item->boxes[i];
        move_edges(&box.left, &box.right, x, item->picture.width);
        move_edges(&box.top, &box.bottom, y, item->picture.height);
        if (box.left < box.right && box.top < box.bottom) {
            item->boxes[kept++] = box;
        }
    }
    item->box_count = kept;
}

static axis_map map_of_resize(const resize_axis *axis) {
    double scale = (double)axis->scaled / (axis->end - axis->begin);
    return (axis_map){scale, -axis->begin * scale - (double)axis->first};
}

static pare_status resize_image(const image *source, const resize_plan *plan,
                                preprocess_scratch *scratch, image *out, pare_error *error) {
    image_view whole = image_as_view(source);
    image_view resized;
    TRY(preprocess_resize(plan, &whole, scratch, &resized, error));
    TRY(image_reserve(out, resized.width, resized.height, resized.channels, error));
    size_t row_bytes = image_as_view(out).row_bytes;
    for (int y = 0; y < out->height; y++) {
        memcpy(out->pixels + y * row_bytes, resized.pixels + y * resized.row_bytes, row_bytes);
    }
    return PARE_OK;
}

pare_status sample_resize(const sample *source, const resize_plan *plan,
                          preprocess_scratch *scratch, sample *out, pare_error *error) {
    sample_reset(out, source->label);
    for (size_t i = 0; i < source->box_count; i++) {
        TRY(sample_add_box(out, source->boxes[i], error));
    }
    return sample_resize_picture(source, plan, scratch, out, error);
}

pare_status sample_resize_picture(const sample *source, const resize_plan *plan,
                                  preprocess_scratch *scratch, sample *out, pare_error *error) {
    TRY(resize_image(&source->picture, plan, scratch, &out->picture, error));
    if (source->mask.width > 0) {
        resize_plan nearest = {.x = plan->x, .y = plan->y, .filter = FILTER_NEAREST, .channels = 1};
        TRY(resize_image(&source->mask, &nearest, scratch, &out->mask, error));
    }
    move_boxes(out, map_of_resize(&plan->x), map_of_resize(&plan->y));
    return PARE_OK;
}

/* Inlined with a constant channel count. */
static inline void flip_row(uint8_t *row, int width, int channels) {
    for (uint8_t *last = row + (width - 1) * channels; row < last; last -= channels) {
        for (int c = 0; c < channels; c++, row++) {
            uint8_t kept = *row;
            *row = last[c];
            last[c] = kept;
        }
    }
}

static void flip_image(image picture) {
    for (int y = 0; y < picture.height && picture.width > 0; y++) {
        uint8_t *row = picture.pixels + y * image_as_view(&picture).row_bytes;
        if (picture.channels == 3) {
            flip_row(row, picture.width, 3);
        } else {
            flip_row(row, picture.width, 1);
        }
    }
}

void sample_flip(sample *item) {
    flip_image(item->picture);
    flip_image(item->mask);
    move_boxes(item, (axis_map){-1, item->picture.width}, (axis_map){1, 0});
}

static void shift_image(image picture, int right, int down, uint8_t fill) {
    size_t row_bytes = image_as_view(&picture).row_bytes;
    size_t gap = (size_t)MIN(abs(right), picture.width) * picture.channels;
    size_t kept = row_bytes - gap;
    for (int i = 0; i < picture.height && picture.width > 0; i++) {
        /* In this order, no row is overwritten before it has moved. */
        int y = down > 0 ? picture.height - 1 - i : i;
        uint8_t *row = picture.pixels + y * row_bytes;
        if (y - down < 0 || y - down >= picture.height) {
            memset(row, fill, row_bytes);
            continue;
        }
        const uint8_t *source = picture.pixels + (y - down) * row_bytes;
        memmove(right > 0 ? row + gap : row, right > 0 ? source : source + gap, kept);
        memset(right > 0 ? row : row + kept, fill, gap);
    }
}

void sample_shift(sample *item, int right, int down) {
    shift_image(item->picture, right, down, 0);
    shift_image(item->mask, right, down, MASK_IGNORED);
    move_boxes(item, (axis_map){1, right}, (axis_map){1, down});
}
