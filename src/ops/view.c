/* Operators that keep their input's bytes and change at most its shape. */
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

const op_def op_identity = {
    .name = "Identity",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_any_like_input,
    .forward = op_copy_input,
    .is_view = true,
};

static pare_status dropout_infer(const graph_node *node, pare_error *error) {
    const tensor *is_training = op_input(node, 2);
    if (is_training != NULL &&
        (is_training->data == NULL || shape_count(&is_training->shape) != 1 ||
         tensor_get(is_training, 0) != 0)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is in training mode; export the model for inference");
    }
    if (node->output_count == 2) {
        node->outputs[1]->tensor =
            (tensor){.type = PARE_BOOL, .shape = node->inputs[0]->tensor.shape};
    }
    return op_infer_any_like_input(node, error);
}

/* Outside training nothing is dropped, so the mask is all true. */
static bool dropout_forward(const graph_node *node) {
    if (node->output_count == 2) {
        memset(node->outputs[1]->tensor.data, 1, tensor_bytes(&node->outputs[1]->tensor));
    }
    return op_copy_input(node);
}

const op_def op_dropout = {
    .name = "Dropout",
    .input_count = {.min = 1, .max = 3},
    .output_limit = 2,
    .shape_inputs = 1U << 2,
    .infer = dropout_infer,
    .forward = dropout_forward,
    .is_view = true,
};

static pare_status flatten_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    int rank = input->shape.rank;
    int axis = rank;
    if (node_int(node, "axis", 1) != rank) {
        TRY(op_resolve_axis(node_int(node, "axis", 1), rank, &axis, error));
    }
    return op_set_output(
        node, input->type,
        SHAPE(shape_product(&input->shape, 0, axis), shape_product(&input->shape, axis, rank)));
}

const op_def op_flatten = {
    .name = "Flatten",
    .input_count = {.min = 1, .max = 1},
    .infer = flatten_infer,
    .forward = op_copy_input,
    .is_view = true,
};

static pare_status reshape_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *target = &node->inputs[1]->tensor;
    shape asked;
    TRY(op_read_shape(target, &asked, error));

    shape dims = asked;
    int free_axis = -1;
    for (int axis = 0; axis < dims.rank; axis++) {
        if (dims.dims[axis] == 0 && axis < input->shape.rank && !node_int(node, "allowzero", 0)) {
            dims.dims[axis] = input->shape.dims[axis];
        } else if (dims.dims[axis] == -1 && free_axis < 0) {
            free_axis = axis;
            dims.dims[axis] = 1;
        }
    }
    TRY(shape_check(&dims, error));
    if (free_axis >= 0 && shape_count(&dims) > 0) {
        dims.dims[free_axis] = shape_count(&input->shape) / shape_count(&dims);
    }
    if (shape_count(&dims) != shape_count(&input->shape)) {
        return error_set(error, PARE_BAD_FILE, "the shape %s cannot become %s",
                         shape_text(&input->shape).text, shape_text(&asked).text);
    }
    return op_set_output(node, input->type, dims);
}

const op_def op_reshape = {
    .name = "Reshape",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = reshape_infer,
    .forward = op_copy_input,
    .is_view = true,
};

static pare_status squeeze_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *axes = op_input(node, 1);
    unsigned mask = 0;
    if (axes != NULL) {
        TRY(op_axes_mask(axes, input->shape.rank, &mask, error));
    }
    shape dims = {0};
    for (int axis = 0; axis < input->shape.rank; axis++) {
        int64_t size = input->shape.dims[axis];
        bool is_dropped = mask == 0 ? size == 1 : (mask >> axis) & 1;
        if (!is_dropped) {
            dims.dims[dims.rank++] = size;
        } else if (size != 1) {
            return error_set(error, PARE_BAD_FILE, "axis %d has size %" PRId64 ", not 1", axis,
                             size);
        }
    }
    return op_set_output(node, input->type, dims);
}

const op_def op_squeeze = {
    .name = "Squeeze",
    .input_count = {.min = 1, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = squeeze_infer,
    .forward = op_copy_input,
    .is_view = true,
};

static pare_status unsqueeze_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *axes = &node->inputs[1]->tensor;
    if (shape_count(&axes->shape) > RANK_LIMIT - input->shape.rank) {
        return error_set(error, PARE_UNSUPPORTED, "the limit is %d dimensions", RANK_LIMIT);
    }
    shape dims = {.rank = input->shape.rank + (int)shape_count(&axes->shape)};
    unsigned mask;
    TRY(op_axes_mask(axes, dims.rank, &mask, error));
    for (int axis = 0, source = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = (mask >> axis) & 1 ? 1 : input->shape.dims[source++];
    }
    return op_set_output(node, input->type, dims);
}

const op_def op_unsqueeze = {
    .name = "Unsqueeze",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = unsqueeze_infer,
    .forward = op_copy_input,
    .is_view = true,
};
