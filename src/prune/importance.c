/* Scores channels from the weights alone. */
#include "prune/importance.h"

#include "graph/layer.h"

#include <math.h>

static double filter_norm(const graph_node *layer, int64_t filter) {
    filter_layout filters = layer_filter_layout(layer);
    const float *values = layer->inputs[1]->tensor.data;
    double squares = 0;
    for (int64_t i = 0; i < filters.size; i++) {
        const double value = values[filter_element(filters, filter, i)];
        squares += value * value;
    }
    return sqrt(squares);
}

/* Batch norm knows the channel's deviation. Without it, the filter's norm stands in for that. */
static double channel_spread(const graph_node *layer, int64_t filter) {
    const graph_node *norm = batch_norm_after(layer);
    if (norm == NULL) {
        return filter_norm(layer, filter);
    }
    return fabs(batch_normalization_affine(norm, filter).factor) *
           sqrt(fmax(tensor_get(&norm->inputs[4]->tensor, filter), 0));
}

/* Adds to each channel its share of the squared weights of a layer that reads it. */
static void add_readings(channel_map *map, const graph_node *node, double *readings) {
    const layer_view layer = layer_view_of(node);
    const layer_inputs inputs = channel_map_inputs(map, node);
    double *squares = arena_allocate(&map->memory, inputs.count, sizeof *squares);
    if (squares == NULL || layer.layout.size == 0) {
        return;
    }
    const int64_t run = layer.layout.size / (int64_t)inputs.width; /* Of weights, for each input. */
    double total = 0;
    for (size_t filter = 0; filter < layer.filters; filter++) {
        const double factor = layer_output_factor(&layer, filter);
        double *own = squares + layer_first_channel(&layer, filter);
        for (int64_t i = 0; i < layer.layout.size; i++) {
            const double value =
                layer.weights[filter_element(layer.layout, (int64_t)filter, i)] * factor;
            own[i / run] += value * value;
            total += value * value;
        }
    }
    for (size_t i = 0; i < inputs.count && total > 0; i++) {
        readings[inputs.channels[i]] += squares[i] / total * (double)inputs.count;
    }
}

static void normalize(double *values, size_t count, normalizer kind) {
    double largest = 0;
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        largest = fmax(largest, values[i]);
        squares += values[i] * values[i];
    }
    double divisor = kind == NORMALIZER_MAX ? largest : sqrt(squares) / (double)count;
    for (size_t i = 0; i < count && divisor > 0; i++) {
        values[i] /= divisor;
    }
}

/* The scores that several nodes give to each channel, as they are combined. */
typedef struct tally {
    channel_map *map;
    const importance_options *options;
    double *readings;
    double *scores;
    size_t *counts;
} tally;

static void add_score(const tally *job, size_t channel, double value) {
    const equalization kind = job->options->equalization;
    double *score = &job->scores[channel];
    const double count = (double)++job->counts[channel];
    if (count == 1) {
        *score = value;
    } else if (kind == EQUALIZE_UNION || kind == EQUALIZE_INTERSECTION) {
        *score = kind == EQUALIZE_UNION ? fmax(*score, value) : fmin(*score, value);
    } else if (kind == EQUALIZE_ARITHMETIC_MEAN) {
        *score += (value - *score) / count;
    } else {
        *score = pow(*score, 1 - 1 / count) * pow(value, 1 / count);
    }
}

/* Later layers read what a depthwise one makes of a channel, so only that spread counts. */
static bool is_overshadowed(const channel_group *group, const graph_node *layer) {
    return group->has_depthwise && !layer_is_depthwise(layer);
}

/* The node is a batch norm when scoring by scales, and else a layer. */
static pare_status score_node(const tally *job, const graph_node *node, pare_error *error) {
    const importance_kind kind = job->options->kind;
    const bool by_scale = kind == IMPORTANCE_SCALE;
    const int64_t count =
        by_scale ? shape_count(&op_input(node, 1)->shape) : layer_filter_layout(node).count;
    const size_t *channels = by_scale ? channel_map_axis(job->map, node->inputs[1], 0)
                                      : channel_map_filters(job->map, node);
    double *row = arena_allocate(&job->map->memory, (size_t)count, sizeof *row);
    if (row == NULL) {
        return error_out_of_memory(error);
    }
    for (int64_t i = 0; i < count; i++) {
        row[i] = by_scale ? fabs(tensor_get(op_input(node, 1), i))
                 : kind == IMPORTANCE_NORM
                     ? filter_norm(node, i)
                     : channel_spread(node, i) * sqrt(job->readings[channels[i]]);
        if (!isfinite(row[i])) {
            return error_set(error, PARE_BAD_FILE, "the weights around '%s' are not finite",
                             node->name);
        }
    }
    if (!job->options->is_global) {
        normalize(row, (size_t)count, job->options->normalizer);
    }
    for (int64_t i = 0; i < count; i++) {
        if (by_scale || kind == IMPORTANCE_NORM ||
            !is_overshadowed(job->map->owners[channels[i]], node)) {
            add_score(job, channels[i], row[i]);
        }
    }
    return PARE_OK;
}

pare_status importance_score(channel_map *map, const graph *network,
                             const importance_options *options, double **scores,
                             pare_error *error) {
    const tally job = {map, options,
                       arena_allocate(&map->memory, map->channel_limit, sizeof(double)),
                       arena_allocate(&map->memory, map->channel_limit, sizeof(double)),
                       arena_allocate(&map->memory, map->channel_limit, sizeof(size_t))};
    *scores = job.scores;
    if (job.readings == NULL || job.scores == NULL || job.counts == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (layer_weights(network->nodes[i]) != NULL && !layer_is_depthwise(network->nodes[i])) {
            add_readings(map, network->nodes[i], job.readings);
        }
    }
    size_t scored_count = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (options->kind == IMPORTANCE_SCALE
                ? node->op == &op_batch_normalization && value_is_constant(node->inputs[1])
                : layer_weights(node) != NULL) {
            TRY(score_node(&job, node, error));
            scored_count++;
        }
    }
    if (scored_count == 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it has no batch norm to score by; choose another --importance");
    }
    for (size_t i = 0; i < map->group_count; i++) {
        channel_group *group = map->groups[i];
        if (job.counts[group->channels[0]] == 0 && group->whole_because == NULL) {
            group->whole_because = "no batch norm scales them";
        }
    }
    return map->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
