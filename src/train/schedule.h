/* The learning rate over time, which is counted in fractional epochs. */
#ifndef PARE_TRAIN_SCHEDULE_H
#define PARE_TRAIN_SCHEDULE_H

#include "base/common.h"

typedef enum schedule_kind {
    SCHEDULE_COSINE, /* From the peak to zero, over the epochs after the warm-up. */
    SCHEDULE_STEP,
    SCHEDULE_CONSTANT,
} schedule_kind;

typedef struct schedule {
    schedule_kind kind;
    double peak_rate;
    double epochs;
    double warmup_epochs; /* The rate climbs from zero in a straight line. */

    /* From each of these epochs on, a step schedule's rate is lower by the factor. */
    const double *step_epochs;
    size_t step_count;
    double step_factor;
} schedule;

double schedule_rate(const schedule *rates, double epoch);

#endif
