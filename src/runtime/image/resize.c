/* Resizing that gives the bytes of Pillow 13: one pass along each axis, with a filter that widens
 * as the image shrinks, weights in 22-bit fixed point, and 8-bit pixels between the passes. */
#include "runtime/image/preprocess.h"

#include "base/arena.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define WEIGHT_BITS 22
#define WEIGHT_ONE (1 << WEIGHT_BITS)

/* Columns that the vertical pass sums at a time. */
#define COLUMN_BLOCK 256

/* Past this many steps, nearest-pixel positions are multiplied out rather than summed. */
#define NEAREST_STEP_LIMIT (1 << 24)

/* Source pixels first .. first + count - 1. */
typedef struct tap_run {
    int first;
    int count;
} tap_run;

typedef struct axis_pass {
    const resize_axis *axis;
    resize_filter filter;
    int source_size;
    double step;  /* Source pixels for each pixel of the result. */
    double reach; /* The filter's radius, in source pixels. */
    bool is_copy;
    tap_run window; /* All that the pass reads. */

    /* For each pixel of the result: its span within the window, and tap_stride weights. */
    tap_run *spans;
    int32_t *weights;
    size_t tap_stride;
} axis_pass;

/* The bicubic one is Keys's, with a = -1/2. */
static double filter_value(resize_filter filter, double distance) {
    double x = fabs(distance);
    if (filter != FILTER_BICUBIC) {
        return x < 1 ? 1 - x : 0;
    }
    if (x < 1) {
        return (1.5 * x - 2.5) * x * x + 1;
    }
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double center_of(const axis_pass *pass, int index) {
    return pass->axis->begin + ((double)(pass->axis->first + index) + 0.5) * pass->step;
}

static tap_run tap_run_of(const axis_pass *pass, int index) {
    double center = center_of(pass, index);
    int first = (int)CLAMP(center - pass->reach + 0.5, 0, pass->source_size - 1);
    int end = (int)CLAMP(center + pass->reach + 0.5, first + 1, pass->source_size);
    return (tap_run){first, end - first};
}

/* Antialiasing widens the filter by as much as the image shrinks. */
static double filter_widening(const axis_pass *pass) {
    return pass->filter == FILTER_LINEAR ? 1 : MAX(pass->step, 1);
}

static axis_pass pass_measure(const resize_axis *axis, resize_filter filter, int source_size) {
    axis_pass pass = {.axis = axis, .filter = filter, .source_size = source_size};
    pass.step = (double)(axis->end - axis->begin) / (double)axis->scaled;
    pass.is_copy = pass.step == 1 && axis->begin == floorf(axis->begin) &&
                   (int64_t)axis->begin + axis->first + axis->count <= source_size;
    if (pass.is_copy) {
        pass.window = (tap_run){(int)axis->begin + (int)axis->first, axis->count};
        return pass;
    }
    pass.reach = (filter == FILTER_BICUBIC ? 2 : 1) * filter_widening(&pass);
    pass.tap_stride = filter == FILTER_NEAREST ? 1 : 2 * (size_t)ceil(pass.reach) + 1;
    tap_run last = tap_run_of(&pass, axis->count - 1);
    pass.window.first = tap_run_of(&pass, 0).first;
    pass.window.count = last.first + last.count - pass.window.first;
    return pass;
}

/* Pillow adds the step again and again, and its rounding decides pixels that lie on an edge. */
static void fill_nearest_taps(const axis_pass *pass) {
    int64_t start = pass->axis->first < NEAREST_STEP_LIMIT ? -pass->axis->first : 0;
    double position = center_of(pass, (int)start);
    for (int64_t i = start; i < pass->axis->count; i++) {
        if (i >= 0) {
            int pixel = (int)position - pass->window.first;
            pass->spans[i] = (tap_run){CLAMP(pixel, 0, pass->window.count - 1), 1};
            pass->weights[i] = WEIGHT_ONE;
        }
        position += pass->step;
    }
}

static void fill_filter_taps(const axis_pass *pass) {
    double narrowing = 1 / filter_widening(pass);
    for (int i = 0; i < pass->axis->count; i++) {
        tap_run taps = tap_run_of(pass, i);
        double center = center_of(pass, i);
        double total = 0;
        for (int tap = taps.first; tap < taps.first + taps.count; tap++) {
            total += filter_value(pass->filter, (tap - center + 0.5) * narrowing);
        }
        int32_t *weights = pass->weights + i * pass->tap_stride;
        for (int tap = taps.first; tap < taps.first + taps.count; tap++) {
            double value = filter_value(pass->filter, (tap - center + 0.5) * narrowing);
            double weight = (total == 0 ? value : value / total) * WEIGHT_ONE;
            *weights++ = (int32_t)(weight + copysign(0.5, weight));
        }
        pass->spans[i] = (tap_run){taps.first - pass->window.first, taps.count};
    }
}

static size_t table_bytes(const axis_pass *pass) {
    size_t each = sizeof(tap_run) + pass->tap_stride * sizeof(int32_t);
    return pass->is_copy ? 0 : (size_t)pass->axis->count * each;
}

static void pass_fill_table(axis_pass *pass, void *table) {
    if (pass->is_copy) {
        return;
    }
    pass->spans = table;
    pass->weights = (int32_t *)(pass->spans + pass->axis->count);
    if (pass->filter == FILTER_NEAREST) {
        fill_nearest_taps(pass);
    } else {
        fill_filter_taps(pass);
    }
}

static inline uint8_t pixel_of_sum(int32_t sum) {
    int32_t value = sum >> WEIGHT_BITS;
    return (uint8_t)CLAMP(value, 0, 255);
}

/* Inlined with a constant channel count, which keeps the sums in registers. */
static inline void resize_row(const axis_pass *pass, const uint8_t *restrict row, int channels,
                              uint8_t *restrict out) {
    const int32_t *weights = pass->weights;
    for (int x = 0, count = pass->axis->count; x < count; x++, weights += pass->tap_stride) {
        tap_run taps = pass->spans[x];
        const uint8_t *pixel = row + (size_t)taps.first * channels;
        int32_t sums[3] = {WEIGHT_ONE / 2, WEIGHT_ONE / 2, WEIGHT_ONE / 2};
        for (int tap = 0; tap < taps.count; tap++, pixel += channels) {
            for (int c = 0; c < channels; c++) {
                sums[c] += pixel[c] * weights[tap];
            }
        }
        for (int c = 0; c < channels; c++) {
            *out++ = pixel_of_sum(sums[c]);
        }
    }
}

static image_view dense_view(const uint8_t *pixels, int width, int height, int channels) {
    return (image_view){pixels, width, height, channels, (size_t)width * channels};
}

static image_view resize_across(const axis_pass *pass, const image_view *source, uint8_t *pixels) {
    if (pass->is_copy) {
        return *source;
    }
    image_view result = dense_view(pixels, pass->axis->count, source->height, source->channels);
    for (int y = 0; y < source->height; y++, pixels += result.row_bytes) {
        const uint8_t *row = source->pixels + y * source->row_bytes;
        if (source->channels == 3) {
            resize_row(pass, row, 3, pixels);
        } else {
            resize_row(pass, row, 1, pixels);
        }
    }
    return result;
}

static void blend_rows(const uint8_t *restrict rows, size_t row_bytes, const int32_t *weights,
                       int tap_count, size_t count, uint8_t *restrict out) {
    int32_t sums[COLUMN_BLOCK];
    for (size_t i = 0; i < count; i++) {
        sums[i] = WEIGHT_ONE / 2;
    }
    for (int tap = 0; tap < tap_count; tap++, rows += row_bytes) {
        for (size_t i = 0; i < count; i++) {
            sums[i] += rows[i] * weights[tap];
        }
    }
    for (size_t i = 0; i < count; i++) {
        out[i] = pixel_of_sum(sums[i]);
    }
}

static image_view resize_down(const axis_pass *pass, const image_view *source, uint8_t *pixels) {
    if (pass->is_copy) {
        return *source;
    }
    image_view result = dense_view(pixels, source->width, pass->axis->count, source->channels);
    for (int y = 0; y < result.height; y++, pixels += result.row_bytes) {
        const uint8_t *rows = source->pixels + pass->spans[y].first * source->row_bytes;
        for (size_t x = 0; x < result.row_bytes; x += COLUMN_BLOCK) {
            blend_rows(rows + x, source->row_bytes, pass->weights + y * pass->tap_stride,
                       pass->spans[y].count, MIN(COLUMN_BLOCK, result.row_bytes - x), pixels + x);
        }
    }
    return result;
}

/* Grey to RGB, or RGB to grey. */
static image_view convert_channels(const image_view *source, uint8_t *pixels) {
    image_view result =
        dense_view(pixels, source->width, source->height, source->channels == 1 ? 3 : 1);
    for (int y = 0; y < result.height; y++, pixels += result.row_bytes) {
        const uint8_t *row = source->pixels + y * source->row_bytes;
        for (size_t x = 0; x < (size_t)result.width; x++) {
            if (result.channels == 1) {
                pixels[x] = grey_of_rgb(row + 3 * x);
            } else {
                memset(pixels + 3 * x, row[x], 3);
            }
        }
    }
    return result;
}

/* The part of an axis that shows the image. */
static resize_axis without_margins(resize_axis axis) {
    const int64_t end = MIN(axis.first + axis.count, axis.scaled);
    axis.first = MAX(axis.first, 0);
    axis.count = (int)(end - axis.first);
    return axis;
}

static image_view add_margins(const resize_geometry *geometry, const image_view *source,
                              uint8_t *pixels) {
    const size_t channels = (size_t)source->channels;
    const image_view result =
        dense_view(pixels, geometry->x.count, geometry->y.count, source->channels);
    for (size_t i = 0; i < result.row_bytes; i++) {
        pixels[i] = geometry->margin[i % channels];
    }
    for (size_t y = 1; y < (size_t)result.height; y++) {
        memcpy(pixels + y * result.row_bytes, pixels, result.row_bytes);
    }
    uint8_t *corner = pixels + (size_t)MAX(-geometry->y.first, 0) * result.row_bytes +
                      (size_t)MAX(-geometry->x.first, 0) * channels;
    for (size_t y = 0; y < (size_t)source->height; y++) {
        memcpy(corner + y * result.row_bytes, source->pixels + y * source->row_bytes,
               (size_t)source->width * channels);
    }
    return result;
}

static bool axis_fits(const resize_axis *axis, int source_size) {
    return axis->begin >= 0 && axis->begin < axis->end && axis->end <= (float)source_size &&
           axis->count > 0 && axis->count <= PREPROCESS_SIDE_LIMIT && axis->first > -axis->count &&
           axis->first < axis->scaled;
}

static pare_status check_request(const resize_geometry *geometry, const image_view *image,
                                 pare_error *error) {
    TRY(image_view_check(image, error));
    if (!axis_fits(&geometry->x, image->width) || !axis_fits(&geometry->y, image->height)) {
        return error_set(error, PARE_INVALID_ARGUMENT, "the crop lies outside the %dx%d image",
                         image->width, image->height);
    }
    return PARE_OK;
}

enum scratch_part {
    PART_GREY,
    PART_X_TABLE,
    PART_ACROSS,
    PART_Y_TABLE,
    PART_DOWN,
    PART_RGB,
    PART_FRAMED,
    PART_COUNT,
};

static pare_status grow_scratch(preprocess_scratch *scratch, size_t bytes, pare_error *error) {
    if (scratch->bytes < bytes) {
        free(scratch->memory);
        scratch->bytes = 0;
        scratch->memory = malloc(bytes);
        if (scratch->memory == NULL) {
            return error_out_of_memory(error);
        }
        scratch->bytes = bytes;
    }
    return PARE_OK;
}

pare_status preprocess_reserve(const preprocess_spec *spec, int side_limit,
                               preprocess_scratch *scratch, pare_error *error) {
    const size_t side = (size_t)MAX(spec->width, spec->height);
    const size_t limit = MAX((size_t)side_limit, side);

    /* A table has a run and at most 4 * limit / side + 7 weights for each pixel of a side. */
    const size_t table = side * sizeof(tap_run) + (4 * limit + 7 * side) * sizeof(int32_t);
    const size_t grey = spec->channels == 1 ? limit * limit : 0;
    const size_t passes = (size_t)spec->channels * side * (limit + 3 * side);
    TRY(grow_scratch(scratch, grey + 2 * table + passes + (size_t)PART_COUNT * MEMORY_ALIGNMENT,
                     error));
    scratch->side_limit = side_limit;
    return PARE_OK;
}

static pare_status divide_scratch(preprocess_scratch *scratch, const size_t sizes[PART_COUNT],
                                  uint8_t *parts[PART_COUNT], pare_error *error) {
    size_t offsets[PART_COUNT + 1] = {0};
    for (int i = 0; i < PART_COUNT; i++) {
        offsets[i + 1] = offsets[i] + (size_t)round_up((int64_t)sizes[i] + 1, MEMORY_ALIGNMENT);
    }
    TRY(grow_scratch(scratch, offsets[PART_COUNT], error));
    for (int i = 0; i < PART_COUNT; i++) {
        parts[i] = (uint8_t *)scratch->memory + offsets[i];
    }
    return PARE_OK;
}

pare_status preprocess_resize(const resize_geometry *geometry, const image_view *image,
                              preprocess_scratch *scratch, image_view *out, pare_error *error) {
    TRY(check_request(geometry, image, error));
    const resize_axis x = without_margins(geometry->x);
    const resize_axis y = without_margins(geometry->y);
    const bool has_margins = x.count < geometry->x.count || y.count < geometry->y.count;
    axis_pass across = pass_measure(&x, geometry->filter, image->width);
    axis_pass down = pass_measure(&y, geometry->filter, image->height);

    /* The order of the passes shows in the rounding, so it is Pillow's. */
    int64_t height_lost = image->height - geometry->y.scaled;
    bool is_down_first = height_lost > 0 && height_lost > 2 * (image->width - geometry->x.scaled);

    /* The passes work on one channel whenever either end is grey. */
    size_t channels = (size_t)MIN(image->channels, geometry->channels);
    size_t last_bytes = channels * x.count * y.count;
    size_t across_bytes = is_down_first ? last_bytes : channels * x.count * down.window.count;
    size_t down_bytes = is_down_first ? channels * across.window.count * y.count : last_bytes;
    bool to_grey = geometry->channels < image->channels;
    bool to_rgb = geometry->channels > image->channels;
    size_t sizes[PART_COUNT] = {
        [PART_GREY] = to_grey ? (size_t)across.window.count * down.window.count : 0,
        [PART_X_TABLE] = table_bytes(&across),
        [PART_ACROSS] = across.is_copy ? 0 : across_bytes,
        [PART_Y_TABLE] = table_bytes(&down),
        [PART_DOWN] = down.is_copy ? 0 : down_bytes,
        [PART_RGB] = to_rgb ? 3 * last_bytes : 0,
        [PART_FRAMED] =
            has_margins ? (size_t)geometry->channels * geometry->x.count * geometry->y.count : 0,
    };
    uint8_t *parts[PART_COUNT];
    TRY(divide_scratch(scratch, sizes, parts, error));

    image_view view = *image;
    view.pixels += down.window.first * view.row_bytes + (size_t)across.window.first * view.channels;
    view.width = across.window.count;
    view.height = down.window.count;
    pass_fill_table(&across, parts[PART_X_TABLE]);
    pass_fill_table(&down, parts[PART_Y_TABLE]);
    if (to_grey) {
        view = convert_channels(&view, parts[PART_GREY]);
    }
    if (is_down_first) {
        view = resize_down(&down, &view, parts[PART_DOWN]);
    }
    view = resize_across(&across, &view, parts[PART_ACROSS]);
    if (!is_down_first) {
        view = resize_down(&down, &view, parts[PART_DOWN]);
    }
    if (to_rgb) {
        view = convert_channels(&view, parts[PART_RGB]);
    }
    *out = has_margins ? add_margins(geometry, &view, parts[PART_FRAMED]) : view;
    return PARE_OK;
}
