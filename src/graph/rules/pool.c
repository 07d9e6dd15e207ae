/* Rules for pooling and for means. */
#include "graph/gradient.h"

static pare_status pool_append_gradient(gradient_builder *builder, const graph_node *node,
                                        pare_error *error) {
    (void)error;
    graph_value *inputs[] = {node->inputs[0], builder->dy, node->outputs[0]};
    graph_node *gradient =
        node->op == &op_max_pool
            ? gradient_add_node(builder, inputs[0], &op_max_pool_gradient, inputs, 3)
            : gradient_add_node(builder, inputs[0], &op_average_pool_gradient, inputs, 2);
    node_copy_attributes(builder->network, gradient, node);
    return PARE_OK;
}

static pare_status mean_append_gradient(gradient_builder *builder, const graph_node *node,
                                        pare_error *error) {
    (void)error;
    graph_value *x = node->inputs[0];
    unsigned image_axes = (1U << x->tensor.shape.rank) - 4;
    node_set_int(builder->network,
                 gradient_add_node(builder, x, &op_mean_gradient, INPUTS(x, builder->dy)),
                 "axis_mask", node->op == &op_reduce_mean ? reduce_axes(node) : image_axes);
    return PARE_OK;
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

const op_rules pool_rules[] = {
    {.op = &op_max_pool,
     .append_gradient = pool_append_gradient,
     .link_channels = pool_link_channels,
     .quant_rule = QUANT_KEEP_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_average_pool,
     .append_gradient = pool_append_gradient,
     .link_channels = pool_link_channels,
     .quant_rule = QUANT_OWN_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_global_average_pool,
     .append_gradient = mean_append_gradient,
     .link_channels = pool_link_channels,
     .quant_rule = QUANT_OWN_RANGE,
     .scale_rule = SCALE_PASSES},
    {.op = &op_reduce_mean,
     .append_gradient = mean_append_gradient,
     .link_channels = reduce_link_channels},
    {.op = &op_global_max_pool, .link_channels = pool_link_channels},
    {.op = &op_reduce_max, .link_channels = reduce_link_channels},
    {.op = &op_reduce_sum, .link_channels = reduce_link_channels},
    {0},
};
