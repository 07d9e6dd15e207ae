/* Rules for Gemm and MatMul. */
#include "graph/rules.h"

static int gemm_filter_axis(const graph_node *node) {
    return node_int(node, "transB", 0) ? 0 : 1;
}

static void gemm_link_channels(channel_links *links, const graph_node *node) {
    int row_axis = node_int(node, "transA", 0) ? 1 : 0;
    int filter_axis = gemm_filter_axis(node);
    channels_tie(links, node->inputs[0], row_axis, node->outputs[0], 0);
    channels_tie(links, node->inputs[0], 1 - row_axis, node->inputs[1], 1 - filter_axis);
    channels_tie(links, node->inputs[1], filter_axis, node->outputs[0], 1);
    channels_tie_broadcast(links, node, node_input(node, 2));
}

const op_rules gemm_rules = {
    .op = &op_gemm,
    .link_channels = gemm_link_channels,
    .quant_rule = QUANT_WEIGHTED,
    .filter_axis = gemm_filter_axis,
};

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

const op_rules matmul_rules = {
    .op = &op_matmul,
    .link_channels = matmul_link_channels,
    .quant_rule = QUANT_WEIGHTED,
    .filter_axis = matmul_filter_axis,
};
