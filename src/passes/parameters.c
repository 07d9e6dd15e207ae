/* Makes each parameter a constant that its own layer reads. */
#include "passes/parameters.h"

#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/infer.h"

#include <string.h>

/* The parameter keeps its name, unless it has other readers too. */
static pare_status fold_rearrangement(graph *network, graph_node *node, pare_error *error) {
    bool folds = (node->op->is_view || node->op == &op_transpose) && node->output_count == 1 &&
                 op_output(node)->type == PARE_FLOAT32 && !node->outputs[0]->is_output;
    for (size_t i = 0; i < node->input_count; i++) {
        folds &= node->inputs[i] == NULL || value_is_constant(node->inputs[i]);
    }
    if (!folds) {
        return PARE_OK;
    }
    TRY(node_evaluate(node, error));
    graph_value *source = node->inputs[0];
    graph_value *target = value_sole_consumer(source) == node ? source : node->outputs[0];
    graph_set_constant(network, target, PARE_FLOAT32, op_output(node)->shape,
                       op_output(node)->data);
    node->is_removed = true;
    if (target == source) {
        source->consumer_count = 0;
        graph_replace_uses(network, node->outputs[0], source);
    }
    return PARE_OK;
}

static bool is_merged(const graph_node *node, size_t index) {
    const graph_value *vector = node->inputs[index];
    if (!value_is_constant(vector) || vector->consumer_count < 2) {
        return false;
    }
    if (node->op == &op_batch_normalization) {
        return true;
    }
    const graph_node *first = vector->consumers[0];
    return index == 2 && layer_weights(node) != NULL && node_input(first, 1) != node->inputs[1];
}

/* The shared one loses a reader, so that its last keeps it, and its name. */
static void take_copy(graph *network, graph_node *node, size_t index) {
    graph_value *shared = node->inputs[index];
    node_own_constant(network, node, index);
    size_t place = 0;
    while (shared->consumers[place] != node) {
        place++;
    }
    memmove(&shared->consumers[place], &shared->consumers[place + 1],
            (--shared->consumer_count - place) * sizeof(graph_node *));
}

pare_status pass_expose_parameters(model *subject, pare_error *error) {
    graph *network = subject->graph;
    TRY(model_infer_typical(subject, error));
    for (size_t i = 0; i < network->node_count; i++) {
        TRY(fold_rearrangement(network, network->nodes[i], error));
    }
    TRY(graph_tidy(network, error));
    for (size_t i = 0; i < network->node_count; i++) {
        for (size_t k = 1; k < network->nodes[i]->input_count; k++) {
            if (is_merged(network->nodes[i], k)) {
                take_copy(network, network->nodes[i], k);
            }
        }
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}
