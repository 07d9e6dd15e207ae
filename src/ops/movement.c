/* Operators that join, split or rearrange elements of any type without changing them. */
#include "ops/movement.h"

#include "ops/op.h"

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
    const tensor *output = op_output(node);
    strides dense = strides_broadcast(&input->shape, input->shape.rank);
    strides layout = {{0}};
    for (int axis = 0; axis < input->shape.rank; axis++) {
        layout.steps[axis] = dense.steps[transpose_source_axis(node, axis)];
    }
    strides_gather(output, &output->shape, input, 0, &layout);
    return true;
}

const op_def op_transpose = {
    .name = "Transpose",
    .input_count = {.min = 1, .max = 1},
    .infer = transpose_infer,
    .forward = transpose_forward,
};

static pare_status split_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *sizes = op_input(node, 1);
    int64_t count = (int64_t)node->output_count;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", 0), input->shape.rank, &axis, error));
    if (sizes != NULL && (sizes->data == NULL || shape_count(&sizes->shape) != count)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "each output's size must be known before the model runs");
    }
    int64_t left = input->shape.dims[axis];
    for (int64_t i = 0; i < count; i++) {
        int64_t size = sizes != NULL ? tensor_get_integer(sizes, i)
                                     : MIN(divide_up(input->shape.dims[axis], count), left);
        if (size < 0 || size > left || (i + 1 == count && size != left)) {
            return error_set(error, PARE_BAD_FILE, "its sizes do not add up to the input's");
        }
        node->outputs[i]->tensor = (tensor){.type = input->type, .shape = input->shape};
        node->outputs[i]->tensor.shape.dims[axis] = size;
        left -= size;
    }
    return PARE_OK;
}

static bool split_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    int axis = op_axis(node, 0, input->shape.rank);
    const char *next = input->data;
    for (int64_t outer = 0; outer < shape_product(&input->shape, 0, axis); outer++) {
        for (size_t i = 0; i < node->output_count; i++) {
            const tensor *output = &node->outputs[i]->tensor;
            size_t bytes = bytes_from_axis(output, axis);
            memcpy((char *)output->data + outer * bytes, next, bytes);
            next += bytes;
        }
    }
    return true;
}

const op_def op_split = {
    .name = "Split",
    .input_count = {.min = 1, .max = 2},
    .output_limit = SIZE_MAX,
    .shape_inputs = 1U << 1,
    .infer = split_infer,
    .forward = split_forward,
};

static pare_status blocks_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const int64_t *dims = input->shape.dims;
    int64_t side = node_int(node, "blocksize", 0);
    bool to_space = node->op == &op_depth_to_space;
    if (input->shape.rank != 4 || side < 1 || side > INT16_MAX ||
        (to_space ? dims[1] % (side * side) : dims[2] % side + dims[3] % side) != 0) {
        return error_set(error, PARE_BAD_FILE, "its blocks do not fit the shape %s",
                         shape_text(&input->shape).text);
    }
    return op_set_output(
        node, input->type,
        to_space ? SHAPE(dims[0], dims[1] / (side * side), dims[2] * side, dims[3] * side)
                 : SHAPE(dims[0], dims[1] * side * side, dims[2] / side, dims[3] / side));
}

strides blocks_as_transposition(const graph_node *node, shape *axes) {
    const tensor *input = &node->inputs[0]->tensor;
    const int64_t *from = input->shape.dims;
    const int64_t *to = op_output(node)->shape.dims;
    int64_t side = node_int(node, "blocksize", 0);
    int64_t plane = from[2] * from[3];
    shape walk = SHAPE(to[0], side, side, from[1], to[2], to[3]);
    strides layout = {{from[1] * plane, from[3], 1, plane, side * from[3], side}};
    if (node->op == &op_depth_to_space) {
        bool has_channels_first = strcmp(node_text(node, "mode", "DCR"), "CRD") == 0;
        int64_t channel_step = has_channels_first ? side * side * plane : plane;
        int64_t block_step = has_channels_first ? plane : to[1] * plane;
        walk = SHAPE(to[0], to[1], from[2], side, from[3], side);
        layout =
            (strides){{from[1] * plane, channel_step, from[3], side * block_step, 1, block_step}};
    }
    *axes = walk;
    return layout;
}

static bool blocks_forward(const graph_node *node) {
    shape walk;
    const strides layout = blocks_as_transposition(node, &walk);
    strides_gather(op_output(node), &walk, op_input(node, 0), 0, &layout);
    return true;
}

const op_def op_depth_to_space = {
    .name = "DepthToSpace",
    .input_count = {.min = 1, .max = 1},
    .infer = blocks_infer,
    .forward = blocks_forward,
};

const op_def op_space_to_depth = {
    .name = "SpaceToDepth",
    .input_count = {.min = 1, .max = 1},
    .infer = blocks_infer,
    .forward = blocks_forward,
};
