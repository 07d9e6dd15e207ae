/* Trilu, EyeLike and OneHot, which fill a tensor by where each element stands. */
#include "ops/op.h"

#include <string.h>

/* The second input counts diagonals above the main one. */
static pare_status triangle_infer(const graph_node *node, pare_error *error) {
    const tensor *diagonal = op_input(node, 1);
    if (node->inputs[0]->tensor.shape.rank < 2 ||
        (diagonal != NULL && shape_count(&diagonal->shape) != 1)) {
        return error_set(error, PARE_BAD_FILE, "it takes matrices, and one diagonal");
    }
    return op_infer_any_like_input(node, error);
}

static bool triangle_forward(const graph_node *node) {
    const tensor *output = op_output(node);
    const int last = output->shape.rank - 1;
    const int64_t width = output->shape.dims[last];
    const int64_t given = op_input(node, 1) == NULL ? 0 : tensor_get_integer(op_input(node, 1), 0);
    const int64_t diagonal = CLAMP(given, INT32_MIN, INT32_MAX);
    const bool keeps_upper = node_int(node, "upper", 1) != 0;
    const size_t bytes = type_bytes(output->type);
    op_copy_input(node);
    for (int64_t row = 0; row < shape_product(&output->shape, 0, last); row++) {
        const int64_t edge = row % output->shape.dims[last - 1] + diagonal + !keeps_upper;
        const int64_t first = keeps_upper ? 0 : CLAMP(edge, 0, width);
        const int64_t end = keeps_upper ? CLAMP(edge, 0, width) : width;
        memset((char *)output->data + (row * width + first) * bytes, 0, (end - first) * bytes);
    }
    return true;
}

const op_def op_trilu = {
    .name = "Trilu",
    .input_count = {.min = 1, .max = 2},
    .infer = triangle_infer,
    .forward = triangle_forward,
};

static pare_status eye_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    pare_type type;
    TRY(op_read_type(node, "dtype", input->type, &type, error));
    if (input->shape.rank != 2) {
        return error_set(error, PARE_BAD_FILE, "it takes one matrix");
    }
    return op_set_output(node, type, input->shape);
}

static bool eye_forward(const graph_node *node) {
    const tensor *output = op_output(node);
    const int64_t width = output->shape.dims[1];
    const int64_t diagonal = node_int(node, "k", 0);
    memset(output->data, 0, tensor_bytes(output));
    for (int64_t row = 0; row < output->shape.dims[0]; row++) {
        if (diagonal >= -row && diagonal < width - row) {
            tensor_set(output, row * width + row + diagonal, 1);
        }
    }
    return true;
}

const op_def op_eye_like = {
    .name = "EyeLike",
    .input_count = {.min = 1, .max = 1},
    .infer = eye_infer,
    .forward = eye_forward,
    .reads_only_shapes = true,
};

/* The inputs are the indices, the length of the new axis, and the values for off and on. */
static pare_status one_hot_infer(const graph_node *node, pare_error *error) {
    const tensor *depth = &node->inputs[1]->tensor;
    const tensor *values = &node->inputs[2]->tensor;
    if (depth->data == NULL || shape_count(&depth->shape) != 1 ||
        shape_count(&values->shape) != 2) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it needs two values, and a depth that is known before the model runs");
    }
    shape dims = node->inputs[0]->tensor.shape;
    int axis;
    TRY(op_append_axis(&dims, 0, error));
    TRY(op_resolve_axis(node_int(node, "axis", -1), dims.rank, &axis, error));
    for (int i = dims.rank - 1; i > axis; i--) {
        dims.dims[i] = dims.dims[i - 1];
    }
    dims.dims[axis] = tensor_get_integer(depth, 0);
    return op_set_output(node, values->type, dims);
}

/* An index that is out of range turns nothing on. */
static bool one_hot_forward(const graph_node *node) {
    const tensor *indices = &node->inputs[0]->tensor;
    const tensor *values = &node->inputs[2]->tensor;
    const tensor *output = op_output(node);
    const int axis = op_axis(node, -1, output->shape.rank);
    const int64_t depth = output->shape.dims[axis];
    const int64_t step = shape_product(&output->shape, axis + 1, output->shape.rank);
    const int64_t count = shape_count(&output->shape);
    for (int64_t i = 0; i < count; i++) {
        tensor_copy_element(output, i, values, 0);
    }
    for (int64_t i = 0; i * depth < count; i++) {
        int64_t index = tensor_get_integer(indices, i);
        index += index < 0 ? depth : 0;
        if (index >= 0 && index < depth) {
            tensor_copy_element(output, (i / step * depth + index) * step + i % step, values, 1);
        }
    }
    return true;
}

const op_def op_one_hot = {
    .name = "OneHot",
    .input_count = {.min = 3, .max = 3},
    .shape_inputs = 1U << 1,
    .infer = one_hot_infer,
    .forward = one_hot_forward,
    .needs_float32 = true,
};
