/* Winograd's input and output transforms, one tile at a time. */
#include "kernels/winograd_matrices.h"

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

INLINE void input_pass(bool is_integer, int size, words *points, size_t step) {
    if (is_integer) {
        input_pass_integers(size, points, step);
    } else {
        input_pass_floats(size, points, step);
    }
}

INLINE void output_pass(bool is_integer, int size, words *points, size_t step) {
    if (is_integer) {
        output_pass_integers(size, points, step);
    } else {
        output_pass_floats(size, points, step);
    }
}

INLINE void transform_input(bool is_integer, int size, const void *const *pixels,
                            size_t channel_count, char *output, size_t point_bytes) {
    int side = size + 2;
    size_t vector_channels = is_integer ? 2 * LANES : LANES;
    for (size_t channel = 0; channel < channel_count; channel += vector_channels) {
        words points[WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT];
        UNROLL for (int y = 0; y < side; y++) {
            UNROLL for (int p = y * side; p < (y + 1) * side; p++) {
                points[p] = is_integer
                                ? (words)load_bytes_as_shorts((const uint8_t *)pixels[p] + channel)
                                : load((const float *)pixels[p] + channel);
            }
            input_pass(is_integer, size, &points[y * side], 1);
        }
        UNROLL for (int x = 0; x < side; x++) {
            input_pass(is_integer, size, &points[x], side);
            UNROLL for (int y = 0; y < side; y++) {
                store(output + (y * side + x) * point_bytes, points[y * side + x]);
            }
        }
        output += VECTOR_BYTES;
    }
}

INLINE void transform_output(bool is_integer, int size, const char *input, size_t point_bytes,
                             int vector_count, int height, int width, char *sums) {
    const winograd_form *form = winograd_form_of(size);
    int side = size + 2;
    size_t pixel_bytes = vector_count * VECTOR_BYTES;
    for (size_t offset = 0; offset < pixel_bytes; offset += VECTOR_BYTES) {
        words points[WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT];
        UNROLL for (int x = 0; x < side; x++) {
            UNROLL for (int y = 0; y < side; y++) {
                points[y * side + x] = load(input + (y * side + x) * point_bytes + offset);
            }
            output_pass(is_integer, size, &points[x], side);
        }
        UNROLL for (int y = 0; y < size; y++) {
            output_pass(is_integer, size, &points[y * side], 1);
            UNROLL for (int x = 0; x < size; x++) {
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

INLINE void winograd_input(bool is_integer, int size, const void *const *pixels,
                           size_t channel_count, char *output, size_t point_bytes) {
    if (size == 2) {
        transform_input(is_integer, 2, pixels, channel_count, output, point_bytes);
    } else {
        transform_input(is_integer, 4, pixels, channel_count, output, point_bytes);
    }
}

INLINE void winograd_output(bool is_integer, int size, const char *input, size_t point_bytes,
                            int vector_count, int height, int width, void *sums) {
    if (size == 2) {
        transform_output(is_integer, 2, input, point_bytes, vector_count, height, width, sums);
    } else {
        transform_output(is_integer, 4, input, point_bytes, vector_count, height, width, sums);
    }
}

static void winograd_input_floats(int size, const void *const *pixels, size_t channel_count,
                                  char *output, size_t point_bytes) {
    winograd_input(false, size, pixels, channel_count, output, point_bytes);
}

static void winograd_input_bytes(int size, const void *const *pixels, size_t channel_count,
                                 char *output, size_t point_bytes) {
    winograd_input(true, size, pixels, channel_count, output, point_bytes);
}

static void winograd_output_floats(int size, const char *input, size_t point_bytes,
                                   int vector_count, int height, int width, void *sums) {
    winograd_output(false, size, input, point_bytes, vector_count, height, width, sums);
}

static void winograd_output_ints(int size, const char *input, size_t point_bytes, int vector_count,
                                 int height, int width, void *sums) {
    winograd_output(true, size, input, point_bytes, vector_count, height, width, sums);
}
