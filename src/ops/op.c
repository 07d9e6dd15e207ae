/* The operator table, and what shape rules share. */
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

const op_def *const op_table[] = {
    &op_add,
    &op_average_pool,
    &op_batch_normalization,
    &op_cast,
    &op_clip,
    &op_concat,
    &op_constant,
    &op_conv,
    &op_dequantize_linear,
    &op_div,
    &op_dropout,
    &op_flatten,
    &op_gather,
    &op_gemm,
    &op_global_average_pool,
    &op_hard_sigmoid,
    &op_hard_swish,
    &op_identity,
    &op_leaky_relu,
    &op_matmul,
    &op_max_pool,
    &op_mul,
    &op_quantize_linear,
    &op_reduce_mean,
    &op_relu,
    &op_reshape,
    &op_shape,
    &op_sigmoid,
    &op_softmax,
    &op_squeeze,
    &op_sub,
    &op_transpose,
    &op_unsqueeze,
};

const size_t op_table_count = ARRAY_COUNT(op_table);

const op_def *op_find(const char *name) {
    for (size_t i = 0; i < op_table_count; i++) {
        if (strcmp(op_table[i]->name, name) == 0) {
            return op_table[i];
        }
    }
    return NULL;
}

pare_status op_set_output(const graph_node *node, pare_type type, shape dims) {
    *op_output(node) = (tensor){.type = type, .shape = dims};
    return PARE_OK;
}

pare_status op_require_floats(const graph_node *node, pare_error *error) {
    for (size_t i = 0; i < node->input_count; i++) {
        const graph_value *input = node->inputs[i];
        if (input != NULL && input->tensor.type != PARE_FLOAT32) {
            return error_set(error, PARE_UNSUPPORTED, "'%s' is %s, and only float32 is supported",
                             input->name, type_name(input->tensor.type));
        }
    }
    return PARE_OK;
}

pare_status op_infer_like_input(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    return op_set_output(node, PARE_FLOAT32, node->inputs[0]->tensor.shape);
}

pare_status op_resolve_axis(int64_t axis, int rank, int *resolved, pare_error *error) {
    if (axis < -rank || axis >= rank) {
        return error_set(error, PARE_BAD_FILE, "there is no axis %" PRId64 " in %d dimensions",
                         axis, rank);
    }
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return PARE_OK;
}

int op_axis(const graph_node *node, int64_t fallback, int rank) {
    int64_t axis = node_int(node, "axis", fallback);
    return (int)(axis < 0 ? axis + rank : axis);
}

pare_status op_require_list(const tensor *list, const char *role, pare_error *error) {
    if (list->data == NULL) {
        return error_set(error, PARE_UNSUPPORTED, "its %s must be known before the model runs",
                         role);
    }
    if (list->type != PARE_INT64 || shape_count(&list->shape) > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "its %s must be at most %d numbers of int64",
                         role, RANK_LIMIT);
    }
    return PARE_OK;
}

pare_status op_axes_mask(const tensor *axes, int rank, unsigned *mask, pare_error *error) {
    TRY(op_require_list(axes, "axes", error));
    *mask = 0;
    for (int64_t i = 0; i < shape_count(&axes->shape); i++) {
        int axis;
        TRY(op_resolve_axis(tensor_get_integer(axes, i), rank, &axis, error));
        if (*mask & (1U << axis)) {
            return error_set(error, PARE_BAD_FILE, "axis %d is listed twice", axis);
        }
        *mask |= 1U << axis;
    }
    return PARE_OK;
}

bool op_copy_input(const graph_node *node) {
    const tensor *output = op_output(node);
    memmove(output->data, node->inputs[0]->tensor.data, tensor_bytes(output));
    return true;
}
