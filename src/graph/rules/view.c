/* Rules for operators that change at most a shape. */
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

/* The axis of the output that starts where this one of the input does, and is a multiple of it, as
 * when an image is flattened; or 0. */
static int matching_axis(const shape *from, int axis, const shape *to) {
    for (int other = 1; other < to->rank && axis > 0 && from->dims[axis] > 1; other++) {
        if (shape_product(to, 0, other) == shape_product(from, 0, axis) &&
            to->dims[other] % from->dims[axis] == 0) {
            return other;
        }
    }
    return 0;
}

static void view_link_channels(channel_links *links, const graph_node *node) {
    graph_value *input = node->inputs[0];
    graph_value *output = node->outputs[0];
    const shape *from = &input->tensor.shape;
    const shape *to = &output->tensor.shape;
    bool is_matched[RANK_LIMIT] = {false};
    for (int axis = 0; axis < from->rank; axis++) {
        const int other = matching_axis(from, axis, to);
        if (other == 0) {
            channels_pin_axes(links, node, input, axis, axis + 1);
            continue;
        }
        is_matched[other] = true;
        channels_add_tie(links, (channel_tie){.part = {input, axis},
                                              .whole = {output, other},
                                              .repeat = to->dims[other] / from->dims[axis]});
        if (node->op == &op_reshape && tensor_get_integer(op_input(node, 1), other) > 0) {
            channels_count_whole(links, node, 1, other, (channel_axis){output, other});
        }
    }
    for (int axis = 0; axis < to->rank; axis++) {
        channels_pin_axes(links, node, is_matched[axis] ? NULL : output, axis, axis + 1);
    }
}

/* Reading a shape holds nothing back; each use of it decides for itself. */
static void shape_link_channels(channel_links *links, const graph_node *node) {
    channels_pin_axes(links, node, node->outputs[0], 0, RANK_LIMIT);
}

const op_rules view_rules[] = {
    {.op = &op_identity,
     .append_gradient = view_append_gradient,
     .link_channels = channels_pass_through,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_dropout,
     .append_gradient = view_append_gradient,
     .link_channels = channels_pass_through},
    {.op = &op_flatten,
     .append_gradient = view_append_gradient,
     .link_channels = view_link_channels,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_squeeze,
     .append_gradient = view_append_gradient,
     .link_channels = view_link_channels,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_unsqueeze,
     .append_gradient = view_append_gradient,
     .link_channels = view_link_channels,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_reshape,
     .append_gradient = view_append_gradient,
     .link_channels = view_link_channels,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_shape, .link_channels = shape_link_channels},
    {0},
};
