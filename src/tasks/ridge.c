/* Solves (X'X + penalty I) W = X'Y for centred X, by Cholesky's method. */
#include "tasks/ridge.h"

#include "base/arena.h"

#include <math.h>

/* The penalty, as a share of the mean eigenvalue of X'X. */
#define SHRINKAGE 1.0

#define ROW_BLOCK 64

typedef struct ridge_work {
    double *mean;
    double *gram;    /* width x width; the lower triangle. */
    double *moments; /* class_count x width: X'Y, and then W. */
    double *shares;  /* Of the rows, for each class. */
    double *block;   /* ROW_BLOCK centred rows. */
} ridge_work;

/* A block of rows at a time, so that the Gram matrix is not walked once for each. */
static void add_rows(const ridge_problem *problem, const ridge_work *work, int64_t first) {
    const int64_t width = problem->width;
    const int64_t count = MIN(ROW_BLOCK, problem->row_count - first);
    for (int64_t row = 0; row < count; row++) {
        int32_t label = problem->labels[first + row];
        work->shares[label] += 1 / (double)problem->row_count;
        for (int64_t i = 0; i < width; i++) {
            double centred = problem->features[(first + row) * width + i] - work->mean[i];
            work->block[row * width + i] = centred;
            work->moments[label * width + i] += centred * problem->target;
        }
    }
    for (int64_t i = 0; i < width; i++) {
        for (int64_t row = 0; row < count; row++) {
            const double *centred = work->block + row * width;
            const double factor = centred[i];
            for (int64_t k = 0; k <= i; k++) {
                work->gram[i * width + k] += factor * centred[k];
            }
        }
    }
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

/* Replaces the lower triangle with L, where L L' is the penalized matrix. */
static void factorize(double *gram, int64_t width) {
    double penalty = 1e-12;
    for (int64_t i = 0; i < width; i++) {
        penalty += SHRINKAGE * gram[i * width + i] / (double)width;
    }
    for (int64_t i = 0; i < width; i++) {
        double *row = gram + i * width;
        for (int64_t k = 0; k < i; k++) {
            row[k] = (row[k] - dot(row, gram + k * width, k)) / gram[k * width + k];
        }
        row[i] = sqrt(row[i] + penalty - dot(row, row, i));
    }
}

static void substitute(const double *lower, int64_t width, double *vector) {
    for (int64_t i = 0; i < width; i++) {
        vector[i] = (vector[i] - dot(lower + i * width, vector, i)) / lower[i * width + i];
    }
    for (int64_t i = width; i-- > 0;) {
        const double solved = vector[i] / lower[i * width + i];
        vector[i] = solved;
        for (int64_t k = 0; k < i; k++) {
            vector[k] -= lower[i * width + k] * solved;
        }
    }
}

static void solve(const ridge_problem *problem, const ridge_work *work) {
    const int64_t width = problem->width;
    for (int64_t row = 0; row < problem->row_count; row++) {
        for (int64_t i = 0; i < width; i++) {
            work->mean[i] += problem->features[row * width + i] / (double)problem->row_count;
        }
    }
    for (int64_t first = 0; first < problem->row_count; first += ROW_BLOCK) {
        add_rows(problem, work, first);
    }
    factorize(work->gram, width);
    for (int64_t c = 0; c < problem->class_count; c++) {
        double *weights = work->moments + c * width;
        substitute(work->gram, width, weights);
        for (int64_t i = 0; i < width; i++) {
            problem->weights[c * problem->class_stride + i * problem->feature_stride] =
                (float)weights[i];
        }
        problem->bias[c] =
            (float)(work->shares[c] * problem->target - dot(weights, work->mean, width));
    }
}

pare_status ridge_solve(const ridge_problem *problem, pare_error *error) {
    const size_t width = (size_t)problem->width;
    arena memory = {0};
    const ridge_work work = {
        .mean = arena_allocate(&memory, width, sizeof(double)),
        .gram = arena_allocate(&memory, width * width, sizeof(double)),
        .moments = arena_allocate(&memory, (size_t)problem->class_count * width, sizeof(double)),
        .shares = arena_allocate(&memory, (size_t)problem->class_count, sizeof(double)),
        .block = arena_allocate(&memory, ROW_BLOCK * width, sizeof(double)),
    };
    const bool has_memory = !memory.failed;
    if (has_memory) {
        solve(problem, &work);
    }
    arena_release(&memory);
    return has_memory ? PARE_OK : error_out_of_memory(error);
}
