/* Reads a layer's shape from its operator's rules, and finds the nodes that belong to it. */
#include "graph/layer.h"

#include "fuse/chain.h"
#include "graph/edit.h"

static graph_value *term_added_after(const graph_node *layer) {
    const graph_node *next = value_sole_consumer(layer->outputs[0]);
    if (next == NULL || next->op != &op_add) {
        return NULL;
    }
    return next->inputs[next->inputs[0] == layer->outputs[0] ? 1 : 0];
}

layer_view layer_view_of(const graph_node *node) {
    const op_rules *rules = rules_of(node);
    const tensor *weights = op_input(node, 1);
    const filter_layout layout = layer_filter_layout(node);
    const int filter_axis = rules->filter_axis(node);
    const size_t taps = rules->has_window ? (size_t)shape_product(&weights->shape, 2, 4) : 1;
    const gemm_attributes gemm = gemm_attributes_of(node);
    const bool takes_bias = node->op->input_count.max > 2;
    graph_value *own_bias = node_input(node, 2);
    return (layer_view){
        .weights = weights->data,
        .layout = layout,
        .filters = (size_t)layout.count,
        .channels = (size_t)layout.size / MAX(taps, 1),
        .taps = taps,
        .groups = (size_t)conv_groups(node),
        .filter_step = filter_axis == 0 ? (size_t)layout.size : taps,
        .channel_step = filter_axis == 0 ? taps : (size_t)layout.count * taps,
        .filter_axis = filter_axis,
        .channel_axis = rules->has_window ? 1 : op_output(node)->shape.rank - 1,
        .has_window = rules->has_window,
        .is_transposed = rules->is_transposed,
        .is_plain = shape_count(&weights->shape) > 0 &&
                    (rules->has_window || weights->shape.rank == 2) && !gemm.transposes_a &&
                    gemm.alpha == 1 && gemm.beta == 1,
        .bias = takes_bias ? own_bias : term_added_after(node),
        .takes_bias = takes_bias,
        .has_plain_bias =
            own_bias == NULL || (value_is_constant(own_bias) &&
                                 shape_equal(&own_bias->tensor.shape, &SHAPE(layout.count))),
        .norm = batch_norm_after(node),
    };
}

const graph_node *batch_norm_after(const graph_node *layer) {
    const graph_node *next = value_sole_consumer(layer->outputs[0]);
    bool is_usable = next != NULL && next->op == &op_batch_normalization &&
                     next->inputs[1]->tensor.shape.dims[0] == layer_filter_layout(layer).count;
    for (size_t i = 1; is_usable && i < next->input_count; i++) {
        is_usable = value_is_constant(next->inputs[i]);
    }
    return is_usable ? next : NULL;
}

double layer_output_factor(const layer_view *layer, size_t filter) {
    return layer->norm == NULL ? 1
                               : batch_normalization_affine(layer->norm, (int64_t)filter).factor;
}

/* A batch norm takes its running mean off, so that serves as a bias of the other sign. */
float *layer_offsets(const layer_view *layer, float *sign) {
    const graph_value *target = layer->norm != NULL ? layer->norm->inputs[3] : layer->bias;
    *sign = layer->norm != NULL ? -1 : 1;
    const bool is_own = value_is_constant(target) && value_sole_consumer(target) != NULL &&
                        shape_count(&target->tensor.shape) == layer->layout.count;
    return is_own ? target->tensor.data : NULL;
}

float *layer_own_bias(graph *network, graph_node *layer) {
    if (node_input(layer, 2) == NULL) {
        const char *name = arena_format(&network->memory, "%s.bias", layer->name);
        graph_value *bias = graph_add_constant(network, name, PARE_FLOAT32,
                                               SHAPE(op_output(layer)->shape.dims[1]), NULL);
        if (bias == NULL) {
            return NULL;
        }
        node_set_input(network, layer, 2, bias);
        value_add_consumer(network, bias, layer);
        return bias->tensor.data;
    }
    graph_value *bias = node_own_constant(network, layer, 2);
    return bias == NULL ? NULL : bias->tensor.data;
}

bool node_is_residual_add(const graph_node *node) {
    return is_plain_sum(node) && op_input(node, 0)->data == NULL && op_input(node, 1)->data == NULL;
}
