/* Rules for operators that only move elements, or change a shape. */
#include "graph/gradient.h"

static pare_status view_append_gradient(gradient_builder *builder, const graph_node *node,
                                        pare_error *error) {
    (void)error;
    graph_value *x = node->inputs[0];
    bool keeps_shape = shape_equal(&x->tensor.shape, &op_output(node)->shape);
    gradient_add(builder, x,
                 keeps_shape ? builder->dy
                             : gradient_reshape(builder, x, builder->dy, x->tensor.shape));
    return PARE_OK;
}

/* Axis 1 may grow by taking in later axes, as when an image is flattened. */
static void view_link_channels(channel_links *links, const graph_node *node) {
    graph_value *input = node->inputs[0];
    graph_value *output = node->outputs[0];
    const shape *from = &input->tensor.shape;
    const shape *to = &output->tensor.shape;
    if (from->rank < 2 || to->rank < 2 || from->dims[0] != to->dims[0] || from->dims[1] == 0 ||
        to->dims[1] % from->dims[1] != 0) {
        channels_pin_all(links, node);
        return;
    }
    channels_keep_image_axes(links, node);
    channels_add_tie(links, (channel_tie){.part = {input, 1},
                                          .whole = {output, 1},
                                          .repeat = to->dims[1] / from->dims[1]});
}

const op_rules identity_rules = {
    .op = &op_identity,
    .append_gradient = view_append_gradient,
    .link_channels = channels_pass_through,
    .quant_rule = QUANT_KEEP_RANGE,
};

const op_rules dropout_rules = {
    .op = &op_dropout,
    .append_gradient = view_append_gradient,
    .link_channels = channels_pass_through,
};

const op_rules flatten_rules = {
    .op = &op_flatten,
    .append_gradient = view_append_gradient,
    .link_channels = view_link_channels,
    .quant_rule = QUANT_KEEP_RANGE,
};

const op_rules squeeze_rules = {
    .op = &op_squeeze,
    .append_gradient = view_append_gradient,
    .link_channels = view_link_channels,
    .quant_rule = QUANT_KEEP_RANGE,
};

const op_rules unsqueeze_rules = {
    .op = &op_unsqueeze,
    .append_gradient = view_append_gradient,
    .link_channels = view_link_channels,
    .quant_rule = QUANT_KEEP_RANGE,
};

/* A target shape that spells out the channel count would no longer fit. */
static void reshape_link_channels(channel_links *links, const graph_node *node) {
    const tensor *target = &node->inputs[1]->tensor;
    if (shape_count(&target->shape) >= 2 && tensor_get_integer(target, 1) <= 0) {
        view_link_channels(links, node);
    } else {
        channels_pin_all(links, node);
    }
}

const op_rules reshape_rules = {
    .op = &op_reshape,
    .append_gradient = view_append_gradient,
    .link_channels = reshape_link_channels,
    .quant_rule = QUANT_KEEP_RANGE,
};

/* Reading a shape holds nothing back; each use of it decides for itself. */
static void shape_link_channels(channel_links *links, const graph_node *node) {
    channels_pin_axes(links, node, node->outputs[0], 0, RANK_LIMIT);
}

const op_rules shape_rules = {
    .op = &op_shape,
    .link_channels = shape_link_channels,
};

static void concat_link_channels(channel_links *links, const graph_node *node) {
    graph_value *output = node->outputs[0];
    int rank = output->tensor.shape.rank;
    int joined = op_axis(node, 0, rank);
    int64_t offset = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        for (int axis = 0; axis < rank; axis++) {
            channels_add_tie(links, (channel_tie){.part = {node->inputs[i], axis},
                                                  .whole = {output, axis},
                                                  .offset = axis == joined ? offset : 0,
                                                  .repeat = 1});
        }
        offset += node->inputs[i]->tensor.shape.dims[joined];
    }
}

const op_rules concat_rules = {
    .op = &op_concat,
    .link_channels = concat_link_channels,
};
