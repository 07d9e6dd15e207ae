/* Rules for element-wise functions of one tensor. */
#include "graph/rules.h"

const op_rules relu_rules = {
    .op = &op_relu,
    .link_channels = channels_pass_through,
    .quant_rule = QUANT_CLAMP,
};

const op_rules clip_rules = {
    .op = &op_clip,
    .link_channels = channels_pass_through,
    .quant_rule = QUANT_CLAMP,
};

const op_rules leaky_relu_rules = {
    .op = &op_leaky_relu,
    .link_channels = channels_pass_through,
};

const op_rules sigmoid_rules = {
    .op = &op_sigmoid,
    .link_channels = channels_pass_through,
};

const op_rules hard_sigmoid_rules = {
    .op = &op_hard_sigmoid,
    .link_channels = channels_pass_through,
};

const op_rules hard_swish_rules = {
    .op = &op_hard_swish,
    .link_channels = channels_pass_through,
};
