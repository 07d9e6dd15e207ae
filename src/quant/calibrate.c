/* One pass finds the extremes. Methods that clip take a second, into histograms between them. */
#include "quant/calibrate.h"

#include "base/cancel.h"
#include "base/log.h"
#include "base/thread_pool.h"
#include "compiler/compile.h"
#include "quant/histogram.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Independent running extremes, which the compiler turns into vectors. */
#define STRIPES 16

typedef struct calibration {
    const model *subject;
    const quant_placement *places;
    const calibration_source *source;
    calibration_method method;
    pare_engine *engine;
    pare_context *context;
    thread_pool *pool;
    histogram *tensors; /* For each observed tensor. */
    size_t item_count;
} calibration;

static const pare_tensor *tap_of(const calibration *job, size_t index) {
    return pare_context_output(job->context, job->subject->graph->output_count + index);
}

static void widen_task(void *argument, size_t index, int worker) {
    (void)worker;
    calibration *job = argument;
    const pare_tensor *tap = tap_of(job, index);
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
    histogram_add(&job->tensors[index], tap_of(job, index)->data,
                  tap_of(job, index)->element_count);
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

static pare_status observe_batch(calibration *job, size_t batch, parallel_task *task,
                                 pare_error *error) {
    const float *values;
    size_t count;
    TRY(cancel_check(error));
    TRY(job->source->read(job->source->user, batch, &values, &count, error));
    if (count == 0) {
        return PARE_OK;
    }
    /* A short batch is filled with its own items, since blank ones would leave their mark. */
    const pare_tensor *input = pare_context_input(job->context, 0);
    size_t item_size = input->element_count / (size_t)input->dims[0];
    for (size_t i = 0; i < (size_t)input->dims[0]; i++) {
        memcpy((float *)input->data + i * item_size, values + i % count * item_size,
               item_size * sizeof(float));
    }
    TRY(pare_context_run(job->context, error));
    parallel_for(job->pool, job->places->observed_count, task, job);
    job->item_count += count;
    return PARE_OK;
}

static pare_status run_pass(calibration *job, const char *label, parallel_task *task,
                            pare_error *error) {
    progress bar;
    progress_start(&bar, label, 0, (int64_t)job->source->batch_count);
    job->item_count = 0;
    pare_status status = PARE_OK;
    for (size_t batch = 0; batch < job->source->batch_count && status == PARE_OK; batch++) {
        status = observe_batch(job, batch, task, error);
        progress_update(&bar, (int64_t)batch + 1, NULL);
    }
    progress_finish(&bar);
    return status;
}

static pare_status calibrate(calibration *job, int thread_count, pare_error *error) {
    const quant_placement *places = job->places;
    const graph *network = job->subject->graph;
    if (network->input_count != 1 || network->inputs[0]->tensor.type != PARE_FLOAT32) {
        return error_set(error, PARE_UNSUPPORTED, "calibration needs a model with one float input");
    }
    compile_options taps = {.taps = places->observed, .tap_count = places->observed_count};
    context_options options = {.thread_count = thread_count,
                               .input_shapes = &job->source->batch_shape};
    TRY(compile_model(job->subject, &taps, &job->engine, error));
    TRY(context_create(job->engine, &options, &job->context, error));
    TRY(thread_pool_create(thread_count, &job->pool, error));

    TRY(run_pass(job, "finding ranges", widen_task, error));
    if (job->item_count == 0) {
        return error_set(error, PARE_BAD_FILE, "none of the images could be read");
    }
    for (size_t i = 0; i < places->observed_count; i++) {
        if (!isfinite(job->tensors[i].seen.high)) {
            return error_set(error, PARE_FAILED, "the tensor '%s' is not finite on this data",
                             places->observed[i]);
        }
    }
    if (job->method != CALIBRATE_MINMAX) {
        TRY(run_pass(job, "filling histograms", count_task, error));
        parallel_for(job->pool, places->observed_count, clip_task, job);
    }
    return PARE_OK;
}

pare_status calibrate_ranges(const model *subject, const quant_placement *places,
                             const calibration_source *source, calibration_method method,
                             int thread_count, value_range *ranges, size_t *item_count,
                             pare_error *error) {
    calibration job = {.subject = subject, .places = places, .source = source, .method = method};
    job.tensors = calloc(places->observed_count, sizeof *job.tensors);
    pare_status status =
        job.tensors == NULL ? error_out_of_memory(error) : calibrate(&job, thread_count, error);
    for (size_t i = 0; status == PARE_OK && i < places->observed_count; i++) {
        ranges[i] = job.tensors[i].seen;
    }
    *item_count = job.item_count;
    thread_pool_free(job.pool);
    pare_context_free(job.context);
    pare_engine_free(job.engine);
    free(job.tensors);
    return status;
}
