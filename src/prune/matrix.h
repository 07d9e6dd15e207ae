/* Large matrix products for one thread, on the engine's kernels. */
#ifndef PARE_PRUNE_MATRIX_H
#define PARE_PRUNE_MATRIX_H

#include "kernels/kernels.h"

/* Row-major and dense, with KERNEL_SLACK_BYTES after it. */
typedef struct matrix {
    float *values;
    size_t rows;
    size_t columns;
} matrix;

/* sums += a b'. If a and b are one matrix, only the lower triangle is complete. */
void matrix_add_product(const kernel_set *kernels, matrix a, matrix b, float *sums);

#endif
