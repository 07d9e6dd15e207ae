/* Rules for Conv. */
#include "graph/gradient.h"

/* The bias comes first, as its sum can share a pass with the node that made dy; the weights come
 * last, so that their update finds the gradient in the cache. */
static pare_status conv_append_gradient(gradient_builder *builder, const graph_node *node,
                                        pare_error *error) {
    (void)error;
    graph *network = builder->network;
    graph_value *bias = node_input(node, 2);
    node_set_int(
        network,
        gradient_add_node(builder, bias, &op_broadcast_gradient, INPUTS(bias, builder->dy)), "axis",
        1);
    const op_def *ops[] = {&op_conv_input_gradient, &op_conv_weight_gradient};
    for (size_t i = 0; i < 2; i++) {
        graph_node *gradient =
            gradient_add_node(builder, node->inputs[i], ops[i],
                              INPUTS(node->inputs[0], node->inputs[1], builder->dy));
        node_copy_attributes(network, gradient, node);
    }
    return PARE_OK;
}

static void conv_link_channels(channel_links *links, const graph_node *node) {
    graph_value *input = node->inputs[0];
    graph_value *weights = node->inputs[1];
    graph_value *output = node->outputs[0];
    channels_keep_image_axes(links, node);
    channels_pin_axes(links, node, weights, 2, RANK_LIMIT);
    channels_tie(links, weights, 0, output, 1);
    channels_tie(links, node_input(node, 2), 0, output, 1);
    if (node_int(node, "group", 1) == 1) {
        channels_tie(links, input, 1, weights, 1);
    } else {
        channels_pin_all(links, node);
    }
}

static int conv_filter_axis(const graph_node *node) {
    (void)node;
    return 0;
}

const op_rules conv_rules = {
    .op = &op_conv,
    .append_gradient = conv_append_gradient,
    .parameter_inputs = 1U << 1 | 1U << 2,
    .link_channels = conv_link_channels,
    .quant_rule = QUANT_WEIGHTED,
    .filter_axis = conv_filter_axis,
};
