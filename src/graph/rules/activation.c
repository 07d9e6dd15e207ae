/* Rules for element-wise functions of one tensor. */
#include "graph/binarize.h"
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

static pare_status smooth_append_gradient(gradient_builder *builder, const graph_node *node,
                                          pare_error *error) {
    (void)error;
    const activation rule = activation_of(node);
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], &op_activation_gradient,
                                             INPUTS(node->inputs[0], builder->dy));
    node_set_int(builder->network, gradient, "kind", rule.kind);
    node_set_float(builder->network, gradient, "alpha", rule.alpha);
    node_set_float(builder->network, gradient, "beta", rule.beta);
    return PARE_OK;
}

static pare_status rounding_append_gradient(gradient_builder *builder, const graph_node *node,
                                            pare_error *error) {
    (void)error;
    if (node->op != &op_fake_quantize) {
        gradient_add(builder, node->inputs[0], builder->dy);
    } else {
        gradient_add_node(builder, node->inputs[0], &op_fake_quantize_gradient,
                          INPUTS(node->inputs[0], node->inputs[1], builder->dy));
    }
    return PARE_OK;
}

/* For each operator that has an activation's kind and no row of its own. */
const op_rules any_activation_rules = {.append_gradient = smooth_append_gradient,
                                       .link_channels = channels_pass_through};

const op_rules activation_rules[] = {
    {.op = &op_relu,
     .append_gradient = clamp_append_gradient,
     .link_channels = channels_pass_through,
     .quant_rule = QUANT_CLAMP,
     .scale_rule = SCALE_PASSES},
    {.op = &op_clip,
     .append_gradient = clamp_append_gradient,
     .link_channels = channels_pass_through,
     .quant_rule = QUANT_CLAMP,
     .scale_rule = SCALE_PASSES},
    {&op_leaky_relu, smooth_append_gradient, .link_channels = channels_pass_through,
     .scale_rule = SCALE_PASSES},
    {&op_abs, .link_channels = channels_pass_through},
    {&op_elu, .link_channels = channels_pass_through},
    {&op_erf, .link_channels = channels_pass_through},
    {&op_exp, .link_channels = channels_pass_through},
    {&op_neg, .link_channels = channels_pass_through},
    {&op_softplus, .link_channels = channels_pass_through},
    {&op_sqrt, .link_channels = channels_pass_through},
    {&op_fake_quantize, .append_gradient = rounding_append_gradient},
    {&op_fake_quantize_filters, rounding_append_gradient, .parameter_inputs = 1U << 0},
    {&op_binarize, rounding_append_gradient, .parameter_inputs = 1U << 0},
    {0},
};
