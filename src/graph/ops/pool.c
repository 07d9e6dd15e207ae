/* Pooling and reductions: their gradient operators and rules. */
#include "graph/gradient.h"
#include "ops/strides.h"

window pool_gradient_window(const graph_node *node) {
    window frame = {0};
    window_read(node, &node->inputs[0]->tensor.shape, NULL, &frame, NULL);
    return frame;
}

/* Of equal maxima the first wins, as in PyTorch. */
static void send_to_maximum(const window *frame, int y, int x, const float *input, float dy,
                            float *dx) {
    int64_t winner = -1;
    for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
        int64_t pixel = window_pixel(frame, y, x, tap / frame->x.kernel, tap % frame->x.kernel);
        if (pixel >= 0 && (winner < 0 || input[pixel] > input[winner])) {
            winner = pixel;
        }
    }
    if (winner >= 0) {
        dx[winner] += dy;
    }
}

static void send_to_all(const window *frame, int y, int x, float share, float *dx) {
    for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
        int64_t pixel = window_pixel(frame, y, x, tap / frame->x.kernel, tap % frame->x.kernel);
        if (pixel >= 0) {
            dx[pixel] += share;
        }
    }
}

static bool pool_gradient_forward(const graph_node *node) {
    const window frame = pool_gradient_window(node);
    const shape *dims = &op_output(node)->shape;
    const bool counts_padding = node_int(node, "count_include_pad", 0) != 0;
    const float *dy = op_floats(node, 1);
    op_clear_output(node);
    for (int64_t start = 0; start < shape_count(dims); start += shape_product(dims, 2, 4)) {
        float *dx = (float *)op_output(node)->data + start;
        for (int y = 0; y < frame.y.output; y++) {
            for (int x = 0; x < frame.x.output; x++, dy++) {
                if (node->op == &op_max_pool_gradient) {
                    send_to_maximum(&frame, y, x, op_floats(node, 0) + start, *dy, dx);
                } else {
                    float divisor = (float)window_divisor(&frame, y, x, counts_padding);
                    send_to_all(&frame, y, x, *dy / divisor, dx);
                }
            }
        }
    }
    return true;
}

const op_def op_max_pool_gradient = LIKE_FIRST_INPUT("MaxPoolGradient", 3, pool_gradient_forward);
const op_def op_average_pool_gradient =
    LIKE_FIRST_INPUT("AveragePoolGradient", 2, pool_gradient_forward);

static bool mean_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    shape kept = *dims;
    for (int axis = 0; axis < kept.rank; axis++) {
        kept.dims[axis] = (node_int(node, "axis_mask", 0) >> axis) & 1 ? 1 : kept.dims[axis];
    }
    const strides layout = strides_broadcast(&kept, kept.rank);
    const float share = (float)shape_count(&kept) / (float)shape_count(dims);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(dims); i++) {
        dx[i] = op_floats(node, 1)[strides_offset(&layout, dims, i)] * share;
    }
    return true;
}

const op_def op_mean_gradient = LIKE_FIRST_INPUT("MeanGradient", 2, mean_gradient_forward);

static void pool_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *inputs[] = {node->inputs[0], builder->dy, node->outputs[0]};
    const op_def *op = rules_of(node)->gradient_op;
    graph_node *gradient = gradient_add_node(builder, inputs[0], op, inputs, op->input_count.max);
    node_copy_attributes(builder->network, gradient, node);
}

static void mean_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *x = node->inputs[0];
    unsigned image_axes = (1U << x->tensor.shape.rank) - 4;
    node_set_int(builder->network,
                 gradient_add_node(builder, x, &op_mean_gradient, INPUTS(x, builder->dy)),
                 "axis_mask", node->op == &op_reduce_mean ? reduce_axes(node) : image_axes);
}

static void pool_link_channels(channel_links *links, const graph_node *node) {
    channels_keep_image_axes(links, node);
    channels_tie(links, node->inputs[0], 1, node->outputs[0], 1);
}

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

#define POOL_RULES                                                                                 \
    .link_channels = pool_link_channels, .scale_rule = SCALE_PASSES, .sign_rule = SIGN_KEPT

const op_rules pool_rules[] = {
    {&op_max_pool, pool_append_gradient, .gradient_op = &op_max_pool_gradient, POOL_RULES,
     .quant_rule = QUANT_KEEP_RANGE, .move_rule = MOVE_PICKS},
    {&op_average_pool, pool_append_gradient, .gradient_op = &op_average_pool_gradient, POOL_RULES,
     .quant_rule = QUANT_OWN_RANGE},
    {&op_global_average_pool, mean_append_gradient, POOL_RULES, .quant_rule = QUANT_OWN_RANGE},
    {&op_global_max_pool, .link_channels = pool_link_channels},
    {&op_reduce_mean, mean_append_gradient, .link_channels = reduce_link_channels},
    {&op_reduce_max, .link_channels = reduce_link_channels},
    {&op_reduce_min, .link_channels = reduce_link_channels},
    {&op_reduce_prod, .link_channels = reduce_link_channels},
    {&op_reduce_sum, .link_channels = reduce_link_channels},
    {0},
};
