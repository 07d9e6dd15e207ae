/* Rules for losses. */
#include "graph/gradient.h"

static pare_status cross_entropy_append_gradient(gradient_builder *builder, const graph_node *node,
                                                 pare_error *error) {
    (void)error;
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], &op_cross_entropy_gradient,
                                             INPUTS(node->inputs[0], node->inputs[1], builder->dy));
    node_copy_attributes(builder->network, gradient, node);
    return PARE_OK;
}

const op_rules loss_rules[] = {
    {.op = &op_cross_entropy, .append_gradient = cross_entropy_append_gradient},
    {0},
};
