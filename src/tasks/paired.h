/* How much accuracy one model loses against another, on the same images. */
#ifndef PARE_TASKS_PAIRED_H
#define PARE_TASKS_PAIRED_H

#include "formats/json.h"

/* How a classifier did on one image. */
typedef struct verdict {
    bool is_known; /* False for an image that was not run. */
    int32_t wanted;
    int32_t answer;
    float score;  /* The answer's probability. */
    float margin; /* The wanted answer's logit, less the best of the others'. */
} verdict;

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

paired_drop paired_drop_of(const verdict *baseline, const verdict *changed, size_t count);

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
