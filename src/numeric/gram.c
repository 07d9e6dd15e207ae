/* Gram matrices, and Cholesky's method. */
#include "numeric/gram.h"

#include <math.h>
#include <string.h>

/* Columns are factored this many at a time. What the earlier ones contribute is one product. */
#define FACTOR_BLOCK 64

gram gram_allocate(arena *memory, const kernel_set *kernels, size_t width) {
    return (gram){.values = matrix_allocate(memory, kernels, width, width),
                  .means = arena_allocate(memory, width, sizeof(double)),
                  .block = matrix_allocate(memory, kernels, width, GRAM_BLOCK)};
}

static void add_block(const gram *self) {
    matrix_add_product(self->block, self->block, self->values);
    matrix_clear(self->block);
}

void gram_end_vector(gram *self) {
    if (++self->count % GRAM_BLOCK == 0) {
        add_block(self);
    }
}

static void mirror_lower_triangle(matrix values) {
    for (size_t i = 0; i < values.rows; i++) {
        for (size_t k = 0; k < i; k++) {
            matrix_set(values, k, i, matrix_get(values, i, k));
        }
    }
}

void gram_finish(const gram *self) {
    add_block(self);
    mirror_lower_triangle(self->values);
}

void gram_finish_covariance(const gram *self) {
    add_block(self);
    for (size_t i = 0; i < self->values.rows; i++) {
        self->means[i] /= (double)self->count;
        for (size_t k = 0; k <= i; k++) {
            const double moment = matrix_get(self->values, i, k) / (double)self->count;
            matrix_set(self->values, i, k, moment - self->means[i] * self->means[k]);
        }
    }
    mirror_lower_triangle(self->values);
}

/* Row i of `sums` += factor * row j of `lower`, in the columns j + 1 .. end - 1. */
static inline void add_to_later_columns(matrix sums, size_t i, matrix lower, size_t j, size_t end,
                                        double factor) {
    if (sums.kernels == NULL) {
        doubles_add_multiple(sums.doubles + i * sums.stride + j + 1,
                             lower.doubles + j * lower.stride + j + 1, factor, end - j - 1);
        return;
    }
    float *restrict row = sums.floats + i * sums.stride;
    const float *restrict other = lower.floats + j * lower.stride;
    for (size_t k = j + 1; k < end; k++) {
        row[k] += (float)factor * other[k];
    }
}

/* With s(i, j) the sum of L(i, k) L(j, k) over k < j:
 *     L(j, j) = sqrt(A(j, j) - s(j, j)), and L(i, j) = (A(i, j) - s(i, j)) / L(j, j) */
static bool factor_columns(const gram *self, size_t first, double least_pivot_share) {
    const size_t height = self->values.rows - first;
    const size_t width = MIN(height, FACTOR_BLOCK);
    const matrix lower = matrix_part(self->values, first, first, height, width);

    /* The block is free by now, and holds s. */
    matrix sums = matrix_part(self->block, 0, 0, height, width);
    sums.stride = width;
    matrix_clear(sums);
    matrix_add_product(matrix_part(self->values, first, 0, height, first),
                       matrix_part(self->values, first, 0, width, first), sums);
    bool is_definite = true;
    for (size_t i = 0; i < height; i++) {
        const size_t end = MIN(i + 1, width);
        for (size_t j = 0; j < end; j++) {
            const double given = matrix_get(lower, i, j);
            double rest = given - matrix_get(sums, i, j);
            if (i == j) {
                is_definite &= rest >= given * least_pivot_share;
                rest = fmax(rest, given * least_pivot_share);
            }
            rest = matrix_set(lower, i, j, rest);
            const double value =
                matrix_set(lower, i, j, i == j ? sqrt(rest) : rest / matrix_get(lower, j, j));
            matrix_set(self->values, first + j, first + i, value);
            add_to_later_columns(sums, i, lower, j, end, value);
        }
    }
    return is_definite;
}

bool gram_factor(const gram *self, double least_pivot_share) {
    bool is_definite = true;
    for (size_t first = 0; first < self->values.rows; first += FACTOR_BLOCK) {
        is_definite &= factor_columns(self, first, least_pivot_share);
    }
    return is_definite;
}

void gram_solve(const gram *self, double *vector) {
    const size_t width = self->values.rows;
    for (size_t i = 0; i < width; i++) {
        const double *row = self->values.doubles + i * width;
        vector[i] = (vector[i] - doubles_dot(row, vector, i)) / row[i];
    }
    for (size_t i = width; i-- > 0;) {
        const double *row = self->values.doubles + i * width;
        vector[i] /= row[i];
        doubles_add_multiple(vector, row, -vector[i], i);
    }
}

/* The lower triangle first becomes X = inverse(L), while the mirror image still holds L. Then it
 * becomes X'X, whose row i needs only the rows of X from i on. */
void gram_invert(const gram *self) {
    const size_t width = self->values.rows;
    double *values = self->values.doubles;
    for (size_t i = 0; i < width; i++) {
        double *row = values + i * width;
        row[i] = 1 / row[i];
        memset(row, 0, i * sizeof *row);
        for (size_t k = 0; k < i; k++) {
            doubles_add_multiple(row, values + k * width, -values[k * width + i] * row[i], k + 1);
        }
    }
    for (size_t i = 0; i < width; i++) {
        double *row = values + i * width;
        for (size_t k = 0; k <= i; k++) {
            row[k] *= row[i];
        }
        for (size_t k = i + 1; k < width; k++) {
            doubles_add_multiple(row, values + k * width, values[k * width + i], i + 1);
        }
    }
    mirror_lower_triangle(self->values);
}
