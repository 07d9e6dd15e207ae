/* Calibrates tensors' ranges. One pass measures each channel. Methods that need histograms take a
 * second, within the extremes that the first one found. */
#include "quant/calibrate.h"

#include "base/span.h"
#include "device/device_name.h"
#include "graph/gradient_ops.h"
#include "quant/device_observer.h"
#include "quant/histogram.h"
#include "quant/importance.h"
#include "quant/statistics.h"

#include <string.h>

#define HISTOGRAM_PARTS 8
#define HISTOGRAM_PART_ELEMENTS 65536

typedef struct calibration {
    const model *subject;
    quant_profile *profile;
    const calibration_settings *settings;
    arena scratch;
    tensor_profile **tensors;
    size_t tensor_count;

    observer observe;
    histogram *histograms; /* For each of the tensors. */
    histogram *parts;      /* Of the tensor at hand. */
    const float *values;
    size_t value_count;
    size_t part_count;
} calibration;

/* Pixels have no outliers, and a model's largest outputs are the ones that count. */
static bool may_clip(const calibration *job, size_t index) {
    const tensor_profile *record = &job->profile->tensors[index];
    return record->channels != NULL && !record->is_final &&
           job->subject->graph->values[index]->kind != VALUE_INPUT;
}

static void count_task(void *argument, size_t part, int worker) {
    (void)worker;
    const calibration *job = argument;
    const span own = span_of(job->value_count, job->part_count, part);
    histogram_add(&job->parts[part], job->values + own.first, own.end - own.first);
}

static void count_tensor(void *user, const observed_tensor *made) {
    calibration *job = user;
    histogram *whole = &job->histograms[made->index];
    job->values = made->content.data;
    job->value_count = observed_real_count(&job->observe, made);
    job->part_count = CLAMP(job->value_count / HISTOGRAM_PART_ELEMENTS, 1, HISTOGRAM_PARTS);
    for (size_t part = 0; part < job->part_count; part++) {
        job->parts[part] = (histogram){.seen = whole->seen};
    }
    parallel_for(made->pool, job->part_count, count_task, job);
    whole->total += job->value_count;
    for (size_t part = 0; part < job->part_count; part++) {
        for (size_t i = 0; i < HISTOGRAM_BINS; i++) {
            whole->counts[i] += job->parts[part].counts[i];
        }
    }
}

static graph_value *append_histogram(void *user, size_t index, graph *network, graph_value *tap) {
    graph_value *counts = graph_apply(network, &op_histogram, "histogram", INPUTS(tap));
    node_set_float(network, value_producer(counts), "factor",
                   histogram_factor(&((calibration *)user)->histograms[index]));
    return counts;
}

static void see_histogram(void *user, size_t index, const float *counts, size_t element_count) {
    histogram *whole = &((calibration *)user)->histograms[index];
    whole->total += element_count;
    for (size_t i = 0; i < HISTOGRAM_BINS; i++) {
        whole->counts[i] += (uint64_t)counts[i];
    }
}

static void choose_task(void *argument, size_t index, int worker) {
    (void)worker;
    const calibration *job = argument;
    const histogram *bins = &job->histograms[index];
    const calibration_method method = job->settings->method;
    job->tensors[index]->range =
        method == CALIBRATE_ENTROPY ? histogram_entropy_range(bins)
        : method == CALIBRATE_MSE   ? histogram_least_error_range(bins)
                                  : histogram_quantile_range(bins, job->settings->percentile / 100);
}

static pare_status clip_by_histograms(calibration *job, const sample_source *source,
                                      pare_error *error) {
    const char **names = arena_allocate(&job->scratch, job->tensor_count, sizeof *names);
    job->histograms = arena_allocate(&job->scratch, job->tensor_count, sizeof(histogram));
    job->parts = arena_allocate(&job->scratch, HISTOGRAM_PARTS, sizeof(histogram));
    if (job->scratch.failed) {
        return error_out_of_memory(error);
    }
    job->tensor_count = 0;
    for (size_t i = 0; i < job->profile->tensor_count; i++) {
        tensor_profile *record = &job->profile->tensors[i];
        if (may_clip(job, i)) {
            names[job->tensor_count] = record->name;
            job->histograms[job->tensor_count].seen = record->range;
            job->tensors[job->tensor_count++] = record;
        }
    }
    const char *label = "filling histograms";
    if (device_is_cpu(job->settings->device)) {
        const observation how = {{.taps = names, .tap_count = job->tensor_count},
                                 {.see = count_tensor, .user = job},
                                 source,
                                 job->settings->thread_count};
        TRY(observer_init_as(&job->observe, job->subject, &how, error));
        TRY(observer_pass(&job->observe, label, NULL, NULL, error));
    } else {
        const device_observer how = {
            job->settings->device, source,       label, names, job->tensor_count, job,
            append_histogram,      see_histogram};
        TRY(device_observer_run(job->subject, &how, &(size_t){0}, error));
        TRY(thread_pool_create(job->settings->thread_count, &job->observe.pool, error));
    }
    parallel_for(job->observe.pool, job->tensor_count, choose_task, job);
    return PARE_OK;
}

static pare_status clip_by_importance(calibration *job, pare_error *error) {
    channel_importance **importance =
        importance_estimate(job->subject->graph, job->profile, &job->scratch);
    if (importance == NULL) {
        return error_out_of_memory(error);
    }
    job->profile->has_estimated_ranges = true;
    for (size_t i = 0; i < job->profile->tensor_count; i++) {
        tensor_profile *record = &job->profile->tensors[i];
        if (may_clip(job, i)) {
            record->range = importance_best_range(job->profile, record, importance[i]);
        }
    }
    return PARE_OK;
}

static pare_status check_finite(const calibration *job, pare_error *error) {
    const graph *network = job->subject->graph;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        const graph_value *ends[] = {node_input(node, 0), node_clamped_output(node)};
        for (size_t k = 0; k < ARRAY_COUNT(ends) && ends[k] != NULL && layer_is_quantizable(node);
             k++) {
            const tensor_profile *record = profile_of(job->profile, ends[k]);
            if (record->is_observed && !record->has_range) {
                return error_set(error, PARE_FAILED, "the tensor '%s' is not finite on this data",
                                 record->name);
            }
        }
    }
    return PARE_OK;
}

static pare_status calibrate(calibration *job, const sample_source *source, pare_error *error) {
    quant_profile *profile = job->profile;
    const calibration_method method = job->settings->method;
    job->tensors = arena_allocate(&job->scratch, profile->tensor_count, sizeof(tensor_profile *));
    if (job->tensors == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        if (profile->tensors[i].is_observed) {
            job->tensors[job->tensor_count++] = &profile->tensors[i];
        }
    }
    const statistics_request request = {
        .tensors = job->tensors,
        .tensor_count = job->tensor_count,
        .averaging = method == CALIBRATE_AVERAGE ? job->settings->average_constant : 0,
        .allows_bfloat16 = method == CALIBRATE_AUTO,
        .source = source,
        .device = job->settings->device,
        .thread_count = job->settings->thread_count,
        .label = "finding ranges"};
    TRY(statistics_gather(job->subject, &request, &job->subject->graph->memory,
                          &profile->image_count, error));
    TRY(check_finite(job, error));
    if (method == CALIBRATE_MINMAX || method == CALIBRATE_AVERAGE) {
        return PARE_OK;
    }
    return method == CALIBRATE_AUTO ? clip_by_importance(job, error)
                                    : clip_by_histograms(job, source, error);
}

pare_status quant_calibrate(const model *subject, quant_profile *profile,
                            const sample_source *source, const calibration_settings *settings,
                            pare_error *error) {
    calibration job = {.subject = subject, .profile = profile, .settings = settings};
    const pare_status status = calibrate(&job, source, error);
    observer_release(&job.observe);
    arena_release(&job.scratch);
    return status;
}
