/* Counts parameters and multiply-accumulates. */
#include "graph/measure.h"

#include "graph/binarize.h"
#include "graph/rules.h"

int64_t tensor_count_zeros(const tensor *values) {
    int64_t count = shape_count(&values->shape);
    int64_t zeros = 0;
    for (int64_t i = 0; i < count; i++) {
        zeros += values->type == PARE_FLOAT32 ? ((const float *)values->data)[i] == 0
                                              : tensor_get(values, i) == 0;
    }
    return zeros;
}

graph_size node_measure(const graph_node *node) {
    graph_size size = {.macs = node->op->count_macs == NULL ? 0 : node->op->count_macs(node)};
    if (node->op == &op_dequantize_linear || node->op == &op_quantize_linear ||
        node->op == &op_binarize) {
        return size;
    }
    size_t learned_count = node->op == &op_batch_normalization ? 3 : node->input_count;
    for (size_t i = 0; i < learned_count; i++) {
        const graph_value *input = node->inputs[i];
        if (input == NULL || input->tensor.type != PARE_FLOAT32 || input->tensor.shape.rank == 0 ||
            input->consumers[0] != node) {
            continue;
        }
        bool is_quantized =
            input->producer != NULL &&
            (input->producer->op == &op_dequantize_linear || input->producer->op == &op_binarize);
        const graph_value *stored = is_quantized ? input->producer->inputs[0] : input;
        if (!value_is_constant(stored)) {
            continue;
        }
        size.parameters += shape_count(&stored->tensor.shape);
        if (i == 1 && rules_of(node)->filter_axis != NULL) {
            size.weights = shape_count(&stored->tensor.shape);
            size.zeros = tensor_count_zeros(&stored->tensor);
        }
    }
    return size;
}

graph_size graph_measure(const graph *network) {
    graph_size total = {0};
    for (size_t i = 0; i < network->node_count; i++) {
        graph_size size = node_measure(network->nodes[i]);
        total.parameters += size.parameters;
        total.macs += size.macs;
        total.weights += size.weights;
        total.zeros += size.zeros;
    }
    return total;
}

bool graph_is_quantized(const graph *network) {
    bool is_quantized = false;
    for (size_t i = 0; i < network->node_count; i++) {
        const op_def *op = network->nodes[i]->op;
        is_quantized |= op == &op_dequantize_linear || op == &op_dynamic_quantize_linear;
    }
    return is_quantized;
}
