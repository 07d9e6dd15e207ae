/* How much accuracy one model loses against another, from their verdicts on the same images. */
#ifndef PARE_TASKS_PAIRED_H
#define PARE_TASKS_PAIRED_H

#include "tasks/task.h"

/* Accuracies are fractions, and drops are percentage points. */
typedef struct paired_drop {
    size_t image_count;
    double baseline;
    double accuracy;
    double agreement; /* The share of equal answers. */
    double drop;
    double low; /* The 95% confidence interval of the drop. */
    double high;

    /* For choosing on few images: a steadier estimate of the drop, plus its standard error. */
    double cautious;
} paired_drop;

paired_drop paired_drop_of(const verdict *baseline, const verdict *changed, size_t count);

/* A new object with "images", "agreement", "drop" and "drop_interval". */
json_t *paired_drop_describe(const paired_drop *figures);

#endif
