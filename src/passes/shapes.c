/* Folds and guards the arithmetic on shapes. What depends on a dynamic size is found by inferring
 * the graph at other sizes. */
#include "passes/shapes.h"

#include "graph/edit.h"
#include "ops/infer.h"
#include "ops/op.h"

#include <math.h>

/* A dynamic size becomes size * factor + offset: the batch by the first of each, the other axes by
 * the second and third in turns. Odd sizes show what depends on a remainder. */
static const struct {
    double factors[3];
    int offsets[3];
} probes[] = {
    {{2, 1, 1}, {0}},       {{7, 1, 1}, {0}},         {{1, 2, 3}, {0}},
    {{1, 5, 2}, {0}},       {{1, 2, 2}, {0}},         {{1, 0.15, 0.3}, {0}},
    {{1, 1, 1}, {0, 1, 2}}, {{1, 1, 1}, {0, -2, -1}}, {{1, 1, 1}, {0, 32, 64}},
};

typedef struct finding {
    tensor first; /* With a copy of the data, if that follows from shapes. */

    /* One bit for each element: it changed; or, in a Reshape's output, for each axis: its size was
     * not the input's. */
    uint64_t changed_elements;
    unsigned new_axes;
    bool changes_shape;
} finding;

static void bind_probe(const graph *network, const finding *findings, size_t row) {
    for (size_t i = 0; i < network->input_count; i++) {
        graph_value *input = network->inputs[i];
        shape dims = findings[input->index].first.shape;
        for (int axis = 0; axis < dims.rank && row < ARRAY_COUNT(probes); axis++) {
            const int kind = axis == 0 ? 0 : 1 + axis % 2;
            if (input->declared.dims[axis] == DIM_DYNAMIC) {
                const int64_t scaled = llround((double)dims.dims[axis] * probes[row].factors[kind]);
                dims.dims[axis] = MAX(scaled + probes[row].offsets[kind], 1);
            }
        }
        input->tensor.shape = dims;
    }
}

static void note_value(const graph_value *value, finding *own) {
    const tensor *now = &value->tensor;
    if (now->data == NULL || !shape_equal(&now->shape, &own->first.shape)) {
        own->first.data = NULL;
    }
    for (int64_t i = 0; own->first.data != NULL && i < shape_count(&now->shape); i++) {
        own->changed_elements |= (uint64_t)(tensor_get(now, i) != tensor_get(&own->first, i)) << i;
    }
    const tensor *input = op_input(value->producer, 0);
    for (int axis = 0; input != NULL && axis < now->shape.rank; axis++) {
        const bool is_new =
            axis >= input->shape.rank || input->shape.dims[axis] != now->shape.dims[axis];
        own->new_axes |= (unsigned)is_new << axis;
    }
    own->changes_shape |= input == NULL || !shape_equal(&input->shape, &now->shape);
}

static void note_values(const graph *network, finding *findings) {
    for (size_t i = 0; i < network->value_count; i++) {
        if (network->values[i]->kind == VALUE_COMPUTED) {
            note_value(network->values[i], &findings[i]);
        }
    }
}

static void fix_target(graph *network, graph_node *node, const finding *findings) {
    const finding *target = &findings[node->inputs[1]->index];
    shape dims;
    if (target->first.data == NULL || target->changed_elements == 0 ||
        op_read_shape(&target->first, &dims, NULL) != PARE_OK) {
        return;
    }
    int free_count = 0;
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.dims[axis] == 0 && node_int(node, "allowzero", 0) != 0) {
            return;
        }
        if ((target->changed_elements >> axis & 1) != 0) {
            dims.dims[axis] =
                (findings[node->outputs[0]->index].new_axes >> axis & 1) != 0 ? -1 : 0;
        }
        free_count += dims.dims[axis] == -1;
    }
    if (free_count <= 1) {
        node_remove_attribute(node, "allowzero");
        node->inputs[1] = graph_add_constant(network, node->inputs[1]->name, PARE_INT64,
                                             SHAPE(dims.rank), dims.dims);
    }
}

static void fold_node(graph *network, graph_node *node, const finding *findings) {
    if (node_is_in_tail(node)) {
        return; /* Its shapes are only examples. */
    }
    bool is_fixed = true;
    for (size_t i = 0; i < node->output_count; i++) {
        const finding *own = &findings[node->outputs[i]->index];
        is_fixed &=
            own->first.data != NULL && own->changed_elements == 0 && !node->outputs[i]->is_output;
    }
    for (size_t i = 0; i < node->output_count && is_fixed; i++) {
        const tensor *content = &findings[node->outputs[i]->index].first;
        graph_set_constant(network, node->outputs[i], content->type, content->shape, content->data);
        node->is_removed = true;
    }
    const bool only_reshapes =
        (node->op->is_view || node->op == &op_expand) && node->output_count == 1;
    if (!is_fixed && only_reshapes && !findings[node->outputs[0]->index].changes_shape) {
        graph_bypass_node(network, node, node->inputs[0]);
    } else if (!is_fixed && node->op == &op_reshape) {
        fix_target(network, node, findings);
    }
}

pare_status pass_fold_shapes(graph *network, pare_error *error) {
    arena scratch = {0};
    pare_status status = PARE_OK;
    finding *findings = arena_allocate(&scratch, network->value_count, sizeof *findings);
    for (size_t i = 0; i < network->value_count && findings != NULL; i++) {
        const graph_value *value = network->values[i];
        tensor *first = &findings[i].first;
        *first = value->tensor;
        first->data =
            value->kind == VALUE_COMPUTED && first->data != NULL && shape_count(&first->shape) <= 64
                ? arena_copy(&scratch, first->data, tensor_bytes(first), 1)
                : NULL;
    }
    if (findings == NULL || scratch.failed) {
        status = error_out_of_memory(error);
        goto done;
    }
    /* Sizes that the graph refuses say nothing. The last round is at the first sizes again. */
    for (size_t row = 0; row <= ARRAY_COUNT(probes); row++) {
        bind_probe(network, findings, row);
        status = graph_infer(network, error);
        if (status == PARE_OK) {
            note_values(network, findings);
        } else if (status == PARE_OUT_OF_MEMORY) {
            goto done;
        }
    }
    for (size_t i = 0; i < network->node_count; i++) {
        fold_node(network, network->nodes[i], findings);
    }
    status = graph_refresh(network, error);
done:
    arena_release(&scratch);
    return status;
}

static void free_target(graph *network, graph_node *node, int64_t batch_size) {
    const size_t index = node->op == &op_reshape ? 1 : 3;
    const graph_value *target = node_input(node, index);
    shape dims;
    if (!value_is_constant(target) || op_input(node, 0)->data != NULL ||
        op_read_shape(&target->tensor, &dims, NULL) != PARE_OK || dims.rank < 2 ||
        dims.dims[0] != batch_size || op_input(node, 0)->shape.dims[0] != batch_size) {
        return;
    }
    graph_value *batch = graph_apply(network, &op_shape, node->name, INPUTS(node->inputs[0]));
    node_set_int(network, value_producer(batch), "end", 1);
    graph_value *rest =
        graph_add_constant(network, target->name, PARE_INT64, SHAPE(dims.rank - 1), dims.dims + 1);
    node->inputs[index] = graph_apply(network, &op_concat, node->name, INPUTS(batch, rest));
    node_set_int(network, value_producer(node->inputs[index]), "axis", 0);
}

pare_status pass_free_batch(graph *network, pare_error *error) {
    const int64_t batch_size = graph_fixed_batch_size(network);
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < network->input_count && batch_size > 0; i++) {
        graph_value *input = network->inputs[i];
        if (input->declared.rank > 0 && input->declared.dims[0] == batch_size) {
            input->declared.dims[0] = DIM_DYNAMIC;
            input->dim_names[0] = "batch";
        }
    }
    for (size_t i = 0; i < node_count && batch_size > 0; i++) {
        if (network->nodes[i]->op == &op_reshape || network->nodes[i]->op == &op_resize) {
            free_target(network, network->nodes[i], batch_size);
        }
    }
    return graph_refresh(network, error);
}

void pass_guard_shapes(graph *network) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_shape || node->is_removed) {
            continue;
        }
        const char *name = arena_format(&network->memory, "%s.guard", node->name);
        graph_value *guarded = node->outputs[0];
        graph_value *sizes = graph_add_value(network, name);
        graph_value *zero = graph_add_constant(network, name, PARE_INT64, (shape){0}, NULL);
        node_replace_output(node, sizes);
        node_add_output(network, graph_add_node(network, &op_max, name, INPUTS(sizes, zero)),
                        guarded);
    }
}
