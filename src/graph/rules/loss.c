/* Rules for losses. */
#include "graph/gradient.h"

/* Only the first input has a gradient; the others are targets. */
static pare_status loss_append_gradient(gradient_builder *builder, const graph_node *node,
                                        pare_error *error) {
    (void)error;
    const op_def *op = node->op == &op_cross_entropy ? &op_cross_entropy_gradient
                       : node->op == &op_smooth_l1   ? &op_smooth_l1_gradient
                       : node->op == &op_yolo_loss   ? &op_yolo_loss_gradient
                                                     : &op_dense_cross_entropy_gradient;
    graph_node *gradient =
        gradient_add_node(builder, node->inputs[0], op, node->inputs, node->input_count);
    node_set_input(builder->network, gradient, node->input_count, builder->dy);
    node_copy_attributes(builder->network, gradient, node);
    return PARE_OK;
}

const op_rules loss_rules[] = {
    {.op = &op_cross_entropy, .append_gradient = loss_append_gradient},
    {.op = &op_dense_cross_entropy, .append_gradient = loss_append_gradient},
    {.op = &op_smooth_l1, .append_gradient = loss_append_gradient},
    {.op = &op_yolo_loss, .append_gradient = loss_append_gradient},
    {0},
};
