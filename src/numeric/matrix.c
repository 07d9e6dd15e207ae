/* Matrix products. Each packs a piece of b at a time, and runs all of a past it. */
#include "numeric/matrix.h"

#include <stdalign.h>
#include <string.h>

/* A piece of floats. PANEL_LIMIT is the widest tile of any instruction set. */
#define DEPTH_LIMIT 256
#define ROW_LIMIT 48
#define PANEL_LIMIT 64

/* A piece of doubles is a square of this side, which fits the first-level cache. */
#define DOUBLE_SIDE 56

matrix matrix_allocate(arena *memory, const kernel_set *kernels, size_t rows, size_t columns) {
    matrix made = {.kernels = kernels, .rows = rows, .columns = columns, .stride = columns};
    if (kernels != NULL) {
        made.floats =
            arena_allocate(memory, rows * columns * sizeof(float) + KERNEL_SLACK_BYTES, 1);
    } else {
        made.doubles = arena_allocate(memory, rows * columns, sizeof(double));
    }
    return made;
}

matrix matrix_part(matrix whole, size_t row, size_t column, size_t rows, size_t columns) {
    matrix part = {
        .kernels = whole.kernels, .rows = rows, .columns = columns, .stride = whole.stride};
    if (whole.kernels != NULL) {
        part.floats = whole.floats + row * whole.stride + column;
    } else {
        part.doubles = whole.doubles + row * whole.stride + column;
    }
    return part;
}

void matrix_clear(matrix values) {
    for (size_t row = 0; row < values.rows; row++) {
        if (values.kernels != NULL) {
            memset(values.floats + row * values.stride, 0, values.columns * sizeof(float));
        } else {
            memset(values.doubles + row * values.stride, 0, values.columns * sizeof(double));
        }
    }
}

static void add_float_product(matrix a, matrix b, matrix sums) {
    const kernel_set *kernels = a.kernels;
    alignas(64) float packed[DEPTH_LIMIT * PANEL_LIMIT] = {0};
    alignas(64) float part[ROW_LIMIT * PANEL_LIMIT];
    size_t offsets[ROW_LIMIT];
    for (size_t i = 0; i < ROW_LIMIT; i++) {
        offsets[i] = i * a.stride * sizeof(float);
    }
    const size_t width = (size_t)kernels->lanes * kernels->panel_vectors;
    product next = {.row_offsets = offsets,
                    .segment_offsets = &(size_t){0},
                    .segment_count = 1,
                    .weights = packed,
                    .vector_count = kernels->panel_vectors,
                    .sums = part,
                    .upcoming = (const char *)packed};
    for (size_t depth = 0; depth < a.columns; depth += DEPTH_LIMIT) {
        next.word_count = MIN(a.columns - depth, DEPTH_LIMIT);
        for (size_t column = 0; column < b.rows; column += width) {
            const size_t count = MIN(b.rows - column, width);
            kernels->floats.transpose(b.floats + column * b.stride + depth,
                                      (block_size){count, next.word_count, b.stride}, packed,
                                      width);
            for (size_t row = a.floats == b.floats ? column : 0; row < a.rows; row += ROW_LIMIT) {
                next.input = (const char *)(a.floats + row * a.stride + depth);
                next.row_count = MIN(a.rows - row, ROW_LIMIT);
                kernels->products[PRODUCT_FLOAT].multiply(&next);
                for (size_t i = 0; i < next.row_count; i++) {
                    float *target = sums.floats + (row + i) * sums.stride + column;
                    for (size_t k = 0; k < count; k++) {
                        target[k] += part[i * width + k];
                    }
                }
            }
        }
    }
}

/* Each sum takes its terms one by one and in order, so the size of the pieces changes no bit. */
static void add_double_product(matrix a, matrix b, matrix sums) {
    double packed[DOUBLE_SIDE][DOUBLE_SIDE];
    for (size_t depth = 0; depth < a.columns; depth += DOUBLE_SIDE) {
        const size_t depth_count = MIN(a.columns - depth, DOUBLE_SIDE);
        for (size_t column = 0; column < b.rows; column += DOUBLE_SIDE) {
            const size_t count = MIN(b.rows - column, DOUBLE_SIDE);
            for (size_t k = 0; k < count; k++) {
                for (size_t d = 0; d < depth_count; d++) {
                    packed[d][k] = b.doubles[(column + k) * b.stride + depth + d];
                }
            }
            for (size_t row = a.doubles == b.doubles ? column : 0; row < a.rows; row++) {
                for (size_t d = 0; d < depth_count; d++) {
                    doubles_add_multiple(sums.doubles + row * sums.stride + column, packed[d],
                                         a.doubles[row * a.stride + depth + d], count);
                }
            }
        }
    }
}

void matrix_add_product(matrix a, matrix b, matrix sums) {
    if (a.kernels != NULL) {
        add_float_product(a, b, sums);
    } else {
        add_double_product(a, b, sums);
    }
}
