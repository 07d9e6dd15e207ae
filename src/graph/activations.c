/* Reads activations off nodes, and writes them as nodes. */
#include "graph/activations.h"

#include "graph/gradient_ops.h"
#include "ops/levels.h"
#include "runtime/curve.h"

static const struct {
    const op_def *op;
    activation defaults;
} operators[] = {
    {&op_leaky_relu, {ACTIVATION_LEAKY_RELU, 0.01F, 0}},
    {&op_sigmoid, {.kind = ACTIVATION_SIGMOID}},
    {&op_tanh, {.kind = ACTIVATION_TANH}},
    {&op_swish, {ACTIVATION_SWISH, 1, 0}},
    {&op_hard_sigmoid, {ACTIVATION_HARD_SIGMOID, 0.2F, 0.5F}},
    {&op_hard_swish, {.kind = ACTIVATION_HARD_SWISH}},
    {&op_gelu, {.kind = ACTIVATION_GELU}},
    {&op_gelu, {.kind = ACTIVATION_GELU_BY_TANH}},
};

activation activation_of(const graph_node *node) {
    if (node->op == &op_levels) {
        const level_scale scale = level_scale_of(node);
        return (activation){ACTIVATION_LEVELS, scale.top, (float)scale.steps};
    }
    activation rule = {.kind = ACTIVATION_NONE};
    for (size_t i = 0; i < ARRAY_COUNT(operators) && rule.kind == ACTIVATION_NONE; i++) {
        rule = operators[i].op == node->op ? operators[i].defaults : rule;
    }
    if (node->op == &op_activation_gradient) {
        rule.kind = (activation_kind)node_int(node, "kind", ACTIVATION_NONE);
    } else if (node->op == &op_gelu && strcmp(node_text(node, "approximate", ""), "tanh") == 0) {
        rule.kind = ACTIVATION_GELU_BY_TANH;
    }
    return (activation){rule.kind, node_float(node, "alpha", rule.alpha),
                        node_float(node, "beta", rule.beta)};
}

void graph_join_activations(graph *network) {
    for (size_t i = network->node_count; i-- > 0;) {
        graph_node *node = network->nodes[i];
        curve part;
        activation rule;
        if (!curve_of_activation(node, &part, &rule) || part.node_count == 1) {
            continue;
        }
        for (size_t k = 0; k < ARRAY_COUNT(operators); k++) {
            node->op = operators[k].defaults.kind == rule.kind ? operators[k].op : node->op;
        }
        node->inputs[0] = network->values[part.source->index];
        node->input_count = 1;
        node->attribute_count = 0;
        node_set_float(network, node, "alpha", rule.alpha);
        node_set_float(network, node, "beta", rule.beta);
        if (rule.kind == ACTIVATION_GELU_BY_TANH) {
            node_set_text(network, node, "approximate", "tanh");
        }
    }
}
