/* Rules for BatchNormalization. */
#include "graph/rules.h"

static void batch_normalization_link_channels(channel_links *links, const graph_node *node) {
    channels_pass_through(links, node);
    for (size_t i = 1; i < node->input_count; i++) {
        channels_tie(links, node->inputs[i], 0, node->outputs[0], 1);
    }
}

const op_rules batch_normalization_rules = {
    .op = &op_batch_normalization,
    .link_channels = batch_normalization_link_channels,
};
