/* How much one model loses against another on the same images. Only the images on which the two
 * differ tell them apart, so the interval is far narrower than those of the two accuracies. */
#ifndef PARE_TASKS_METRICS_PAIRED_H
#define PARE_TASKS_METRICS_PAIRED_H

#include "formats/json.h"

/* The standard errors that a 95% interval reaches to each side. */
#define NORMAL_95 1.96

/* Accuracies are fractions, and drops are percentage points. */
typedef struct paired_drop {
    size_t image_count;
    double baseline;
    double accuracy;
    double agreement; /* The share of equal answers; NaN where answers are never quite equal. */
    double drop;
    double low; /* The 95% confidence interval of the drop. */
    double high;

    /* For choosing on few images: a steadier estimate of the drop, plus its standard error. */
    double cautious;
} paired_drop;

/* A score for which each image counts so many times; NaN where there is nothing to score. */
typedef double weighted_score(const void *tallies, const float *image_weights);

/* For scores that are no mean over images. The interval is by the bootstrap, with the same draws
 * for both models. */
pare_status paired_drop_resample(weighted_score *score, const void *baseline, const void *changed,
                                 const bool *is_counted, size_t count, paired_drop *out,
                                 pare_error *error);

/* A new object with "images", "agreement", "drop" and "drop_interval". */
json_t *paired_drop_describe(const paired_drop *figures);

#endif
