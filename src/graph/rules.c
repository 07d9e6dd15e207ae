/* The table of operators' rules. */
#include "graph/rules.h"

extern const op_rules add_rules, average_pool_rules, batch_normalization_rules, clip_rules,
    concat_rules, conv_rules, cross_entropy_rules, div_rules, dropout_rules, flatten_rules,
    gemm_rules, global_average_pool_rules, hard_sigmoid_rules, hard_swish_rules, identity_rules,
    leaky_relu_rules, matmul_rules, max_pool_rules, mul_rules, reduce_mean_rules, relu_rules,
    reshape_rules, shape_rules, sigmoid_rules, squeeze_rules, sub_rules, unsqueeze_rules;

static const op_rules *const rules_table[] = {
    &add_rules,           &average_pool_rules, &batch_normalization_rules,
    &clip_rules,          &concat_rules,       &conv_rules,
    &cross_entropy_rules, &div_rules,          &dropout_rules,
    &flatten_rules,       &gemm_rules,         &global_average_pool_rules,
    &hard_sigmoid_rules,  &hard_swish_rules,   &identity_rules,
    &leaky_relu_rules,    &matmul_rules,       &max_pool_rules,
    &mul_rules,           &reduce_mean_rules,  &relu_rules,
    &reshape_rules,       &shape_rules,        &sigmoid_rules,
    &squeeze_rules,       &sub_rules,          &unsqueeze_rules,
};

const op_rules *rules_of(const graph_node *node) {
    static const op_rules none = {0};
    for (size_t i = 0; i < ARRAY_COUNT(rules_table); i++) {
        if (rules_table[i]->op == node->op) {
            return rules_table[i];
        }
    }
    return &none;
}

graph_value *layer_weights(const graph_node *node) {
    graph_value *weights = node_input(node, 1);
    bool is_layer = rules_of(node)->filter_axis != NULL && value_is_constant(weights) &&
                    weights->tensor.shape.rank >= 2;
    return is_layer ? weights : NULL;
}
