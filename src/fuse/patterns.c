/* Matches tables and pooling. */
#include "fuse/patterns.h"

#include "ops/op.h"
#include "ops/resize.h"

bool match_table(graph_match *found) {
    found->inputs[0].value = found->chain.output.value;
    return found->chain.has_curve;
}

bool pool_blends(const graph_node *node) {
    return node->op == &op_average_pool ||
           (node->op == &op_resize && resize_mapping_of(node).method != RESIZE_METHOD_NEAREST);
}

bool match_pool(graph_match *found) {
    const graph_node *core = found->chain.core;
    if (core == NULL || !chain_only_rounds(&found->chain) || op_output(core)->shape.rank != 4 ||
        (core->op != &op_max_pool && core->op != &op_average_pool && core->op != &op_resize &&
         core->op != &op_global_max_pool)) {
        return false;
    }
    const pare_type type = op_output(core)->type;
    if (pool_blends(core)) {
        found->inputs[0] = operand_behind(core->inputs[0]);
        return type == PARE_FLOAT32;
    }
    found->inputs[0].value = core->inputs[0];
    return core == found->last && (type == PARE_FLOAT32 || type == PARE_UINT8);
}

int image_mean_channel_axis(const graph_node *node) {
    if (node == NULL || (node->op != &op_global_average_pool && node->op != &op_reduce_mean) ||
        node->inputs[0]->tensor.shape.rank != 4 || op_output(node)->type != PARE_FLOAT32) {
        return 0;
    }
    const unsigned axes = node->op == &op_reduce_mean ? reduce_axes(node) : 1U << 2 | 1U << 3;
    return axes == (1U << 2 | 1U << 3) ? 1 : axes == (1U << 1 | 1U << 2) ? 3 : 0;
}

bool match_image_mean(graph_match *found) {
    const graph_node *core = found->chain.core;
    if (image_mean_channel_axis(core) == 0 || !chain_only_rounds(&found->chain)) {
        return false;
    }
    found->inputs[0] = operand_behind(core->inputs[0]);
    return found->inputs[0].is_quantized || !found->chain.output.is_quantized;
}
