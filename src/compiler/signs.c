/* Raises int8 activations, their zero points and their bounds by 128, so that they are uint8. */
#include "compiler/lower.h"

#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/infer.h"
#include "ops/op.h"

#define SIGN_OFFSET 128

/* The same bytes as the other of int8 and uint8. The engine does this with a table. */
static graph_value *change_sign(graph *network, graph_value *bytes) {
    bool is_signed = bytes->tensor.type == PARE_INT8;
    graph_value *one = graph_add_constant(network, "one", PARE_FLOAT32, (shape){0}, &(float){1});
    graph_value *zero_points[] = {
        graph_add_constant(network, "middle", PARE_UINT8, (shape){0}, &(uint8_t){SIGN_OFFSET}),
        graph_add_constant(network, "zero", PARE_INT8, (shape){0}, NULL)};
    graph_value *floats = graph_apply(network, &op_dequantize_linear, bytes->name,
                                      INPUTS(bytes, one, zero_points[is_signed]));
    return graph_apply(network, &op_quantize_linear, bytes->name,
                       INPUTS(floats, one, zero_points[!is_signed]));
}

/* Whether an input is left out, or an int8 constant. */
static bool can_raise(const graph_node *node, size_t index) {
    const graph_value *input = node_input(node, index);
    return input == NULL || (value_is_constant(input) && input->tensor.type == PARE_INT8);
}

/* Replaces such an input with uint8 of this shape. One that is left out stands for zeros. */
static void raise_constant(graph *network, graph_node *node, size_t index, shape dims) {
    const tensor *given = op_input(node, index);
    graph_value *raised = graph_add_constant(network, node->name, PARE_UINT8, dims, NULL);
    for (int64_t i = 0; raised != NULL && i < shape_count(&dims); i++) {
        tensor_set_integer(&raised->tensor, i,
                           SIGN_OFFSET + (given == NULL ? 0 : tensor_get_byte(given, i)));
    }
    node_set_input(network, node, index, raised);
}

/* The zero points of a conversion, or the bounds of a Clip. */
static void raise_settings(graph *network, graph_node *node) {
    if (node->op != &op_clip) {
        raise_constant(network, node, 2, op_input(node, 1)->shape);
        return;
    }
    for (size_t i = 1; i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            raise_constant(network, node, i, (shape){0});
        }
    }
}

/* The node's outputs become uint8. Their old values are made from those, in case anything else
 * reads them. */
static void raise_outputs(graph *network, graph_node *node, graph_value **raised) {
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *old = node->outputs[i];
        graph_value *bytes = raised[old->index] = graph_add_value(network, old->name);
        if (bytes != NULL) {
            bytes->tensor.type = PARE_UINT8;
            bytes->producer = node;
            node->outputs[i] = bytes;
            node_replace_output(value_producer(change_sign(network, bytes)), old);
        }
    }
}

static void raise_node(graph *network, graph_node *node, graph_value **raised) {
    if (node->op == &op_quantize_linear) {
        if (op_output(node)->type == PARE_INT8 && can_raise(node, 2) &&
            op_input(node, 0)->data == NULL) {
            raise_settings(network, node);
            raise_outputs(network, node, raised);
        }
        return;
    }
    size_t count = node->op == &op_concat ? node->input_count : 1;
    bool dequantizes = node->op == &op_dequantize_linear && can_raise(node, 2);
    bool clips = node->op == &op_clip && can_raise(node, 1) && can_raise(node, 2);
    bool is_raised = dequantizes || clips || node->op == &op_concat ||
                     node->op->reads_only_shapes || node_only_moves(node);
    for (size_t i = 0; i < count && is_raised; i++) {
        is_raised = raised[node->inputs[i]->index] != NULL;
    }
    for (size_t i = 0; i < count && is_raised; i++) {
        node->inputs[i] = raised[node->inputs[i]->index];
    }
    if (is_raised && (dequantizes || clips)) {
        raise_settings(network, node);
    }
    if (is_raised && !dequantizes && !node->op->reads_only_shapes) {
        raise_outputs(network, node, raised);
    }
}

pare_status lower_signed_activations(graph *network, pare_error *error) {
    size_t node_count = network->node_count;
    graph_value **raised =
        arena_allocate(&network->memory, network->value_count, sizeof(graph_value *));
    for (size_t i = 0; i < network->input_count && raised != NULL; i++) {
        if (network->inputs[i]->tensor.type == PARE_INT8) {
            raised[network->inputs[i]->index] = change_sign(network, network->inputs[i]);
        }
    }
    for (size_t i = 0; i < node_count && raised != NULL; i++) {
        raise_node(network, network->nodes[i], raised);
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
