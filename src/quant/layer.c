/* Reads layers' shapes and surroundings. */
#include "quant/layer.h"

#include "graph/rules.h"

static bool is_dense(const graph_node *node) {
    return node->op == &op_gemm || node->op == &op_matmul;
}

bool layer_is_quantizable(const graph_node *node) {
    const graph_value *weights = layer_weights(node);
    if (weights == NULL || rules_of(node)->quant_rule != QUANT_WEIGHTED ||
        !value_is_activation(node->inputs[0]) || shape_count(&weights->tensor.shape) == 0 ||
        node_float(node, "alpha", 1) != 1 || node_float(node, "beta", 1) != 1 ||
        node_int(node, "transA", 0) != 0 || (is_dense(node) && weights->tensor.shape.rank != 2)) {
        return false;
    }
    const graph_value *bias = node_input(node, 2);
    return bias == NULL ||
           (value_is_constant(bias) &&
            shape_equal(&bias->tensor.shape, &SHAPE(layer_filter_layout(node).count)));
}

int layer_channel_axis(const graph_node *node) {
    return is_dense(node) ? op_output(node)->shape.rank - 1 : 1;
}

layer_view layer_view_of(const graph_node *node) {
    const tensor *weights = op_input(node, 1);
    const filter_layout filters = layer_filter_layout(node);
    const size_t count = (size_t)filters.count;
    const size_t taps = (size_t)shape_product(&weights->shape, 2, weights->shape.rank);
    const bool has_filters_first = rules_of(node)->filter_axis(node) == 0;
    return (layer_view){.weights = weights->data,
                        .filters = count,
                        .channels = (size_t)filters.size / taps,
                        .taps = taps,
                        .group_filters = count / (size_t)node_int(node, "group", 1),
                        .filter_step = has_filters_first ? (size_t)filters.size : taps,
                        .channel_step = has_filters_first ? taps : count * taps};
}

graph_value *node_clamped_output(const graph_node *node) {
    const graph_node *next = value_sole_consumer(node->outputs[0]);
    float low;
    float high;
    const bool clamps = next != NULL && rules_of(next)->quant_rule == QUANT_CLAMP &&
                        clamp_bounds(next, &low, &high);
    return (clamps ? next : node)->outputs[0];
}
