/* Packs a piece of b at a time, and runs all of a past it. */
#include "prune/matrix.h"

#include <stdalign.h>

#define DEPTH_LIMIT 256
#define ROW_LIMIT 48
#define PANEL_LIMIT 64

void matrix_add_product(const kernel_set *kernels, matrix a, matrix b, float *sums) {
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
            kernels->floats.transpose(b.values + column * b.stride + depth,
                                      (block_size){count, next.word_count, b.stride}, packed,
                                      width);
            for (size_t row = a.values == b.values ? column : 0; row < a.rows; row += ROW_LIMIT) {
                next.input = (const char *)(a.values + row * a.stride + depth);
                next.row_count = MIN(a.rows - row, ROW_LIMIT);
                kernels->products[PRODUCT_FLOAT].multiply(&next);
                for (size_t i = 0; i < next.row_count; i++) {
                    float *target = sums + (row + i) * b.rows + column;
                    for (size_t k = 0; k < count; k++) {
                        target[k] += part[i * width + k];
                    }
                }
            }
        }
    }
}
