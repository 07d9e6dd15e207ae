/* Rules for Conv. */
#include "graph/rules.h"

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
    .link_channels = conv_link_channels,
    .quant_rule = QUANT_WEIGHTED,
    .filter_axis = conv_filter_axis,
};
