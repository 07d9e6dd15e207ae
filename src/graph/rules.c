/* The table of operators' rules. */
#include "graph/rules.h"

#include <float.h>
#include <math.h>

#include "graph/edit.h"
#include "ops/resize.h"

/* One list for each file of rules/. Each ends with {0}. */
extern const op_rules activation_rules[], arithmetic_rules[], conv_rules[], loss_rules[],
    matrix_rules[], movement_rules[], normalization_rules[], pool_rules[], view_rules[];

extern const op_rules any_activation_rules;

static const op_rules *const families[] = {
    conv_rules, activation_rules, arithmetic_rules, normalization_rules, matrix_rules,
    pool_rules, view_rules,       movement_rules,   loss_rules,
};

const op_rules *rules_of(const graph_node *node) {
    static const op_rules none = {0};
    for (size_t i = 0; i < ARRAY_COUNT(families); i++) {
        for (const op_rules *rules = families[i]; rules->op != NULL; rules++) {
            if (rules->op == node->op) {
                return rules;
            }
        }
    }
    return node->op->activation == ACTIVATION_NONE ? &none : &any_activation_rules;
}

bool layer_is_depthwise(const graph_node *node) {
    const int64_t groups = node_int(node, "group", 1);
    return groups > 1 && groups == node->inputs[0]->tensor.shape.dims[1];
}

float *layer_own_bias(graph *network, graph_node *layer) {
    if (node_input(layer, 2) == NULL) {
        const char *name = arena_format(&network->memory, "%s.bias", layer->name);
        graph_value *bias = graph_add_constant(network, name, PARE_FLOAT32,
                                               SHAPE(op_output(layer)->shape.dims[1]), NULL);
        if (bias == NULL) {
            return NULL;
        }
        node_set_input(network, layer, 2, bias);
        value_add_consumer(network, bias, layer);
        return bias->tensor.data;
    }
    graph_value *bias = node_own_constant(network, layer, 2);
    return bias == NULL ? NULL : bias->tensor.data;
}

graph_value *layer_weights(const graph_node *node) {
    graph_value *weights = node_input(node, 1);
    bool is_layer = rules_of(node)->filter_axis != NULL && value_is_constant(weights) &&
                    weights->tensor.shape.rank >= 2 && rules_of(node)->filter_axis(node) >= 0;
    return is_layer ? weights : NULL;
}

bool node_only_moves(const graph_node *node) {
    static const op_def *const movers[] = {&op_depth_to_space, &op_expand, &op_gather,
                                           &op_max_pool,       &op_slice,  &op_space_to_depth,
                                           &op_split,          &op_tile,   &op_transpose};
    bool is_listed = node->op->is_view && node->op != &op_dropout;
    for (size_t i = 0; i < ARRAY_COUNT(movers); i++) {
        is_listed |= node->op == movers[i];
    }
    return is_listed || (node->op == &op_resize && !resize_mapping_of(node).is_linear);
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
