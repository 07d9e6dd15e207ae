/* The table of operators' rules. */
#include "graph/rules.h"

#include <float.h>
#include <math.h>

/* One list for each family of graph/ops/. Each ends with {0}. */
extern const op_rules activation_rules[], arithmetic_rules[], conv_rules[], loss_rules[],
    matrix_rules[], movement_rules[], normalization_rules[], pool_rules[], rounding_rules[],
    sampling_rules[], view_rules[];

extern const op_rules any_activation_rules;

static const op_rules *const families[] = {
    conv_rules, activation_rules, arithmetic_rules, normalization_rules, matrix_rules,   pool_rules,
    view_rules, movement_rules,   loss_rules,       rounding_rules,      sampling_rules,
};

const op_rules *rules_of(const graph_node *node) {
    static const op_rules none = {0};
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        for (const op_rules *rules = families[i]; rules->op != NULL; rules++) {
            if (rules->op == node->op && (rules->applies == NULL || rules->applies(node))) {
                return rules;
            }
        }
    }
    return node->op->activation == ACTIVATION_NONE ? &none : &any_activation_rules;
}

size_t node_moved_input_count(const graph_node *node) {
    const move_rule rule = rules_of(node)->move_rule;
    return rule == MOVE_JOINS ? node->input_count : rule != MOVE_NONE;
}

axis_route node_route_axis(const graph_node *node, size_t input, int axis) {
    if (axis != NO_AXIS && rules_of(node)->route_axis != NULL) {
        return rules_of(node)->route_axis(node, input, axis);
    }
    const shape *from = &op_input(node, input)->shape;
    const shape *to = &op_output(node)->shape;
    for (int other = 0; other < to->rank && axis != NO_AXIS; other++) {
        const bool is_in_place = node->op->is_view
                                     ? shape_product(from, 0, axis) == shape_product(to, 0, other)
                                     : other == axis && from->rank == to->rank;
        if (is_in_place && from->dims[axis] == to->dims[other]) {
            return (axis_route){.axis = other};
        }
    }
    return (axis_route){.axis = NO_AXIS};
}

bool layer_is_depthwise(const graph_node *node) {
    const int64_t groups = conv_groups(node);
    return groups > 1 && groups == node->inputs[0]->tensor.shape.dims[1];
}

graph_value *layer_weights(const graph_node *node) {
    graph_value *weights = node_input(node, 1);
    bool is_layer = rules_of(node)->filter_axis != NULL && value_is_constant(weights) &&
                    weights->tensor.shape.rank >= 2 && rules_of(node)->filter_axis(node) != NO_AXIS;
    return is_layer ? weights : NULL;
}

static bool is_all_finite(const tensor *array) {
    const float *values = array->data;
    const int64_t count = array->type == PARE_FLOAT32 ? shape_count(&array->shape) : 0;
    int is_finite = 1; /* With no early exit, the loop vectorizes. */
    for (int64_t i = 0; i < count; i++) {
        is_finite &= fabsf(values[i]) <= FLT_MAX;
    }
    return is_finite != 0;
}

pare_status graph_check_parameters(const graph *network, pare_error *error) {
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        for (size_t k = 0; k < node->input_count && rules_of(node)->parameter_inputs != 0; k++) {
            if (value_is_constant(node->inputs[k]) && !is_all_finite(op_input(node, k))) {
                return error_set(error, PARE_BAD_FILE,
                                 "'%s' of node '%s' holds NaN or infinity, so its outputs would "
                                 "too; take the model from before its training diverged",
                                 node->inputs[k]->name, node->name);
            }
        }
    }
    return PARE_OK;
}

filter_layout filter_layout_along(const shape *dims, int axis) {
    return (filter_layout){.count = dims->dims[axis],
                           .size = shape_count(dims) / MAX(dims->dims[axis], 1),
                           .run = shape_product(dims, axis + 1, dims->rank)};
}

filter_layout layer_filter_layout(const graph_node *node) {
    return filter_layout_along(&node->inputs[1]->tensor.shape, rules_of(node)->filter_axis(node));
}
