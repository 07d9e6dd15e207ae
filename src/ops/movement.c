/* Concat, Gather and Transpose: they move elements of any type without changing them. */
#include "ops/op.h"
#include "ops/strides.h"

#include <string.h>

static size_t bytes_from_axis(const tensor *array, int axis) {
    return (size_t)shape_product(&array->shape, axis, array->shape.rank) * type_bytes(array->type);
}

static pare_status concat_infer(const graph_node *node, pare_error *error) {
    const tensor *first = &node->inputs[0]->tensor;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), first->shape.rank, &axis, error));
    shape dims = first->shape;
    for (size_t i = 1; i < node->input_count; i++) {
        const tensor *next = op_input(node, i);
        shape expected = dims;
        expected.dims[axis] = next == NULL ? 0 : next->shape.dims[axis];
        if (next == NULL || next->type != first->type || !shape_equal(&next->shape, &expected)) {
            return error_set(error, PARE_BAD_FILE, "input %zu does not match the first", i);
        }
        dims.dims[axis] += next->shape.dims[axis];
    }
    return op_set_output(node, first->type, dims);
}

static bool concat_forward(const graph_node *node) {
    const tensor *output = op_output(node);
    int axis = op_axis(node, 0, output->shape.rank);
    char *next = output->data;
    for (int64_t outer = 0; outer < shape_product(&output->shape, 0, axis); outer++) {
        for (size_t i = 0; i < node->input_count; i++) {
            const tensor *input = &node->inputs[i]->tensor;
            size_t bytes = bytes_from_axis(input, axis);
            memcpy(next, (char *)input->data + outer * bytes, bytes);
            next += bytes;
        }
    }
    return true;
}

const op_def op_concat = {
    .name = "Concat",
    .input_count = {.min = 1, .max = SIZE_MAX},
    .infer = concat_infer,
    .forward = concat_forward,
};

static pare_status gather_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *indices = &node->inputs[1]->tensor;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), input->shape.rank, &axis, error));
    if (indices->type != PARE_INT64 && indices->type != PARE_INT32) {
        return error_set(error, PARE_BAD_FILE, "its indices are %s", type_name(indices->type));
    }
    if (input->shape.rank - 1 + indices->shape.rank > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the limit is %d dimensions", RANK_LIMIT);
    }
    shape dims = input->shape;
    dims.rank = axis;
    for (int i = 0; i < indices->shape.rank; i++) {
        dims.dims[dims.rank++] = indices->shape.dims[i];
    }
    for (int i = axis + 1; i < input->shape.rank; i++) {
        dims.dims[dims.rank++] = input->shape.dims[i];
    }
    return op_set_output(node, input->type, dims);
}

static bool gather_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *indices = &node->inputs[1]->tensor;
    int axis = op_axis(node, 0, input->shape.rank);
    int64_t size = input->shape.dims[axis];
    size_t bytes = bytes_from_axis(input, axis + 1);
    char *next = op_output(node)->data;
    for (int64_t outer = 0; outer < shape_product(&input->shape, 0, axis); outer++) {
        for (int64_t i = 0; i < shape_count(&indices->shape); i++, next += bytes) {
            int64_t index = tensor_get_integer(indices, i);
            if (index < -size || index >= size) {
                return false;
            }
            index += index < 0 ? size : 0;
            memcpy(next, (char *)input->data + (outer * size + index) * bytes, bytes);
        }
    }
    return true;
}

const op_def op_gather = {
    .name = "Gather",
    .input_count = {.min = 2, .max = 2},
    .infer = gather_infer,
    .forward = gather_forward,
};

int transpose_source_axis(const graph_node *node, int axis) {
    const int64_t *order;
    int rank = node->inputs[0]->tensor.shape.rank;
    return node_ints(node, "perm", &order) == 0 ? rank - 1 - axis : (int)order[axis];
}

static pare_status transpose_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const int64_t *order;
    size_t count = node_ints(node, "perm", &order);
    unsigned seen = 0;
    for (size_t i = 0; i < count; i++) {
        seen |= order[i] >= 0 && order[i] < input->shape.rank ? 1U << order[i] : 0;
    }
    if (count != 0 && (count != (size_t)input->shape.rank || seen + 1 != 1U << count)) {
        return error_set(error, PARE_BAD_FILE, "'perm' must list each axis once");
    }
    shape dims = {.rank = input->shape.rank};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = input->shape.dims[transpose_source_axis(node, axis)];
    }
    return op_set_output(node, input->type, dims);
}

static bool transpose_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const shape *dims = &op_output(node)->shape;
    strides dense = strides_broadcast(&input->shape, dims->rank);
    strides layout = {{0}};
    for (int axis = 0; axis < dims->rank; axis++) {
        layout.steps[axis] = dense.steps[transpose_source_axis(node, axis)];
    }
    size_t bytes = type_bytes(input->type);
    int64_t length = shape_row_length(dims);
    int64_t step = strides_row_step(&layout, dims);
    char *next = op_output(node)->data;
    for (int64_t row = 0; row < shape_count(dims); row += length) {
        int64_t start = strides_offset(&layout, dims, row);
        for (int64_t i = 0; i < length; i++, next += bytes) {
            memcpy(next, (char *)input->data + (start + i * step) * bytes, bytes);
        }
    }
    return true;
}

const op_def op_transpose = {
    .name = "Transpose",
    .input_count = {.min = 1, .max = 1},
    .infer = transpose_infer,
    .forward = transpose_forward,
};
