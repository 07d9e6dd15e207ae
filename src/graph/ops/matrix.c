/* Gemm and MatMul: their rules. Their gradients are Gemm nodes. */
#include "graph/gradient.h"

typedef struct factor {
    graph_value *matrix;
    bool is_transposed;
} factor;

static factor transposed(factor matrix) {
    return (factor){matrix.matrix, !matrix.is_transposed};
}

/* Appends alpha a b, or its transpose, which is alpha b' a'. */
static graph_value *multiply(gradient_builder *builder, const graph_value *named_after, factor a,
                             factor b, float alpha, bool transposes) {
    factor left = transposes ? transposed(b) : a;
    factor right = transposes ? transposed(a) : b;
    graph_value *product =
        gradient_apply(builder, named_after, &op_gemm, INPUTS(left.matrix, right.matrix));
    node_set_int(builder->network, value_producer(product), "transA", left.is_transposed);
    node_set_int(builder->network, value_producer(product), "transB", right.is_transposed);
    node_set_float(builder->network, value_producer(product), "alpha", alpha);
    return product;
}

/* For y = alpha a b + beta c: da = alpha dy b', and db = alpha a' dy. */
static void gemm_append_gradient(gradient_builder *builder, const graph_node *node) {
    const gemm_attributes gemm = gemm_attributes_of(node);
    const factor a = {node->inputs[0], gemm.transposes_a};
    const factor b = {node->inputs[1], gemm.transposes_b};
    const factor dy = {builder->dy, false};
    graph_value *c = node_input(node, 2);
    if (gradient_is_wanted(builder, c)) {
        graph_value *dc = gradient_apply(builder, c, &op_broadcast_gradient, INPUTS(c, dy.matrix));
        if (gemm.beta != 1) {
            graph_value *scalar =
                graph_add_constant(builder->network, "beta", PARE_FLOAT32, (shape){0}, &gemm.beta);
            dc = gradient_apply(builder, c, &op_mul, INPUTS(dc, scalar));
        }
        gradient_add(builder, c, dc);
    }
    if (gradient_is_wanted(builder, a.matrix)) {
        gradient_add(builder, a.matrix,
                     multiply(builder, a.matrix, dy, transposed(b), gemm.alpha, a.is_transposed));
    }
    if (gradient_is_wanted(builder, b.matrix)) {
        gradient_add(builder, b.matrix,
                     multiply(builder, b.matrix, transposed(a), dy, gemm.alpha, b.is_transposed));
    }
}

/* All leading axes of the first input count as rows. */
static void matmul_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *a = node->inputs[0];
    graph_value *b = node->inputs[1];
    if (b->tensor.shape.rank != 2) {
        builder->refusal = "its second input is not a matrix";
        return;
    }
    const int64_t *dims = b->tensor.shape.dims;
    const factor dy = {gradient_reshape(builder, node->outputs[0], builder->dy, SHAPE(-1, dims[1])),
                       false};
    if (gradient_is_wanted(builder, a)) {
        graph_value *rows = multiply(builder, a, dy, (factor){b, true}, 1, false);
        gradient_add(builder, a, gradient_reshape(builder, a, rows, a->tensor.shape));
    }
    if (gradient_is_wanted(builder, b)) {
        const factor columns = {gradient_reshape(builder, a, a, SHAPE(-1, dims[0])), true};
        gradient_add(builder, b, multiply(builder, b, columns, dy, 1, false));
    }
}

static int gemm_filter_axis(const graph_node *node) {
    return gemm_attributes_of(node).transposes_b ? 0 : 1;
}

static void gemm_link_channels(channel_links *links, const graph_node *node) {
    int row_axis = gemm_attributes_of(node).transposes_a ? 1 : 0;
    int filter_axis = gemm_filter_axis(node);
    channels_tie(links, node->inputs[0], row_axis, node->outputs[0], 0);
    channels_tie(links, node->inputs[0], 1 - row_axis, node->inputs[1], 1 - filter_axis);
    channels_tie(links, node->inputs[1], filter_axis, node->outputs[0], 1);
    channels_tie_broadcast(links, node, node_input(node, 2));
}

static int matmul_filter_axis(const graph_node *node) {
    return node->inputs[1]->tensor.shape.rank - 1;
}

static void matmul_link_channels(channel_links *links, const graph_node *node) {
    if (node->inputs[1]->tensor.shape.rank != 2) {
        channels_pin_all(links, node);
        return;
    }
    int last = node->inputs[0]->tensor.shape.rank - 1;
    for (int axis = 0; axis < last; axis++) {
        channels_tie(links, node->inputs[0], axis, node->outputs[0], axis);
    }
    channels_tie(links, node->inputs[0], last, node->inputs[1], 0);
    channels_tie(links, node->inputs[1], 1, node->outputs[0], last);
}

const op_rules matrix_rules[] = {
    {&op_gemm, gemm_append_gradient, .parameter_inputs = 1U << 1 | 1U << 2,
     .link_channels = gemm_link_channels, .quant_rule = QUANT_WEIGHTED,
     .filter_axis = gemm_filter_axis, .integer_op = &op_matmul_integer},
    {&op_matmul, matmul_append_gradient, .parameter_inputs = 1U << 1,
     .link_channels = matmul_link_channels, .quant_rule = QUANT_WEIGHTED,
     .filter_axis = matmul_filter_axis, .integer_op = &op_matmul_integer},
    {0},
};
