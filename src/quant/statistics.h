/* Measures each channel of chosen tensors in one pass over the data, in constant memory. */
#ifndef PARE_QUANT_STATISTICS_H
#define PARE_QUANT_STATISTICS_H

#include "compiler/observer.h"
#include "quant/profile.h"

typedef struct statistics_request {
    /* Of each, the name, the axis and the channel count are read. It gets channels and a range, or
     * else has_range is cleared, as the tensor was not finite. */
    tensor_profile *const *tensors;
    size_t tensor_count;

    /* Above 0, a range is the moving average of the images' own, which each image moves by this
     * share. Otherwise it is the extremes. */
    double averaging;

    /* Faster on some CPUs, and exact enough for ranges that are estimates. */
    bool allows_bfloat16;

    const sample_source *source;
    const char *device; /* NULL for the CPU. */
    int thread_count;
    const char *label; /* For the progress bar, or NULL. */
} statistics_request;

/* The channels live in `memory`. */
pare_status statistics_gather(const model *subject, const statistics_request *request,
                              arena *memory, size_t *image_count, pare_error *error);

/* How many of an observed tensor's elements belong to the real items of the observer's batch. */
size_t observed_real_count(const observer *observe, const observed_tensor *made);

#endif
