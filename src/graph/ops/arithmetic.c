/* Element-wise operators on several tensors: the gradient of broadcasting, and their rules. */
#include "graph/gradient.h"
#include "ops/strides.h"

shape broadcast_gradient_source(const graph_node *node) {
    const shape *x = &node->inputs[0]->tensor.shape;
    shape source = {.rank = node->inputs[1]->tensor.shape.rank};
    int first = (int)node_int(node, "axis", source.rank - x->rank);
    for (int axis = 0; axis < source.rank; axis++) {
        source.dims[axis] = axis >= first && axis < first + x->rank ? x->dims[axis - first] : 1;
    }
    return source;
}

static bool broadcast_gradient_forward(const graph_node *node) {
    const shape source = broadcast_gradient_source(node);
    const strides layout = strides_broadcast(&source, source.rank);
    const shape *dims = &node->inputs[1]->tensor.shape;
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int64_t i = 0; i < shape_count(dims); i++) {
        dx[strides_offset(&layout, dims, i)] += op_floats(node, 1)[i];
    }
    return true;
}

const op_def op_broadcast_gradient =
    LIKE_FIRST_INPUT("BroadcastGradient", 2, broadcast_gradient_forward);

static void add_append_gradient(gradient_builder *builder, const graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *term = builder->dy;
        if (node->op == &op_sub && i == 1) {
            term = gradient_apply(builder, node->inputs[i], &op_neg, INPUTS(term));
        }
        gradient_add_broadcast(builder, node, node->inputs[i], term);
    }
}

/* A term that nothing wants is dropped when the graph is tidied. */
static void mul_append_gradient(gradient_builder *builder, const graph_node *node) {
    for (size_t i = 0; i < 2; i++) {
        graph_value *term = gradient_apply(builder, node->inputs[i], &op_mul,
                                           INPUTS(builder->dy, node->inputs[1 - i]));
        gradient_add_broadcast(builder, node, node->inputs[i], term);
    }
}

/* For y = a / b: da = dy / b, and db = -da y. */
static void div_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *a = node->inputs[0];
    graph_value *b = node->inputs[1];
    graph_value *da = gradient_apply(builder, a, &op_div, INPUTS(builder->dy, b));
    graph_value *product = gradient_apply(builder, b, &op_mul, INPUTS(da, node->outputs[0]));
    gradient_add_broadcast(builder, node, a, da);
    gradient_add_broadcast(builder, node, b, gradient_apply(builder, b, &op_neg, INPUTS(product)));
}

const op_rules arithmetic_rules[] = {
    {&op_add, add_append_gradient, .bias_inputs = 1U << 0 | 1U << 1,
     .link_channels = channels_tie_elementwise, .quant_rule = QUANT_OWN_RANGE,
     .scale_rule = SCALE_PASSES, .sign_rule = SIGN_KEPT},
    {&op_mul, mul_append_gradient, .bias_inputs = 1U << 0 | 1U << 1,
     .link_channels = channels_tie_elementwise, .quant_rule = QUANT_OWN_RANGE,
     .scale_rule = SCALE_MULTIPLIES, .sign_rule = SIGN_KEPT},
    {&op_sub, add_append_gradient, .link_channels = channels_tie_elementwise},
    {&op_sum, add_append_gradient, .link_channels = channels_tie_elementwise},
    {&op_div, div_append_gradient, .link_channels = channels_tie_elementwise},
    {&op_max, .link_channels = channels_tie_elementwise},
    {&op_min, .link_channels = channels_tie_elementwise},
    {&op_pow, .link_channels = channels_tie_elementwise},
    {&op_prelu, .link_channels = channels_tie_elementwise},
    {0},
};
