/* Inserts QuantizeLinear and DequantizeLinear nodes, and rounds the parameters. */
#include "quant/quantize.h"

#include "base/log.h"
#include "graph/edit.h"
#include "graph/measure.h"
#include "graph/rounding_math.h"
#include "graph/rules.h"

#include <math.h>

/* Leaves the other half of an int32 for the sum of products. */
#define BIAS_LIMIT 0x1p30

typedef struct activation_scale {
    graph_value *scale;
    graph_value *zero_point;
} activation_scale;

static const char *suffixed(graph *network, const char *name, const char *suffix) {
    return arena_format(&network->memory, "%s_%s", name, suffix);
}

static activation_scale add_activation_scale(graph *network, const char *name, value_range range) {
    if (range_is_empty(range.low, range.high)) {
        log_warning("'%s' was zero for every calibration image", name);
    }
    const byte_grid grid = byte_grid_of(range.low, range.high);
    const float scale = grid.scale;
    const uint8_t zero_point = (uint8_t)grid.zero_point;
    return (activation_scale){graph_add_constant(network, suffixed(network, name, "scale"),
                                                 PARE_FLOAT32, (shape){0}, &scale),
                              graph_add_constant(network, suffixed(network, name, "zero_point"),
                                                 PARE_UINT8, (shape){0}, &zero_point)};
}

static void add_pair(graph *network, const quant_placement *places, graph_value *value,
                     activation_scale parameters) {
    bool is_made_as_integer = places->tensors[value->index].is_made_as_integer;
    graph_value *floats = value;
    if (is_made_as_integer && value->is_output) {
        floats = graph_add_value(network, suffixed(network, value->name, "float"));
        node_replace_output(value->producer, floats);
    }
    graph_value *integers =
        graph_apply(network, &op_quantize_linear, suffixed(network, value->name, "quantized"),
                    INPUTS(floats, parameters.scale, parameters.zero_point));
    graph_value *restored =
        graph_apply(network, &op_dequantize_linear, suffixed(network, value->name, "dequantized"),
                    INPUTS(integers, parameters.scale, parameters.zero_point));
    if (floats != value) {
        node_replace_output(value_producer(restored), value);
        return;
    }
    for (size_t i = 0; restored != NULL && i < value->consumer_count; i++) {
        graph_node *reader = value->consumers[i];
        for (size_t k = 0; k < reader->input_count; k++) {
            if (reader->inputs[k] == value &&
                (is_made_as_integer || places->runs_in_integers[reader->index])) {
                reader->inputs[k] = restored;
            }
        }
    }
}

/* Makes a layer's input an integer constant behind DequantizeLinear, and returns that node, whose
 * integers and scales are still zeros. */
static graph_node *dequantized_input(graph *network, graph_node *layer, size_t index,
                                     pare_type type, int axis) {
    const graph_value *source = layer->inputs[index];
    shape per_filter = SHAPE(source->tensor.shape.dims[axis]);
    const char *name = source->name;
    graph_value *integers = graph_add_constant(network, suffixed(network, name, "quantized"), type,
                                               source->tensor.shape, NULL);
    graph_value *scales = graph_add_constant(network, suffixed(network, name, "scale"),
                                             PARE_FLOAT32, per_filter, NULL);
    graph_value *zero_points =
        graph_add_constant(network, suffixed(network, name, "zero_point"), type, per_filter, NULL);
    graph_value *restored =
        graph_apply(network, &op_dequantize_linear, suffixed(network, name, "dequantized"),
                    INPUTS(integers, scales, zero_points));
    node_set_int(network, value_producer(restored), "axis", axis);
    layer->inputs[index] = restored;
    return value_producer(restored);
}

static pare_status quantize_layer(graph *network, graph_node *layer, float input_scale,
                                  pare_error *error) {
    filter_layout filters = layer_filter_layout(layer);
    const graph_value *weights = layer->inputs[1];
    const graph_value *biases = node_input(layer, 2);
    graph_node *weight_node =
        dequantized_input(network, layer, 1, PARE_INT8, rules_of(layer)->filter_axis(layer));
    graph_node *bias_node =
        biases == NULL ? NULL : dequantized_input(network, layer, 2, PARE_INT32, 0);
    if (weight_node == NULL || (biases != NULL && bias_node == NULL)) {
        return error_out_of_memory(error);
    }

    size_t empty_count = 0;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const float *values = weights->tensor.data;
        double bias = biases == NULL ? 0 : tensor_get(&biases->tensor, filter);
        double largest = 0;
        double total = bias;
        for (int64_t i = 0; i < filters.size; i++) {
            largest = fmax(largest, fabsf(values[filter_element(filters, filter, i)]));
            total += values[filter_element(filters, filter, i)];
        }
        if (!isfinite(total)) {
            return error_set(error, PARE_BAD_FILE, "the weights of '%s' are not finite",
                             layer->name);
        }
        empty_count += largest == 0;
        float scale = (float)fmax(fmax(largest / WEIGHT_LIMIT, LEAST_SCALE),
                                  fabs(bias) / (input_scale * BIAS_LIMIT));
        tensor_set(&weight_node->inputs[1]->tensor, filter, scale);
        int8_t *rounded = weight_node->inputs[0]->tensor.data;
        for (int64_t i = 0; i < filters.size; i++) {
            rounded[filter_element(filters, filter, i)] =
                (int8_t)rintf(values[filter_element(filters, filter, i)] / scale);
        }
        if (bias_node != NULL) {
            float sum_scale = input_scale * scale;
            tensor_set(&bias_node->inputs[1]->tensor, filter, sum_scale);
            tensor_set(&bias_node->inputs[0]->tensor, filter, rint(bias / sum_scale));
        }
    }
    if (empty_count > 0) {
        log_warning("'%s' has %zu filter%s of all zeros", weights->name, empty_count,
                    empty_count == 1 ? "" : "s");
    }
    return PARE_OK;
}

pare_status quantize_model(model *subject, const quant_placement *places, const value_range *ranges,
                           pare_error *error) {
    graph *network = subject->graph;
    size_t node_count = network->node_count;
    size_t value_count = network->value_count;
    activation_scale *scales =
        arena_allocate(&network->memory, places->observed_count, sizeof *scales);
    for (size_t i = 0; scales != NULL && i < places->observed_count; i++) {
        scales[i] = add_activation_scale(network, places->observed[i], ranges[i]);
    }
    if (scales == NULL || network->memory.failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (places->runs_in_integers[i] && rules_of(node)->quant_rule == QUANT_WEIGHTED) {
            const graph_value *scale = scales[places->tensors[node->inputs[0]->index].range].scale;
            TRY(quantize_layer(network, node, (float)tensor_get(&scale->tensor, 0), error));
        }
    }
    for (size_t i = 0; i < value_count; i++) {
        if (places->tensors[i].range != NO_RANGE) {
            add_pair(network, places, network->values[i], scales[places->tensors[i].range]);
        }
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}
