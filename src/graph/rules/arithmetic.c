/* Rules for Add, Sub, Mul and Div. */
#include "graph/rules.h"

static void arithmetic_link_channels(channel_links *links, const graph_node *node) {
    channels_tie_broadcast(links, node, node->inputs[0]);
    channels_tie_broadcast(links, node, node->inputs[1]);
}

const op_rules add_rules = {
    .op = &op_add,
    .link_channels = arithmetic_link_channels,
    .quant_rule = QUANT_OWN_RANGE,
};

const op_rules sub_rules = {
    .op = &op_sub,
    .link_channels = arithmetic_link_channels,
};

const op_rules mul_rules = {
    .op = &op_mul,
    .link_channels = arithmetic_link_channels,
};

const op_rules div_rules = {
    .op = &op_div,
    .link_channels = arithmetic_link_channels,
};
