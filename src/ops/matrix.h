/* The matrices that a MatMul node multiplies. */
#ifndef PARE_OPS_MATRIX_H
#define PARE_OPS_MATRIX_H

#include "ops/graph.h"

/* Stacks of [rows, depth] and [depth, columns] matrices. A vector is one row or one column. */
typedef struct matrix_product {
    shape a_stack;
    shape b_stack;
    shape stack;
    int64_t rows;
    int64_t depth;
    int64_t columns;
} matrix_product;

pare_status matrix_product_read(const graph_node *node, matrix_product *product, pare_error *error);

/* The element of input 0 or 1 at which the matrix for this place in the output's stack starts. */
int64_t matrix_start(const matrix_product *product, int input, int64_t place);

/* The sum of a[i] * b[i], in float. */
float floats_dot(const float *a, const float *b, int64_t count);

#endif
