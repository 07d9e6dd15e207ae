/* One-bit weights, by mean scaling (Rastegari and others, 2016). */
#include "graph/binarize.h"

#include "graph/edit.h"
#include "graph/rules.h"

#include <math.h>

#define LEAST_BINARY_FILTER 8

static bool binarize_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const filter_layout filters = node_attribute(node, "axis") != NULL
                                      ? filter_layout_along(dims, (int)node_int(node, "axis", 0))
                                      : filter_layout_along(&SHAPE(1, shape_count(dims)), 0);
    const int64_t gap = filters.count * filters.run;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const float *weights = (const float *)op_input(node, 0)->data + filter * filters.run;
        float *output = (float *)op_output(node)->data + filter * filters.run;
        double sum = 0;
        for (int64_t start = 0; start < filters.count * filters.size; start += gap) {
            for (int64_t i = start; i < start + filters.run; i++) {
                sum += fabsf(weights[i]);
            }
        }
        const float mean = (float)(sum / (double)filters.size);
        for (int64_t start = 0; start < filters.count * filters.size; start += gap) {
            for (int64_t i = start; i < start + filters.run; i++) {
                output[i] = weights[i] < 0 ? -mean : mean;
            }
        }
    }
    return true;
}

const op_def op_binarize = {
    .name = "Binarize",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = binarize_forward,
    .is_internal = true,
};

bool graph_is_low_bit(const graph *network) {
    bool is_low_bit = false;
    for (size_t i = 0; i < network->node_count; i++) {
        is_low_bit |= network->nodes[i]->op == &op_binarize || network->nodes[i]->op == &op_levels;
    }
    return is_low_bit;
}

bool node_keeps_levels(const graph_node *node) {
    return node_only_moves(node) || rules_of(node)->move_rule == MOVE_PADS;
}

bool layer_has_binary_weights(const graph_node *layer, bool reads_levels) {
    const graph_value *weights = layer_weights(layer);
    if (weights == NULL || weights->tensor.type != PARE_FLOAT32) {
        return false;
    }
    const filter_layout filters = layer_filter_layout(layer);
    const float *values = weights->tensor.data;
    bool has_negative = false;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const float size = fabsf(values[filter_element(filters, filter, 0)]);
        for (int64_t i = 0; i < filters.size; i++) {
            const float weight = values[filter_element(filters, filter, i)];
            if (fabsf(weight) != size) {
                return false;
            }
            has_negative |= weight < 0;
        }
    }
    return reads_levels || (has_negative && filters.size >= LEAST_BINARY_FILTER);
}

void layer_binarize(graph *network, graph_node *layer, bool scales_channels) {
    const int axis = rules_of(layer)->filter_axis(layer);
    layer->inputs[1] =
        graph_apply(network, &op_binarize, arena_format(&network->memory, "%s.binary", layer->name),
                    INPUTS(layer->inputs[1]));
    if (scales_channels) {
        node_set_int(network, value_producer(layer->inputs[1]), "axis", axis);
    }
}

pare_status graph_restore_binarize(graph *network, pare_error *error) {
    const size_t count = network->node_count;
    for (size_t i = 0; i < count; i++) {
        if (layer_has_binary_weights(network->nodes[i], false)) {
            layer_binarize(network, network->nodes[i], true);
        }
    }
    TRY(graph_check(network, error));
    if (network->node_count == count) {
        return PARE_OK;
    }
    return graph_refresh(network, error);
}
