/* Joins the activations that a file spells out in several nodes. */
#include "graph/activations.h"

#include "fuse/curve.h"
#include "graph/edit.h"
#include "ops/op.h"

static const op_def *operator_of(activation_kind kind) {
    const activation_kind listed = kind == ACTIVATION_GELU_BY_TANH ? ACTIVATION_GELU : kind;
    size_t i = 0;
    while (op_table[i]->activation != listed) {
        i++;
    }
    return op_table[i];
}

void graph_join_activations(graph *network) {
    for (size_t i = network->node_count; i-- > 0;) {
        graph_node *node = network->nodes[i];
        curve part;
        activation rule;
        if (!curve_of_activation(node, &part, &rule) || part.node_count == 1) {
            continue;
        }
        node_become(node, operator_of(rule.kind), network->values[part.source->index]);
        node_set_float(network, node, "alpha", rule.alpha);
        node_set_float(network, node, "beta", rule.beta);
        if (rule.kind == ACTIVATION_GELU_BY_TANH) {
            node_set_text(network, node, "approximate", "tanh");
        }
    }
}
