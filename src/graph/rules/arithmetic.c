/* Rules for Add, Sub, Mul and Div. */
#include "graph/gradient.h"

static pare_status add_append_gradient(gradient_builder *builder, const graph_node *node,
                                       pare_error *error) {
    (void)error;
    for (size_t i = 0; i < 2; i++) {
        graph_value *input = node->inputs[i];
        if (shape_equal(&input->tensor.shape, &op_output(node)->shape)) {
            gradient_add(builder, input, builder->dy);
        } else {
            gradient_add_node(builder, input, &op_broadcast_gradient, INPUTS(input, builder->dy));
        }
    }
    return PARE_OK;
}

static void arithmetic_link_channels(channel_links *links, const graph_node *node) {
    channels_tie_broadcast(links, node, node->inputs[0]);
    channels_tie_broadcast(links, node, node->inputs[1]);
}

const op_rules add_rules = {
    .op = &op_add,
    .append_gradient = add_append_gradient,
    .bias_inputs = 1U << 0 | 1U << 1,
    .link_channels = arithmetic_link_channels,
    .quant_rule = QUANT_OWN_RANGE,
};

const op_rules sub_rules = {
    .op = &op_sub,
    .link_channels = arithmetic_link_channels,
};

const op_rules mul_rules = {
    .op = &op_mul,
    .link_channels = arithmetic_link_channels,
};

const op_rules div_rules = {
    .op = &op_div,
    .link_channels = arithmetic_link_channels,
};
