/* Ridge regression from features to one-hot targets. */
#ifndef PARE_TASKS_RIDGE_H
#define PARE_TASKS_RIDGE_H

#include "base/error.h"

typedef struct ridge_problem {
    const float *features; /* row_count x width */
    const int32_t *labels;
    int64_t row_count;
    int64_t width;
    int64_t class_count;
    double target; /* For a row's own class; the others' is 0. */

    /* The results. */
    float *weights;
    int64_t class_stride;
    int64_t feature_stride;
    float *bias;
} ridge_problem;

pare_status ridge_solve(const ridge_problem *problem, pare_error *error);

#endif
