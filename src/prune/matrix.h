/* Large matrix products for one thread, on the engine's kernels. */
#ifndef PARE_PRUNE_MATRIX_H
#define PARE_PRUNE_MATRIX_H

#include "kernels/kernels.h"

/* Row-major, with KERNEL_SLACK_BYTES after it. */
typedef struct matrix {
    float *values;
    size_t rows;
    size_t columns;
    size_t stride; /* From row to row. */
} matrix;

/* sums += a b', where the sums are dense. If a and b start at one place, only the lower triangle is
 * complete. */
void matrix_add_product(const kernel_set *kernels, matrix a, matrix b, float *sums);

#endif
