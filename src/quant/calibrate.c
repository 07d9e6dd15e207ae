/* One pass finds the extremes. Methods that clip take a second, into histograms between them. */
#include "quant/calibrate.h"

#include "quant/histogram.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Independent running extremes, which the compiler turns into vectors. */
#define STRIPES 16

typedef struct calibration {
    const model *subject;
    const quant_placement *places;
    calibration_method method;
    observer watch;
    histogram *tensors; /* For each observed tensor. */
} calibration;

static void widen_task(void *argument, size_t index, int worker) {
    (void)worker;
    calibration *job = argument;
    const pare_tensor *tap = observer_tap(&job->watch, index);
    const float *values = tap->data;
    float lows[STRIPES] = {0};
    float highs[STRIPES] = {0};
    float poison[STRIPES] = {0}; /* Becomes NaN once any value is not finite. */
    for (size_t start = 0; start < tap->element_count; start += STRIPES) {
        float block[STRIPES] = {0};
        memcpy(block, values + start, MIN(tap->element_count - start, STRIPES) * sizeof(float));
        for (size_t i = 0; i < STRIPES; i++) {
            lows[i] = MIN(block[i], lows[i]);
            highs[i] = MAX(block[i], highs[i]);
            poison[i] += block[i] * 0;
        }
    }
    value_range *seen = &job->tensors[index].seen;
    for (size_t i = 0; i < STRIPES; i++) {
        seen->low = MIN(seen->low, lows[i]);
        seen->high = isnan(poison[i]) ? INFINITY : MAX(seen->high, highs[i]);
    }
}

static void count_task(void *argument, size_t index, int worker) {
    (void)worker;
    calibration *job = argument;
    const pare_tensor *tap = observer_tap(&job->watch, index);
    histogram_add(&job->tensors[index], tap->data, tap->element_count);
}

static void clip_task(void *argument, size_t index, int worker) {
    (void)worker;
    calibration *job = argument;
    histogram *bins = &job->tensors[index];

    /* Pixels have few distinct values and no outliers, so there is nothing to gain. */
    if (graph_find_value(job->subject->graph, job->places->observed[index])->kind != VALUE_INPUT) {
        bins->seen = job->method == CALIBRATE_ENTROPY ? histogram_entropy_range(bins)
                                                      : histogram_least_error_range(bins);
    }
}

static pare_status calibrate(calibration *job, const sample_source *source, int thread_count,
                             pare_error *error) {
    const quant_placement *places = job->places;
    TRY(observer_init(&job->watch, job->subject, places->observed, places->observed_count, source,
                      thread_count, error));
    TRY(observer_pass(&job->watch, "finding ranges", widen_task, job, error));
    for (size_t i = 0; i < places->observed_count; i++) {
        if (!isfinite(job->tensors[i].seen.high)) {
            return error_set(error, PARE_FAILED, "the tensor '%s' is not finite on this data",
                             places->observed[i]);
        }
    }
    if (job->method != CALIBRATE_MINMAX) {
        TRY(observer_pass(&job->watch, "filling histograms", count_task, job, error));
        parallel_for(job->watch.pool, places->observed_count, clip_task, job);
    }
    return PARE_OK;
}

pare_status calibrate_ranges(const model *subject, const quant_placement *places,
                             const sample_source *source, calibration_method method,
                             int thread_count, value_range *ranges, size_t *item_count,
                             pare_error *error) {
    calibration job = {.subject = subject, .places = places, .method = method};
    job.tensors = calloc(places->observed_count, sizeof *job.tensors);
    pare_status status = job.tensors == NULL ? error_out_of_memory(error)
                                             : calibrate(&job, source, thread_count, error);
    for (size_t i = 0; status == PARE_OK && i < places->observed_count; i++) {
        ranges[i] = job.tensors[i].seen;
    }
    *item_count = job.watch.item_count;
    observer_release(&job.watch);
    free(job.tensors);
    return status;
}
