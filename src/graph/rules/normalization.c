/* Rules for operators that normalize. */
#include "graph/gradient.h"

/* With the batch's own statistics, the input's gradient takes in the path through them too. */
static pare_status batch_normalization_append_gradient(gradient_builder *builder,
                                                       const graph_node *node, pare_error *error) {
    (void)error;
    graph *network = builder->network;
    graph_value *x = node->inputs[0];
    graph_value *scale = node->inputs[1];
    graph_value *bias = node->inputs[2];
    graph_value *mean = node->inputs[3];
    graph_value *variance = node->inputs[4];
    bool is_training = mean->producer != NULL && mean->producer->op == &op_batch_statistics;

    graph_value *dscale = NULL;
    graph_value *dbias = NULL;
    if (is_training || gradient_is_wanted(builder, scale) || gradient_is_wanted(builder, bias)) {
        dscale = gradient_apply(builder, scale, &op_batch_norm_parameter_gradient,
                                INPUTS(x, builder->dy, mean, variance));
        dbias = graph_add_value(network, arena_format(&network->memory, "%s.gradient", bias->name));
        node_add_output(network, value_producer(dscale), dbias);
        node_copy_attributes(network, value_producer(dscale), node);
    }
    graph_value *inputs[] = {builder->dy, scale, mean, variance, x, dscale, dbias};
    node_copy_attributes(
        network,
        gradient_add_node(builder, x, &op_batch_norm_input_gradient, inputs, is_training ? 7 : 4),
        node);
    gradient_add(builder, scale, dscale);
    gradient_add(builder, bias, dbias);
    return PARE_OK;
}

static void batch_normalization_link_channels(channel_links *links, const graph_node *node) {
    channels_pass_through(links, node);
    for (size_t i = 1; i < node->input_count; i++) {
        channels_tie(links, node->inputs[i], 0, node->outputs[0], 1);
    }
}

static pare_status layer_normalization_append_gradient(gradient_builder *builder,
                                                       const graph_node *node, pare_error *error) {
    const shape *dims = &op_output(node)->shape;
    const shape *scale = &op_input(node, 1)->shape;
    graph_value *bias = node_input(node, 2);
    if (shape_count(scale) != shape_product(dims, op_axis(node, -1, dims->rank), dims->rank) ||
        (bias != NULL && !shape_equal(&bias->tensor.shape, scale))) {
        return error_set(error, PARE_UNSUPPORTED, "its scale and bias are not one row each");
    }
    graph *network = builder->network;
    graph_value *dx = gradient_apply(builder, node->inputs[0], &op_layer_norm_gradient,
                                     INPUTS(node->inputs[0], node->inputs[1], builder->dy));
    node_copy_attributes(network, value_producer(dx), node);
    gradient_add(builder, node->inputs[0], dx);
    for (size_t i = 1; i < 3; i++) {
        graph_value *term = graph_add_value(network, "layer_norm.gradient");
        node_add_output(network, value_producer(dx), term);
        gradient_add(builder, node_input(node, i), term);
    }
    return PARE_OK;
}

/* Each output depends on all the inputs along the normalized axes. */
static void row_link_channels(channel_links *links, const graph_node *node) {
    const int rank = op_output(node)->shape.rank;
    const int axis = op_axis(node, -1, rank);
    channels_tie_elementwise(links, node);
    channels_pin_axes(links, node, node->inputs[0], axis,
                      node->op == &op_layer_normalization ? rank : axis + 1);
}

const op_rules normalization_rules[] = {
    {.op = &op_batch_normalization,
     .append_gradient = batch_normalization_append_gradient,
     .parameter_inputs = 1U << 1 | 1U << 2,
     .link_channels = batch_normalization_link_channels},
    {.op = &op_instance_normalization, .link_channels = batch_normalization_link_channels},
    {.op = &op_layer_normalization,
     .append_gradient = layer_normalization_append_gradient,
     .parameter_inputs = 1U << 1 | 1U << 2,
     .link_channels = row_link_channels},
    {.op = &op_softmax, .link_channels = row_link_channels},
    {0},
};
