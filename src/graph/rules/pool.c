/* Rules for pooling and for means. */
#include "graph/rules.h"

static void pool_link_channels(channel_links *links, const graph_node *node) {
    channels_keep_image_axes(links, node);
    channels_tie(links, node->inputs[0], 1, node->outputs[0], 1);
}

const op_rules max_pool_rules = {
    .op = &op_max_pool,
    .link_channels = pool_link_channels,
    .quant_rule = QUANT_KEEP_RANGE,
};

const op_rules average_pool_rules = {
    .op = &op_average_pool,
    .link_channels = pool_link_channels,
    .quant_rule = QUANT_OWN_RANGE,
};

const op_rules global_average_pool_rules = {
    .op = &op_global_average_pool,
    .link_channels = pool_link_channels,
    .quant_rule = QUANT_OWN_RANGE,
};

static void reduce_link_channels(channel_links *links, const graph_node *node) {
    unsigned reduced = reduce_axes(node);
    int output_axis = 0;
    for (int axis = 0; axis < node->inputs[0]->tensor.shape.rank; axis++) {
        if ((reduced >> axis) & 1) {
            channels_pin_axes(links, node, node->inputs[0], axis, axis + 1);
            output_axis += node_int(node, "keepdims", 1) != 0;
        } else {
            channels_tie(links, node->inputs[0], axis, node->outputs[0], output_axis++);
        }
    }
}

const op_rules reduce_mean_rules = {
    .op = &op_reduce_mean,
    .link_channels = reduce_link_channels,
};
