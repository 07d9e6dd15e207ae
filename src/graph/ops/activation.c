/* Element-wise functions of one tensor: their gradient operators and rules. */
#include "graph/activation_math.h"
#include "graph/gradient.h"

#include <math.h>

static bool clamp_gradient_forward(const graph_node *node) {
    const float low = node_float(node, "low", -INFINITY);
    const float high = node_float(node, "high", INFINITY);
    const float *y = op_floats(node, 0);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        dx[i] = y[i] <= low || y[i] >= high ? 0 : op_floats(node, 1)[i];
    }
    return true;
}

const op_def op_clamp_gradient = LIKE_FIRST_INPUT("ClampGradient", 2, clamp_gradient_forward);

activation activation_of_gradient(const graph_node *node) {
    return (activation){(activation_kind)node_int(node, "kind", ACTIVATION_NONE),
                        node_float(node, "alpha", 0), node_float(node, "beta", 0)};
}

static bool activation_gradient_forward(const graph_node *node) {
    const activation rule = activation_of_gradient(node);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        dx[i] = op_floats(node, 1)[i] * activation_at(rule, op_floats(node, 0)[i]).slope;
    }
    return true;
}

const op_def op_activation_gradient =
    LIKE_FIRST_INPUT("ActivationGradient", 2, activation_gradient_forward);

/* The output tells where the clamp acted, so the input need not be kept. */
static void clamp_append_gradient(gradient_builder *builder, const graph_node *node) {
    float low;
    float high;
    if (!clamp_bounds(node, &low, &high)) {
        builder->refusal = "its bounds are not constants";
        return;
    }
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], &op_clamp_gradient,
                                             INPUTS(node->outputs[0], builder->dy));
    node_set_float(builder->network, gradient, "low", low);
    node_set_float(builder->network, gradient, "high", high);
}

static void smooth_append_gradient(gradient_builder *builder, const graph_node *node) {
    const activation rule = activation_of(node);
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], &op_activation_gradient,
                                             INPUTS(node->inputs[0], builder->dy));
    node_set_int(builder->network, gradient, "kind", rule.kind);
    node_set_float(builder->network, gradient, "alpha", rule.alpha);
    node_set_float(builder->network, gradient, "beta", rule.beta);
}

/* For each operator that has an activation's kind and no row of its own. */
const op_rules any_activation_rules = {.append_gradient = smooth_append_gradient,
                                       .link_channels = channels_pass_through};

const op_rules activation_rules[] = {
    {&op_relu, clamp_append_gradient, .link_channels = channels_pass_through,
     .quant_rule = QUANT_CLAMP, .scale_rule = SCALE_PASSES},
    {&op_clip, clamp_append_gradient, .link_channels = channels_pass_through,
     .quant_rule = QUANT_CLAMP, .scale_rule = SCALE_PASSES},
    {&op_sigmoid, smooth_append_gradient, .link_channels = channels_pass_through,
     .sign_rule = SIGN_NONNEGATIVE},
    {&op_hard_sigmoid, smooth_append_gradient, .link_channels = channels_pass_through,
     .sign_rule = SIGN_NONNEGATIVE},
    {&op_leaky_relu, smooth_append_gradient, .link_channels = channels_pass_through,
     .scale_rule = SCALE_PASSES},
    {&op_abs, .link_channels = channels_pass_through},
    {&op_cos, .link_channels = channels_pass_through},
    {&op_elu, .link_channels = channels_pass_through},
    {&op_erf, .link_channels = channels_pass_through},
    {&op_exp, .link_channels = channels_pass_through},
    {&op_neg, .link_channels = channels_pass_through},
    {&op_sin, .link_channels = channels_pass_through},
    {&op_softplus, .link_channels = channels_pass_through},
    {&op_sqrt, .link_channels = channels_pass_through},
    {0},
};
