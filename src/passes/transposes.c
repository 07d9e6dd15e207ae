/* Removes the transpositions of models exported with channels last. Each transposition to NHWC
 * sinks through the nodes that can work in either layout, until it meets the one that undoes it.
 * Those that are left cost the engine nothing, but they would keep it from fusing. */
#include "passes/transposes.h"

#include "graph/edit.h"
#include "ops/infer.h"
#include "ops/op.h"

static const int64_t to_channels_last[] = {0, 2, 3, 1};
static const int64_t to_channels_first[] = {0, 3, 1, 2};

static bool transposes_by(const graph_node *node, const int64_t order[4]) {
    bool fits = node != NULL && node->op == &op_transpose && op_output(node)->shape.rank == 4;
    for (int axis = 0; fits && axis < 4; axis++) {
        fits = transpose_source_axis(node, axis) == order[axis];
    }
    return fits;
}

/* Its other inputs are settings, some of which name axes. */
static bool reads_one_image(const graph_node *node) {
    return node->op->is_reduction || node->op == &op_pad;
}

static bool can_sink_through(const graph_node *node) {
    if (reads_one_image(node)) {
        return transposes_by(node->inputs[0]->producer, to_channels_last) &&
               value_is_constant(node_input(node, 1)) && node_input(node, 3) == NULL &&
               (op_output(node)->shape.rank == 4 || reduce_axes(node) == (1U << 1 | 1U << 2));
    }
    bool converts = node->op == &op_quantize_linear || node->op == &op_dequantize_linear;
    bool fits =
        (op_is_elementwise(node->op) || node->op == &op_concat) && op_output(node)->shape.rank == 4;
    bool has_image = false;
    for (size_t i = 0; fits && i < node->input_count; i++) {
        const graph_value *input = node->inputs[i];
        if (value_is_constant(input)) {
            fits = !converts || shape_count(&input->tensor.shape) == 1;
        } else if (input != NULL) {
            fits = has_image = transposes_by(input->producer, to_channels_last);
        }
    }
    return fits && has_image;
}

static graph_value *apply_transpose(graph *network, const char *name, graph_value *input,
                                    const int64_t order[4]) {
    graph_value *output = graph_apply(network, &op_transpose, name, INPUTS(input));
    node_set_ints(network, value_producer(output), "perm", order, 4);
    return output;
}

static pare_status transpose_constant(graph *network, graph_value **constant, pare_error *error) {
    const tensor *given = &(*constant)->tensor;
    shape dims = SHAPE(1, 1, 1, 1);
    for (int axis = 0; axis < given->shape.rank; axis++) {
        dims.dims[4 - given->shape.rank + axis] = given->shape.dims[axis];
    }
    const char *name = (*constant)->name;
    *constant = apply_transpose(network, name,
                                graph_add_constant(network, name, given->type, dims, given->data),
                                to_channels_first);
    TRY(graph_check(network, error));
    return node_infer((*constant)->producer, error);
}

static void move_axes(graph *network, graph_node *node) {
    shape list = {0};
    for (int i = 0; i < 8 && node->op == &op_pad; i++) {
        list.dims[list.rank++] =
            tensor_get_integer(op_input(node, 1), i / 4 * 4 + to_channels_first[i % 4]);
    }
    for (int axis = 0; axis < 4 && node->op->is_reduction; axis++) {
        if ((reduce_axes(node) >> to_channels_first[axis] & 1) != 0) {
            list.dims[list.rank++] = axis;
        }
    }
    if (reads_one_image(node)) {
        node->inputs[1] = graph_add_constant(network, node->inputs[1]->name, PARE_INT64,
                                             SHAPE(list.rank), list.dims);
    } else if (node->op == &op_concat) {
        node_set_int(network, node, "axis", to_channels_last[op_axis(node, 0, 4)]);
    }
}

static pare_status sink_through(graph *network, graph_node *node, pare_error *error) {
    move_axes(network, node);
    for (size_t i = 0; i < (reads_one_image(node) ? 1 : node->input_count); i++) {
        graph_value *input = node->inputs[i];
        if (input != NULL && !value_is_constant(input)) {
            node->inputs[i] = input->producer->inputs[0];
            value_add_consumer(network, node->inputs[i], node);
        } else if (input != NULL && shape_count(&input->tensor.shape) > 1) {
            TRY(transpose_constant(network, &node->inputs[i], error));
        }
    }
    graph_value *old = node->outputs[0];
    if (old->tensor.shape.rank == 4) {
        graph_value *moved = graph_add_value(network, old->name);
        node_replace_output(node, moved);
        node_replace_output(
            value_producer(apply_transpose(network, node->name, moved, to_channels_last)), old);
    }
    TRY(graph_check(network, error));
    return node_infer(node, error);
}

pare_status pass_remove_transposes(graph *network, pare_error *error) {
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (can_sink_through(node)) {
            TRY(sink_through(network, node, error));
        } else if (transposes_by(node, to_channels_first) && !node->outputs[0]->is_output &&
                   transposes_by(node->inputs[0]->producer, to_channels_last)) {
            graph_bypass_node(network, node, node->inputs[0]->producer->inputs[0]);
        }
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
