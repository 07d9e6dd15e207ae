/* Dense matrices and their products, on one thread. Floats are for speed, and their products run on
 * the engine's kernels. Doubles are for accuracy, and give the same bits on every CPU. */
#ifndef PARE_NUMERIC_MATRIX_H
#define PARE_NUMERIC_MATRIX_H

#include "base/arena.h"
#include "kernels/kernels.h"

/* Row-major. It has either floats and kernels, or doubles. */
typedef struct matrix {
    const kernel_set *kernels;
    float *floats;
    double *doubles;
    size_t rows;
    size_t columns;
    size_t stride; /* From row to row. */
} matrix;

/* Zeros: floats if there are kernels, and doubles for NULL. A failure shows in the arena. */
matrix matrix_allocate(arena *memory, const kernel_set *kernels, size_t rows, size_t columns);

/* A view of rows x columns elements, from this one on. */
matrix matrix_part(matrix whole, size_t row, size_t column, size_t rows, size_t columns);

void matrix_clear(matrix values);

/* sums [a.rows, b.rows] += a b'. All three have one type. If a and b start at one place, only the
 * lower triangle is complete. */
void matrix_add_product(matrix a, matrix b, matrix sums);

static inline double matrix_get(matrix values, size_t row, size_t column) {
    const size_t at = row * values.stride + column;
    return values.kernels != NULL ? values.floats[at] : values.doubles[at];
}

/* Returns the number as it was stored. */
static inline double matrix_set(matrix values, size_t row, size_t column, double number) {
    const size_t at = row * values.stride + column;
    return values.kernels != NULL ? (values.floats[at] = (float)number)
                                  : (values.doubles[at] = number);
}

/* row += factor * other */
static inline void doubles_add_multiple(double *restrict row, const double *restrict other,
                                        double factor, size_t count) {
    for (size_t i = 0; i < count && factor != 0; i++) {
        row[i] += factor * other[i];
    }
}

static inline double doubles_dot(const double *a, const double *b, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

#endif
