/* Ridge regression: solves (X'X + penalty I) W = X'Y for centred X. */
#include "tasks/ridge.h"

#include "numeric/gram.h"

/* The penalty, as a share of the mean eigenvalue of X'X. */
#define SHRINKAGE 1.0

/* For features that never vary. */
#define LEAST_PENALTY 1e-12

static void add_penalty(matrix products) {
    double penalty = LEAST_PENALTY;
    for (size_t i = 0; i < products.rows; i++) {
        penalty += SHRINKAGE * matrix_get(products, i, i) / (double)products.rows;
    }
    for (size_t i = 0; i < products.rows; i++) {
        matrix_set(products, i, i, matrix_get(products, i, i) + penalty);
    }
}

pare_status ridge_solve(const ridge_problem *problem, pare_error *error) {
    const size_t width = (size_t)problem->width;
    const size_t class_count = (size_t)problem->class_count;
    arena memory = {0};
    gram products = gram_allocate(&memory, NULL, width);
    double *mean = arena_allocate(&memory, width, sizeof *mean);
    double *shares = arena_allocate(&memory, class_count, sizeof *shares); /* Of the rows. */
    double *moments =
        arena_allocate(&memory, class_count * width, sizeof *moments); /* X'Y, then W */
    if (memory.failed) {
        arena_release(&memory);
        return error_out_of_memory(error);
    }

    for (int64_t row = 0; row < problem->row_count; row++) {
        for (size_t i = 0; i < width; i++) {
            mean[i] += problem->features[row * width + i] / (double)problem->row_count;
        }
    }
    for (int64_t row = 0; row < problem->row_count; row++) {
        const int32_t label = problem->labels[row];
        shares[label] += 1 / (double)problem->row_count;
        for (size_t i = 0; i < width; i++) {
            const double centred = problem->features[row * width + i] - mean[i];
            gram_set(&products, i, centred);
            moments[label * width + i] += centred * problem->target;
        }
        gram_end_vector(&products);
    }
    gram_finish(&products);
    add_penalty(products.values);
    gram_factor(&products, 0);

    for (size_t c = 0; c < class_count; c++) {
        double *weights = moments + c * width;
        gram_solve(&products, weights);
        for (size_t i = 0; i < width; i++) {
            problem->weights[c * problem->class_stride + i * problem->feature_stride] =
                (float)weights[i];
        }
        problem->bias[c] = (float)(shares[c] * problem->target - doubles_dot(weights, mean, width));
    }
    arena_release(&memory);
    return PARE_OK;
}
