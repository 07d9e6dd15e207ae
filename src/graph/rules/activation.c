/* Rules for element-wise functions of one tensor. */
#include "graph/gradient.h"

/* The output tells where the clamp acted, so the input need not be kept. */
static pare_status clamp_append_gradient(gradient_builder *builder, const graph_node *node,
                                         pare_error *error) {
    float low;
    float high;
    if (!clamp_bounds(node, &low, &high)) {
        return error_set(error, PARE_UNSUPPORTED, "its bounds are not constants");
    }
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], &op_clamp_gradient,
                                             INPUTS(node->outputs[0], builder->dy));
    node_set_float(builder->network, gradient, "low", low);
    node_set_float(builder->network, gradient, "high", high);
    return PARE_OK;
}

const op_rules relu_rules = {
    .op = &op_relu,
    .append_gradient = clamp_append_gradient,
    .link_channels = channels_pass_through,
    .quant_rule = QUANT_CLAMP,
};

const op_rules clip_rules = {
    .op = &op_clip,
    .append_gradient = clamp_append_gradient,
    .link_channels = channels_pass_through,
    .quant_rule = QUANT_CLAMP,
};

const op_rules leaky_relu_rules = {
    .op = &op_leaky_relu,
    .link_channels = channels_pass_through,
};

const op_rules sigmoid_rules = {
    .op = &op_sigmoid,
    .link_channels = channels_pass_through,
};

const op_rules hard_sigmoid_rules = {
    .op = &op_hard_sigmoid,
    .link_channels = channels_pass_through,
};

const op_rules hard_swish_rules = {
    .op = &op_hard_swish,
    .link_channels = channels_pass_through,
};
