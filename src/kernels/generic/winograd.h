/* Winograd's input and output transforms, one tile at a time. */

#define INPUT_VECTOR floats
#define SUM_VECTOR floats
#define INPUT_PASS input_pass_floats
#define OUTPUT_PASS output_pass_floats
#include "kernels/generic/winograd_passes.h"

#define INPUT_VECTOR shorts
#define SUM_VECTOR words
#define INPUT_PASS input_pass_integers
#define OUTPUT_PASS output_pass_integers
#include "kernels/generic/winograd_passes.h"

INLINE void input_pass(bool is_integer, winograd_kind kind, words *points, size_t step) {
    if (is_integer) {
        input_pass_integers(kind, points, step);
    } else {
        input_pass_floats(kind, points, step);
    }
}

INLINE void output_pass(bool is_integer, winograd_kind kind, words *points, size_t step) {
    if (is_integer) {
        output_pass_integers(kind, points, step);
    } else {
        output_pass_floats(kind, points, step);
    }
}

INLINE void transform_input(bool is_integer, winograd_kind kind, const void *const *pixels,
                            size_t channel_count, char *output, size_t point_bytes) {
    int side = winograd_form_of(kind)->side;
    size_t vector_channels = is_integer ? 2 * LANES : LANES;
    for (size_t channel = 0; channel < channel_count; channel += vector_channels) {
        words points[WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT];
        UNROLL for (int y = 0; y < side; y++) {
            UNROLL for (int p = y * side; p < (y + 1) * side; p++) {
                points[p] = is_integer
                                ? (words)load_bytes_as_shorts((const uint8_t *)pixels[p] + channel)
                                : load((const float *)pixels[p] + channel);
            }
            input_pass(is_integer, kind, &points[y * side], 1);
        }
        UNROLL for (int x = 0; x < side; x++) {
            input_pass(is_integer, kind, &points[x], side);
            UNROLL for (int y = 0; y < side; y++) {
                store(output + (y * side + x) * point_bytes, points[y * side + x]);
            }
        }
        output += VECTOR_BYTES;
    }
}

INLINE void transform_output(bool is_integer, winograd_kind kind, const char *input,
                             size_t point_bytes, int vector_count, int height, int width,
                             char *sums) {
    const winograd_form *form = winograd_form_of(kind);
    int side = winograd_form_of(kind)->side;
    size_t pixel_bytes = vector_count * VECTOR_BYTES;
    for (size_t offset = 0; offset < pixel_bytes; offset += VECTOR_BYTES) {
        words points[WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT];
        UNROLL for (int x = 0; x < side; x++) {
            UNROLL for (int y = 0; y < side; y++) {
                points[y * side + x] = load(input + (y * side + x) * point_bytes + offset);
            }
            output_pass(is_integer, kind, &points[x], side);
        }
        UNROLL for (int y = 0; y < form->size; y++) {
            output_pass(is_integer, kind, &points[y * side], 1);
            UNROLL for (int x = 0; x < form->size; x++) {
                words sum = points[y * side + x];
                if (is_integer) {
                    sum = (words)((ints)(sum * form->odd_inverse) >> form->gain_shift);
                }
                if (y < height && x < width) {
                    store(sums + (y * width + x) * pixel_bytes + offset, sum);
                }
            }
        }
    }
}

INLINE void winograd_input(bool is_integer, winograd_kind kind, const void *const *pixels,
                           size_t channel_count, char *output, size_t point_bytes) {
    UNROLL for (winograd_kind each = 0; each < WINOGRAD_KIND_COUNT; each++) {
        if (kind == each) {
            transform_input(is_integer, each, pixels, channel_count, output, point_bytes);
        }
    }
}

INLINE void winograd_output(bool is_integer, winograd_kind kind, const char *input,
                            size_t point_bytes, int vector_count, int height, int width,
                            void *sums) {
    UNROLL for (winograd_kind each = 0; each < WINOGRAD_KIND_COUNT; each++) {
        if (kind == each) {
            transform_output(is_integer, each, input, point_bytes, vector_count, height, width,
                             sums);
        }
    }
}

static void winograd_input_floats(winograd_kind kind, const void *const *pixels,
                                  size_t channel_count, char *output, size_t point_bytes) {
    winograd_input(false, kind, pixels, channel_count, output, point_bytes);
}

static void winograd_input_bytes(winograd_kind kind, const void *const *pixels,
                                 size_t channel_count, char *output, size_t point_bytes) {
    winograd_input(true, kind, pixels, channel_count, output, point_bytes);
}

static void winograd_output_floats(winograd_kind kind, const char *input, size_t point_bytes,
                                   int vector_count, int height, int width, void *sums) {
    winograd_output(false, kind, input, point_bytes, vector_count, height, width, sums);
}

static void winograd_output_bytes(winograd_kind kind, const char *input, size_t point_bytes,
                                  int vector_count, int height, int width, void *sums) {
    winograd_output(true, kind, input, point_bytes, vector_count, height, width, sums);
}
