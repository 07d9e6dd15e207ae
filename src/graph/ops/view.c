/* Operators that change at most a shape: their rules, and the random mask that Dropout becomes in
 * training. */
#include "base/random.h"
#include "graph/gradient.h"
#include "graph/update_math.h"

static pare_status mask_infer(const graph_node *node, pare_error *error) {
    (void)error;
    const int64_t *sizes;
    shape dims = {.rank = (int)node_ints(node, "shape", &sizes)};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = sizes[axis];
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

static bool mask_forward(const graph_node *node) {
    const update_rates *rates = op_input(node, 0)->data;
    const float ratio = node_float(node, "ratio", 0);
    random_stream random =
        random_open((uint64_t)node_int(node, "seed", 0), node->name, (uint64_t)rates->step, 0);
    float *mask = op_output(node)->data;
    for (int64_t i = 0, count = shape_count(&op_output(node)->shape); i < count; i++) {
        mask[i] = random_uniform(&random, 0, 1) < ratio ? 0 : 1 / (1 - ratio);
    }
    return true;
}

const op_def op_dropout_mask = {
    .name = "DropoutMask",
    .input_count = {.min = 1, .max = 1},
    .infer = mask_infer,
    .forward = mask_forward,
};

static void view_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *x = node->inputs[0];
    bool keeps_shape = shape_equal(&x->tensor.shape, &op_output(node)->shape);
    gradient_add(builder, x,
                 keeps_shape ? builder->dy
                             : gradient_reshape(builder, x, builder->dy, x->tensor.shape));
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

#define VIEW_RULES                                                                                 \
    .quant_rule = QUANT_KEEP_RANGE, .scale_rule = SCALE_PASSES, .sign_rule = SIGN_KEPT,            \
    .move_rule = MOVE_PICKS

const op_rules view_rules[] = {
    {&op_identity, view_append_gradient, .link_channels = channels_pass_through, VIEW_RULES},
    {&op_flatten, view_append_gradient, .link_channels = view_link_channels, VIEW_RULES},
    {&op_squeeze, view_append_gradient, .link_channels = view_link_channels, VIEW_RULES},
    {&op_unsqueeze, view_append_gradient, .link_channels = view_link_channels, VIEW_RULES},
    {&op_reshape, view_append_gradient, .link_channels = view_link_channels, VIEW_RULES},
    {&op_dropout, view_append_gradient, .link_channels = channels_pass_through},
    {&op_shape, .link_channels = shape_link_channels},
    {0},
};
