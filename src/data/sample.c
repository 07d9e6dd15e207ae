/* Geometric transforms of a picture together with its boxes and mask. */
#include "data/sample.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void sample_release(sample *item) {
    image_release(&item->picture);
    image_release(&item->mask);
    free(item->boxes);
    arena_release(&item->detail_memory);
    *item = (sample){0};
}

void sample_reset(sample *item, int32_t label) {
    item->label = label;
    item->box_count = 0;
    item->mask.width = 0;
    item->details = NULL;
    arena_release(&item->detail_memory);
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

static pare_status resize_image(const image *source, const resize_geometry *geometry,
                                preprocess_scratch *scratch, image *out, pare_error *error) {
    image_view whole = image_as_view(source);
    image_view resized;
    TRY(preprocess_resize(geometry, &whole, scratch, &resized, error));
    TRY(image_reserve(out, resized.width, resized.height, resized.channels, error));
    size_t row_bytes = image_as_view(out).row_bytes;
    for (int y = 0; y < out->height; y++) {
        memcpy(out->pixels + y * row_bytes, resized.pixels + y * resized.row_bytes, row_bytes);
    }
    return PARE_OK;
}

pare_status sample_resize(const sample *source, const resize_geometry *geometry,
                          preprocess_scratch *scratch, sample *out, pare_error *error) {
    sample_reset(out, source->label);
    for (size_t i = 0; i < source->box_count; i++) {
        TRY(sample_add_box(out, source->boxes[i], error));
    }
    return sample_resize_picture(source, geometry, scratch, out, error);
}

pare_status sample_resize_picture(const sample *source, const resize_geometry *geometry,
                                  preprocess_scratch *scratch, sample *out, pare_error *error) {
    TRY(resize_image(&source->picture, geometry, scratch, &out->picture, error));
    if (source->mask.width > 0) {
        resize_geometry nearest = {.x = geometry->x,
                                   .y = geometry->y,
                                   .filter = FILTER_NEAREST,
                                   .channels = 1,
                                   .margin = {MASK_IGNORED}};
        TRY(resize_image(&source->mask, &nearest, scratch, &out->mask, error));
    }
    move_boxes(out, map_of_resize(&geometry->x), map_of_resize(&geometry->y));
    return PARE_OK;
}

static pare_status warp_image(const image *source, const sample_warp *map, uint8_t fill, image *out,
                              pare_error *error) {
    TRY(image_reserve(out, map->width, map->height, source->channels, error));
    uint8_t *next = out->pixels;
    for (int row = 0; row < map->height; row++) {
        for (int column = 0; column < map->width; column++) {
            const double x =
                map->across[0] * (column + 0.5) + map->across[1] * (row + 0.5) + map->across[2];
            const double y =
                map->down[0] * (column + 0.5) + map->down[1] * (row + 0.5) + map->down[2];
            const bool is_inside = x >= 0 && x < source->width && y >= 0 && y < source->height;
            const size_t first =
                is_inside ? ((size_t)y * source->width + (size_t)x) * source->channels : 0;
            for (int c = 0; c < source->channels; c++) {
                *next++ = is_inside ? source->pixels[first + c] : fill;
            }
        }
    }
    return PARE_OK;
}

static labelled_box warp_box(labelled_box box, const sample_warp *map) {
    const double determinant = map->across[0] * map->down[1] - map->across[1] * map->down[0];
    const pare_box old = labelled_box_edges(&box);
    box.left = box.top = INFINITY;
    box.right = box.bottom = -INFINITY;
    for (int corner = 0; corner < 4; corner++) {
        const double x = (corner % 2 == 0 ? old.left : old.right) - map->across[2];
        const double y = (corner / 2 == 0 ? old.top : old.bottom) - map->down[2];
        const float across = (float)((map->down[1] * x - map->across[1] * y) / determinant);
        const float down = (float)((map->across[0] * y - map->down[0] * x) / determinant);
        box.left = MIN(box.left, across);
        box.right = MAX(box.right, across);
        box.top = MIN(box.top, down);
        box.bottom = MAX(box.bottom, down);
    }
    return box;
}

pare_status sample_apply_warp(const sample *source, const sample_warp *map, sample *out,
                              pare_error *error) {
    sample_reset(out, source->label);
    TRY(warp_image(&source->picture, map, map->fill, &out->picture, error));
    TRY(source->mask.width > 0 ? warp_image(&source->mask, map, MASK_IGNORED, &out->mask, error)
                               : PARE_OK);
    for (size_t i = 0; i < source->box_count; i++) {
        TRY(sample_add_box(out, warp_box(source->boxes[i], map), error));
    }
    move_boxes(out, (axis_map){1, 0}, (axis_map){1, 0});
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
