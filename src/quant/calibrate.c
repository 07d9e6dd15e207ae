/* Calibrates tensors' ranges. One pass measures each channel. Methods that need histograms take a
 * second, within the extremes that the first one found. */
#include "quant/calibrate.h"

#include "base/span.h"
#include "device/device_name.h"
#include "graph/gradient_ops.h"
#include "quant/device_observer.h"
#include "quant/importance.h"
#include "quant/statistics.h"

#include <math.h>
#include <string.h>

#define HISTOGRAM_PARTS 8
#define HISTOGRAM_PART_ELEMENTS 65536

/* Of values within a known range. Exact zeros are left out, as every range holds them exactly. */
typedef struct histogram {
    value_range seen;
    uint64_t total; /* Zeros too. */
    uint64_t counts[HISTOGRAM_BINS];
} histogram;

static double largest_magnitude(const histogram *bins) {
    return fmaxf(-bins->seen.low, bins->seen.high);
}

/* What histogram_bin takes; it is infinite if only zeros were seen. */
static float histogram_factor(const histogram *bins) {
    return (float)(HISTOGRAM_BINS / largest_magnitude(bins));
}

static void histogram_add(histogram *bins, const float *values, size_t count) {
    const float factor = histogram_factor(bins);
    bins->total += count;
    for (size_t i = 0; i < count && isfinite(factor); i++) {
        bins->counts[histogram_bin(values[i], factor)] += values[i] != 0;
    }
}

static value_range clipped_range(const histogram *bins, int kept_bins) {
    float limit = (float)(largest_magnitude(bins) * kept_bins / HISTOGRAM_BINS);
    return (value_range){fmaxf(bins->seen.low, -limit), fminf(bins->seen.high, limit)};
}

/* The size of one quantization step, in bins. */
static double step_in_bins(const histogram *bins, int kept_bins) {
    value_range range = clipped_range(bins, kept_bins);
    double width = fmaxf(range.high, 0) - fminf(range.low, 0);
    return width / UINT8_MAX / largest_magnitude(bins) * HISTOGRAM_BINS;
}

/* Tries bin edges as the largest magnitude to keep. */
static value_range cheapest_range(const histogram *bins, double (*cost)(const histogram *, int)) {
    int best = HISTOGRAM_BINS;
    double least = INFINITY;
    for (int kept = HISTOGRAM_BINS; kept >= HISTOGRAM_BINS / 8 && largest_magnitude(bins) > 0;
         kept -= 4) {
        double trial = cost(bins, kept);
        if (trial < least) {
            least = trial;
            best = kept;
        }
    }
    return clipped_range(bins, best);
}

/* The Kullback-Leibler divergence KL(P || Q). P is the kept bins, with the clipped values in the
 * last. Q spreads each level's unclipped values evenly over its bins that P fills. */
static double divergence(const histogram *bins, int kept_bins) {
    double clipped = 0;
    double total = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) {
        total += (double)bins->counts[i];
        clipped += i < kept_bins ? 0 : (double)bins->counts[i];
    }
    int levels = (int)fmin(rint(kept_bins / step_in_bins(bins, kept_bins)), kept_bins);
    double sum = 0;
    for (int level = 0; level < levels; level++) {
        int first = level * kept_bins / levels;
        int end = (level + 1) * kept_bins / levels;
        double mass = 0;
        int filled = 0;
        for (int i = first; i < end; i++) {
            mass += (double)bins->counts[i];
            filled += bins->counts[i] > 0 || (i == kept_bins - 1 && clipped > 0);
        }
        for (int i = first; i < end; i++) {
            double p = ((double)bins->counts[i] + (i == kept_bins - 1 ? clipped : 0)) / total;
            /* A level that holds only clipped values gets a fraction of one, to stay finite. */
            double q = fmax(mass, 0.5) / MAX(filled, 1) / (total - clipped);
            sum += p > 0 ? p * log(p / q) : 0;
        }
    }
    return clipped < total ? sum : INFINITY;
}

/* Of rounding and clipping together. */
static double squared_error(const histogram *bins, int kept_bins) {
    double step = step_in_bins(bins, kept_bins);
    double sum = 0;
    for (int i = 0; i < HISTOGRAM_BINS; i++) {
        double beyond = fmax(i + 0.5 - kept_bins, 0);
        sum += (double)bins->counts[i] * (beyond * beyond + step * step / 12);
    }
    return sum;
}

/* The least range that holds this share of the values, from 0 to 1. */
static value_range histogram_quantile_range(const histogram *bins, double share) {
    double spare = (1 - share) * (double)bins->total;
    int kept = HISTOGRAM_BINS;
    while (kept > 1 && (double)bins->counts[kept - 1] <= spare) {
        spare -= (double)bins->counts[--kept];
    }
    return clipped_range(bins, kept);
}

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
        method == CALIBRATE_ENTROPY ? cheapest_range(bins, divergence)
        : method == CALIBRATE_MSE   ? cheapest_range(bins, squared_error)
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
        if (profile_may_clip(job->profile, job->subject->graph->values[i])) {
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
        if (profile_may_clip(job->profile, job->subject->graph->values[i])) {
            record->range =
                importance_best_range(job->profile, record, importance[i], (value_range){0, 0});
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

pare_status quant_calibrate(const model *subject, quant_profile *profile,
                            const sample_source *source, const calibration_settings *settings,
                            pare_error *error) {
    calibration job = {.subject = subject, .profile = profile, .settings = settings};
    pare_status status = PARE_OK;
    const calibration_method method = settings->method;
    job.tensors = arena_allocate(&job.scratch, profile->tensor_count, sizeof(tensor_profile *));
    if (job.tensors == NULL) {
        status = error_out_of_memory(error);
        goto done;
    }
    for (size_t i = 0; i < profile->tensor_count; i++) {
        if (profile->tensors[i].is_observed) {
            job.tensors[job.tensor_count++] = &profile->tensors[i];
        }
    }
    const statistics_request request = {
        .tensors = job.tensors,
        .tensor_count = job.tensor_count,
        .averaging = method == CALIBRATE_AVERAGE ? settings->average_constant : 0,
        .allows_bfloat16 = method == CALIBRATE_AUTO,
        .source = source,
        .device = settings->device,
        .thread_count = settings->thread_count,
        .label = "finding ranges"};
    TRY_OR_DONE(statistics_gather(subject, &request, &subject->graph->memory, &profile->image_count,
                                  error));
    TRY_OR_DONE(check_finite(&job, error));
    if (method == CALIBRATE_AUTO) {
        status = clip_by_importance(&job, error);
    } else if (method != CALIBRATE_MINMAX && method != CALIBRATE_AVERAGE) {
        status = clip_by_histograms(&job, source, error);
    }
done:
    observer_release(&job.observe);
    arena_release(&job.scratch);
    return status;
}
