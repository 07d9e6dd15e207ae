/* NonZero and Compress, whose outputs are as long as a condition is often true. */
#include "ops/op.h"

#include <string.h>

static int64_t count_nonzero(const tensor *condition, int64_t end) {
    int64_t count = 0;
    for (int64_t i = 0; i < end; i++) {
        count += tensor_get(condition, i) != 0;
    }
    return count;
}

/* The output is [axes, elements]: a column of coordinates for each element that is not zero. A
 * scalar counts as a list of one, as in ONNX Runtime. */
static pare_status non_zero_infer(const graph_node *node, pare_error *error) {
    (void)error;
    const shape *dims = &node->inputs[0]->tensor.shape;
    return op_set_output(node, PARE_INT64, SHAPE(MAX(dims->rank, 1), shape_count(dims)));
}

static bool non_zero_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const int64_t found = count_nonzero(input, shape_count(&input->shape));
    int64_t *coordinates = op_output(node)->data;
    for (int64_t i = 0, column = 0; column < found; i++) {
        if (tensor_get(input, i) == 0) {
            continue;
        }
        int64_t rest = i;
        for (int axis = input->shape.rank - 1; axis > 0; axis--) {
            coordinates[axis * found + column] = rest % input->shape.dims[axis];
            rest /= input->shape.dims[axis];
        }
        coordinates[column++] = rest;
    }
    op_output(node)->shape.dims[1] = found;
    return true;
}

const op_def op_non_zero = {
    .name = "NonZero",
    .input_count = {.min = 1, .max = 1},
    .has_varying_length = true,
    .infer = non_zero_infer,
    .forward = non_zero_forward,
    .needs_float32 = true,
    .picks = true,
};

/* Without an axis, Compress takes its input as one list. */
static shape compressed_shape(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    return node_attribute(node, "axis") == NULL ? SHAPE(shape_count(dims)) : *dims;
}

static pare_status compress_infer(const graph_node *node, pare_error *error) {
    const shape *condition = &node->inputs[1]->tensor.shape;
    shape dims = compressed_shape(node);
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), dims.rank, &axis, error));
    if (condition->rank != 1) {
        return error_set(error, PARE_BAD_FILE, "its condition must be a list");
    }
    dims.dims[axis] = MIN(dims.dims[axis], condition->dims[0]);
    return op_set_output(node, node->inputs[0]->tensor.type, dims);
}

static bool compress_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *condition = &node->inputs[1]->tensor;
    const shape dims = compressed_shape(node);
    const int axis = op_axis(node, 0, dims.rank);
    const int64_t end = MIN(dims.dims[axis], condition->shape.dims[0]);
    const size_t bytes = shape_product(&dims, axis + 1, dims.rank) * type_bytes(input->type);
    char *next = op_output(node)->data;
    for (int64_t outer = 0; outer < shape_product(&dims, 0, axis); outer++) {
        for (int64_t i = 0; i < end; i++) {
            if (tensor_get(condition, i) != 0) {
                memcpy(next, (char *)input->data + (outer * dims.dims[axis] + i) * bytes, bytes);
                next += bytes;
            }
        }
    }
    op_output(node)->shape.dims[axis] = count_nonzero(condition, end);
    return true;
}

const op_def op_compress = {
    .name = "Compress",
    .input_count = {.min = 2, .max = 2},
    .has_varying_length = true,
    .infer = compress_infer,
    .forward = compress_forward,
    .picks = true,
};
