/* Scores channels from the weights alone. */
#include "prune/importance.h"

#include "graph/measure.h"
#include "graph/rules.h"
#include "prune/readers.h"

#include <math.h>

static double filter_norm(const graph_node *layer, int64_t filter) {
    filter_layout filters = layer_filter_layout(layer);
    const float *values = (float *)layer->inputs[1]->tensor.data + filter * filters.filter_step;
    double squares = 0;
    for (int64_t i = 0; i < filters.size; i++) {
        squares += (double)values[i * filters.element_step] * values[i * filters.element_step];
    }
    return sqrt(squares);
}

/* Batch norm knows the channel's deviation. Without it, the filter's norm stands in for that. */
static double channel_spread(const graph_node *layer, int64_t filter) {
    const graph_node *norm = layer_normalization(layer);
    if (norm == NULL) {
        return filter_norm(layer, filter);
    }
    return fabs(batch_normalization_affine(norm, filter).factor) *
           sqrt(fmax(tensor_get(&norm->inputs[4]->tensor, filter), 0));
}

/* Adds to each channel its share of the squared weights of a layer that reads it. */
static void add_readings(channel_map *map, const graph_node *layer, double *readings) {
    const graph_value *weights = layer->inputs[1];
    const graph_node *norm = layer_normalization(layer);
    filter_layout filters = layer_filter_layout(layer);
    int axis = layer_input_axis(layer);
    int64_t input_count = weights->tensor.shape.dims[axis];
    double *squares = arena_allocate(&map->memory, (size_t)input_count, sizeof *squares);
    if (squares == NULL || filters.size == 0) {
        return;
    }
    int64_t taps = filters.size / input_count;
    double total = 0;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        double factor = norm == NULL ? 1 : batch_normalization_affine(norm, filter).factor;
        const float *values = (float *)weights->tensor.data + filter * filters.filter_step;
        for (int64_t i = 0; i < filters.size; i++) {
            double value = values[i * filters.element_step] * factor;
            squares[i / taps] += value * value;
            total += value * value;
        }
    }
    const size_t *channels = channel_map_axis(map, weights, axis);
    for (int64_t i = 0; i < input_count && total > 0; i++) {
        readings[channels[i]] += squares[i] / total * (double)input_count;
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

static double equalize(equalization kind, const double *values, size_t count, size_t step) {
    double result = kind == EQUALIZE_INTERSECTION ? INFINITY : 0;
    for (size_t i = 0; i < count; i++) {
        double value = values[i * step];
        if (kind == EQUALIZE_UNION) {
            result = fmax(result, value);
        } else if (kind == EQUALIZE_INTERSECTION) {
            result = fmin(result, value);
        } else {
            result += (kind == EQUALIZE_GEOMETRIC_MEAN ? log(value) : value) / (double)count;
        }
    }
    return kind == EQUALIZE_GEOMETRIC_MEAN ? exp(result) : result;
}

static pare_status score_group(channel_map *map, const channel_group *group,
                               const importance_options *options, const double *readings,
                               double *scores, pare_error *error) {
    size_t width = group->width;
    double *table = arena_allocate(&map->memory, group->layer_count * width, sizeof *table);
    if (table == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t k = 0; k < group->layer_count; k++) {
        const graph_node *layer = group->layers[k];
        double *row = table + k * width;
        for (size_t i = 0; i < width; i++) {
            row[i] = options->kind == IMPORTANCE_NORM
                         ? filter_norm(layer, (int64_t)i)
                         : channel_spread(layer, (int64_t)i) * sqrt(readings[group->channels[i]]);
            if (!isfinite(row[i])) {
                return error_set(error, PARE_BAD_FILE, "the weights around '%s' are not finite",
                                 layer->name);
            }
        }
        normalize(row, width, options->normalizer);
    }
    for (size_t i = 0; i < width; i++) {
        scores[group->channels[i]] =
            equalize(options->equalization, table + i, group->layer_count, width);
    }
    return PARE_OK;
}

pare_status importance_score(channel_map *map, const graph *network,
                             const importance_options *options, double **scores,
                             pare_error *error) {
    *scores = arena_allocate(&map->memory, map->channel_limit, sizeof **scores);
    double *readings = arena_allocate(&map->memory, map->channel_limit, sizeof *readings);
    if (*scores == NULL || readings == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->node_count && options->kind != IMPORTANCE_NORM; i++) {
        if (layer_weights(network->nodes[i]) != NULL) {
            add_readings(map, network->nodes[i], readings);
        }
    }
    for (size_t i = 0; i < map->group_count; i++) {
        TRY(score_group(map, &map->groups[i], options, readings, *scores, error));
    }
    return map->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
