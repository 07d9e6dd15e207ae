/* Reads the factors and offsets of batch norms, and of arithmetic with a constant. */
#include "graph/affine_node.h"

#include <math.h>

bool affine_node_read(graph_node *node, affine_node *out) {
    if (op_output(node)->type != PARE_FLOAT32) {
        return false;
    }
    if (node->op == &op_batch_normalization) {
        bool is_constant = node->output_count == 1;
        for (size_t i = 1; i < node->input_count; i++) {
            is_constant &= value_is_constant(node->inputs[i]);
        }
        *out = (affine_node){node, node->inputs[0], NULL, 1};
        return is_constant;
    }
    const bool commutes = node->op == &op_add || node->op == &op_mul;
    if (!commutes && node->op != &op_sub && node->op != &op_div) {
        return false;
    }
    const size_t side = commutes && value_is_constant(node->inputs[0]) ? 0 : 1;
    *out = (affine_node){node, node->inputs[1 - side], op_input(node, side), NO_AXIS};
    const shape *dims = &out->numbers->shape;
    const shape *full = &out->x->tensor.shape;
    for (int axis = 0; axis < dims->rank; axis++) {
        if (dims->dims[axis] > 1 && dims->dims[axis] == shape_count(dims)) {
            out->axis = axis + full->rank - dims->rank;
        }
    }
    return value_is_constant(node->inputs[side]) && shape_equal(full, &op_output(node)->shape) &&
           (out->axis != NO_AXIS || shape_count(dims) == 1);
}

channel_affine affine_at(const affine_node *affine, int64_t channel) {
    const op_def *op = affine->node->op;
    if (affine->numbers == NULL) {
        return batch_normalization_affine(affine->node, channel);
    }
    const double number = tensor_get(affine->numbers, affine->axis == NO_AXIS ? 0 : channel);
    if (op == &op_add || op == &op_sub) {
        return (channel_affine){1, op == &op_add ? number : -number};
    }
    return (channel_affine){op == &op_mul ? number : 1 / number, 0};
}

bool affine_follows_axis(const affine_node *affine, int axis) {
    bool fits = affine->axis == NO_AXIS || affine->axis == axis;
    for (int64_t i = 0; fits && i < affine->x->tensor.shape.dims[axis]; i++) {
        const channel_affine next = affine_at(affine, i);
        fits = isfinite((float)next.factor) && isfinite((float)next.offset);
    }
    return fits;
}
