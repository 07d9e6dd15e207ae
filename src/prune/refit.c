/* Measures the layers that read prunable channels, scores those channels, and refits the layers.
 *
 * With P the inverse covariance, the regression of input c on the others has the coefficients
 * -P[c][k] / P[c][c], and leaves the variance 1 / P[c][c]. Removing c from P is a rank-one update.
 * This is Optimal Brain Surgeon (Hassibi and Stork, 1993), applied to whole channels. */
#include "prune/refit.h"

#include "base/cancel.h"
#include "graph/layer.h"
#include "measure/layer_sampler.h"

#include <math.h>

/* Variances are raised by this share, and by more where there are few samples for each input. */
#define LEAST_SHRINKAGE 0.002
#define SHRINKAGE_PER_SAMPLE 0.1

/* An input that never varied is given this share of the mean variance. */
#define FLOOR_SHARE 1e-6

typedef struct measurement {
    input_statistics *inputs; /* For each reader. */
    gram *weights;
} measurement;

/* Each tap of each filter counts as an output of its own. */
static void add_filters(const graph_node *node, gram *weights) {
    const layer_view layer = layer_view_of(node);
    for (size_t filter = 0; filter < layer.filters; filter++) {
        const double factor = layer_output_factor(&layer, filter);
        for (size_t tap = 0; tap < layer.taps; tap++) {
            for (size_t channel = 0; channel < layer.channels; channel++) {
                gram_set(weights, channel,
                         layer.weights[layer_kernel_at(&layer, filter, channel) + tap] * factor);
            }
            gram_end_vector(weights);
        }
    }
    gram_finish(weights);
}

static void invert_covariance(const gram *covariance) {
    const matrix values = covariance->values;
    const double width = (double)values.rows;
    double floor = 1e-30;
    for (size_t i = 0; i < values.rows; i++) {
        floor += FLOOR_SHARE * fabs(matrix_get(values, i, i)) / width;
    }
    const double growth =
        1 + LEAST_SHRINKAGE + SHRINKAGE_PER_SAMPLE * width / (double)covariance->count;
    for (size_t i = 0; i < values.rows; i++) {
        matrix_set(values, i, i, fabs(matrix_get(values, i, i)) * growth + floor);
    }
    if (gram_factor(covariance, LEAST_SHRINKAGE / 2)) {
        gram_invert(covariance);
        return;
    }
    /* No true covariance fails that. This one is rounding noise, of inputs that did not vary. */
    matrix_clear(values);
    for (size_t i = 0; i < values.rows; i++) {
        matrix_set(values, i, i, 1 / floor);
    }
}

static void solve_task(void *argument, size_t index, int worker) {
    (void)worker;
    const measurement *job = argument;
    const input_statistics *inputs = &job->inputs[index];
    if (!inputs->is_measured) {
        return;
    }
    add_filters(inputs->layer, &job->weights[index]);
    const matrix sensitivity = job->weights[index].values;
    const size_t count = sensitivity.rows * sensitivity.columns;
    const double variance =
        1e-30 + doubles_dot(inputs->covariance.values.doubles, sensitivity.doubles, count);
    for (size_t i = 0; i < count; i++) {
        sensitivity.doubles[i] /= variance;
    }
    invert_covariance(&inputs->covariance);
}

pare_status readers_measure(channel_map *map, const model *subject, const sample_source *source,
                            int thread_count, reader_list *out, pare_error *error) {
    const graph *network = subject->graph;
    arena *memory = &map->memory;
    *out = (reader_list){.readers = arena_allocate(memory, network->node_count, sizeof(reader))};
    measurement job = {arena_allocate(memory, network->node_count, sizeof *job.inputs),
                       arena_allocate(memory, network->node_count, sizeof *job.weights)};
    for (size_t i = 0; i < network->node_count && !memory->failed; i++) {
        const graph_node *layer = network->nodes[i];
        if (layer_weights(layer) != NULL && !layer_is_depthwise(layer)) {
            const layer_inputs inputs = channel_map_inputs(map, layer);
            job.inputs[out->count].layer = layer;
            out->readers[out->count++] = (reader){layer, inputs.count, .channels = inputs.channels};
        }
    }
    TRY(layers_sample_inputs(job.inputs, out->count, SAMPLE_PIXELS, subject, source, thread_count,
                             memory, error));
    for (size_t i = 0; i < out->count; i++) {
        reader *next = &out->readers[i];
        if (job.inputs[i].is_measured) {
            job.weights[i] = gram_allocate(memory, NULL, next->width);
            next->means = job.inputs[i].covariance.means;
            next->precision = job.inputs[i].covariance.values.doubles;
            next->sensitivity = job.weights[i].values.doubles;
        }
    }
    if (memory->failed) {
        return error_out_of_memory(error);
    }

    thread_pool *pool;
    TRY(thread_pool_create(thread_count, &pool, error));
    parallel_for(pool, out->count, solve_task, &job);
    thread_pool_free(pool);
    for (const reader *next = out->readers; next < out->readers + out->count; next++) {
        if (next->means != NULL && !isfinite(next->precision[0] + next->sensitivity[0])) {
            return error_set(error, PARE_FAILED, "the tensor '%s' is not finite on this data",
                             next->layer->inputs[0]->name);
        }
    }
    return PARE_OK;
}

/* Leaves the input's row and column zero, and gives its coefficients, with -1 for itself. */
static void eliminate(const reader *layer, size_t input, double *coefficients) {
    size_t width = layer->width;
    const double *own = layer->precision + input * width;
    for (size_t k = 0; k < width; k++) {
        coefficients[k] = -own[k] / own[input];
    }
    for (size_t i = 0; i < width; i++) {
        double *row = layer->precision + i * width;
        doubles_add_multiple(row, coefficients, row[input], width);
    }
}

static void pass_on_sensitivity(const reader *layer, size_t input, const double *coefficients) {
    size_t width = layer->width;
    for (size_t i = 0; i < width; i++) {
        double *row = layer->sensitivity + i * width;
        doubles_add_multiple(row, coefficients, row[input], width);
    }
    for (size_t i = 0; i < width; i++) {
        if (i != input) {
            doubles_add_multiple(layer->sensitivity + i * width, layer->sensitivity + input * width,
                                 coefficients[i], width);
        }
    }
}

/* A group's own copy of a reader. */
typedef struct trial_reader {
    reader copy;
    size_t *filters; /* For each input: its index in the group, or the group's width. */
} trial_reader;

static size_t filter_of(const channel_group *group, size_t channel) {
    size_t filter = 0;
    while (filter < group->width && group->channels[filter] != channel) {
        filter++;
    }
    return filter;
}

/* Returns 0 if the group cannot be scored. */
static size_t copy_readers(const reader_list *list, const channel_group *group, arena *memory,
                           trial_reader *trials) {
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++) {
        const reader *source = &list->readers[i];
        size_t first = 0;
        while (first < source->width && source->channels[first] != group->channels[0]) {
            first++;
        }
        if (first == source->width) {
            continue;
        }
        if (source->means == NULL) {
            return 0;
        }
        size_t size = source->width * source->width;
        trial_reader *next = &trials[count++];
        *next = (trial_reader){*source, arena_allocate(memory, source->width, sizeof(size_t))};
        next->copy.precision = arena_copy(memory, source->precision, size, sizeof(double));
        next->copy.sensitivity = arena_copy(memory, source->sensitivity, size, sizeof(double));
        for (size_t k = 0; k < source->width && next->filters != NULL; k++) {
            next->filters[k] = filter_of(group, source->channels[k]);
        }
    }
    return memory->failed ? 0 : count;
}

/* Removed filters have infinite costs. */
static size_t cheapest_filter(const trial_reader *trials, size_t count, size_t width,
                              double *costs) {
    for (size_t filter = 0; filter < width; filter++) {
        costs[filter] = isinf(costs[filter]) ? INFINITY : 0;
    }
    for (const trial_reader *trial = trials; trial < trials + count; trial++) {
        for (size_t k = 0; k < trial->copy.width; k++) {
            size_t diagonal = k * (trial->copy.width + 1);
            if (trial->filters[k] < width) {
                costs[trial->filters[k]] +=
                    trial->copy.sensitivity[diagonal] / trial->copy.precision[diagonal];
            }
        }
    }
    size_t best = 0;
    for (size_t filter = 1; filter < width; filter++) {
        best = costs[filter] < costs[best] ? filter : best;
    }
    return best;
}

pare_status refit_score(const reader_list *list, const channel_group *group, double *scores,
                        pare_error *error) {
    arena memory = {0};
    trial_reader *trials = arena_allocate(&memory, list->count, sizeof *trials);
    double *costs = arena_allocate(&memory, group->width, sizeof *costs);
    double coefficients[PIXEL_SIZE_LIMIT];
    size_t count = trials == NULL || costs == NULL ? 0 : copy_readers(list, group, &memory, trials);
    pare_status status = memory.failed ? error_out_of_memory(error) : PARE_OK;
    double score = 0;
    for (size_t round = 0; round < group->width && count > 0 && status == PARE_OK; round++) {
        size_t filter = cheapest_filter(trials, count, group->width, costs);

        /* Scores must rise in the order of removal. */
        score = fmax(sqrt(fmax(costs[filter], 0)), nextafter(score, INFINITY));
        scores[group->channels[filter]] = score;
        costs[filter] = INFINITY;
        for (trial_reader *trial = trials; trial < trials + count; trial++) {
            for (size_t k = 0; k < trial->copy.width; k++) {
                if (trial->filters[k] == filter) {
                    eliminate(&trial->copy, k, coefficients);
                    pass_on_sensitivity(&trial->copy, k, coefficients);
                    trial->filters[k] = group->width;
                }
            }
        }
        status = cancel_check(error);
    }
    arena_release(&memory);
    return status;
}

static void replace_input(const reader *source, size_t input) {
    double coefficients[PIXEL_SIZE_LIMIT];
    eliminate(source, input, coefficients);
    double intercept = 0;
    for (size_t k = 0; k < source->width; k++) {
        intercept -= coefficients[k] * source->means[k];
    }
    const layer_view layer = layer_view_of(source->layer);
    float sign;
    float *offsets = layer_offsets(&layer, &sign);
    for (size_t filter = 0; filter < layer.filters; filter++) {
        for (size_t tap = 0; tap < layer.taps; tap++) {
            float *weights = layer.weights + layer_kernel_at(&layer, filter, 0) + tap;
            const double weight = weights[input * layer.channel_step];
            for (size_t k = 0; k < source->width; k++) {
                weights[k * layer.channel_step] += (float)(weight * coefficients[k]);
            }
            if (offsets != NULL) {
                offsets[filter] += sign * (float)(weight * intercept);
            }
        }
    }
}

pare_status refit_weights(const reader_list *list, const bool *is_dropped, pare_error *error) {
    for (size_t place = 0; place < list->count; place++) {
        const reader *next = &list->readers[place];
        bool can_refit = next->means != NULL && value_sole_consumer(next->layer->inputs[1]) != NULL;
        for (size_t k = 0; k < next->width && can_refit; k++) {
            if (is_dropped[next->channels[k]]) {
                replace_input(next, k);
            }
        }
        TRY(cancel_check(error));
    }
    return PARE_OK;
}

pare_status refit_copy(const reader_list *list, const bool *is_dropped, graph *copy,
                       pare_error *error) {
    for (size_t i = 0; i < list->count; i++) {
        reader own = list->readers[i];
        if (own.means == NULL) {
            continue;
        }
        arena memory = {0};
        own.layer = copy->nodes[own.layer->index];
        own.precision = arena_copy(&memory, own.precision, own.width * own.width, sizeof(double));
        const pare_status status = own.precision == NULL
                                       ? error_out_of_memory(error)
                                       : refit_weights(&(reader_list){&own, 1}, is_dropped, error);
        arena_release(&memory);
        TRY(status);
    }
    return PARE_OK;
}
