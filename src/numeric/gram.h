/* Gram matrices, the sums of the outer products of many vectors; and their Cholesky factors. */
#ifndef PARE_NUMERIC_GRAM_H
#define PARE_NUMERIC_GRAM_H

#include "numeric/matrix.h"

/* So many vectors are added at a time, so that the matrix is not walked once for each. */
#define GRAM_BLOCK 256

typedef struct gram {
    matrix values; /* [width, width] */
    double *means; /* [width]; the vectors' sum, until gram_finish_covariance. */
    size_t count;  /* Of the vectors. */
    matrix block;  /* [width, GRAM_BLOCK]: a column for each vector that is not added yet. */
} gram;

/* Of floats or doubles, as for matrix_allocate. */
gram gram_allocate(arena *memory, const kernel_set *kernels, size_t width);

/* Gives the present vector an element. Those that are not given are zero. */
static inline void gram_set(const gram *self, size_t element, double value) {
    matrix_set(self->block, element, self->count % GRAM_BLOCK, value);
    self->means[element] += value;
}

void gram_end_vector(gram *self);

/* One of these comes after the last vector. The first leaves X'X, for the vectors as rows of X. */
void gram_finish(const gram *self);
void gram_finish_covariance(const gram *self);

/* Replaces the values A, of which the lower triangle is read, with L where L L' = A, and its mirror
 * image above the diagonal. Rounding can leave A indefinite, so each pivot is kept to at least this
 * share of its diagonal element. Returns false if one had to be raised, or is NaN. */
bool gram_factor(const gram *self, double least_pivot_share);

/* For a factored matrix of doubles: vector = inverse(A) vector. */
void gram_solve(const gram *self, double *vector);

/* Replaces a factored matrix of doubles with inverse(A). */
void gram_invert(const gram *self);

#endif
