/* Undoes what exporters fix or merge. */
#include "train/trainable.h"

#include "graph/edit.h"
#include "ops/op.h"
#include "passes/parameters.h"
#include "passes/size_change.h"
#include "tasks/task.h"

#include <string.h>

/* A Reshape that spells out the batch size comes to copy it from its input. */
static void free_batch_axis(graph *network) {
    graph_value *input = network->inputs[0];
    const int64_t batch_size = input->declared.dims[0];
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op != &op_reshape || op_input(node, 0)->data != NULL ||
            op_input(node, 0)->shape.rank == 0 || op_output(node)->shape.rank == 0) {
            continue;
        }
        const graph_value *target = node->inputs[1];
        if (op_input(node, 0)->shape.dims[0] == batch_size &&
            tensor_get_integer(&target->tensor, 0) == batch_size) {
            int64_t dims[RANK_LIMIT];
            memcpy(dims, target->tensor.data, tensor_bytes(&target->tensor));
            dims[0] = 0;
            node_set_input(
                network, node, 1,
                graph_add_constant(network, target->name, PARE_INT64, target->tensor.shape, dims));
            node_remove_attribute(node, "allowzero");
        }
    }
    input->declared.dims[0] = DIM_DYNAMIC;
    input->dim_names[0] = "batch";
}

pare_status model_make_trainable(model *subject, int size, pare_error *error) {
    graph *network = subject->graph;
    if (network->input_count != 1 || network->inputs[0]->declared.rank != 4) {
        return error_set(error, PARE_UNSUPPORTED, "the model does not take one batch of images");
    }
    TRY(pass_expose_parameters(subject, error));
    if (network->inputs[0]->declared.dims[0] != DIM_DYNAMIC) {
        free_batch_axis(network);
    }

    TRY(graph_tidy(network, error));
    pare_status status = model_infer(subject, 2, error);
    if (status != PARE_OK) {
        return error_prepend(error, status, "export the model with a dynamic batch axis");
    }
    if (size > 0) {
        const task_def *task;
        TRY(task_of(subject, &task, error));
        TRY(task_require_objective(task, "another size", error));
        size_change change;
        status = size_change_begin(&change, subject, error);
        if (status == PARE_OK) {
            status = task->objective->resize(subject, size, error);
        }
        status = size_change_end(&change, subject, status, error);
        if (status == PARE_OK) {
            status = model_infer(subject, 2, error);
        }
    }
    return status == PARE_OK
               ? PARE_OK
               : error_prepend(error, status, "the model cannot take --size %d", size);
}
