/* The operator table, and what shape rules share. */
#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

#define OPERATOR_ADDRESS(symbol) &(symbol)
const op_def *const op_table[] = {EACH_OPERATOR(OPERATOR_ADDRESS)};
const size_t op_table_count = ARRAY_COUNT(op_table);

const op_def *op_find(const char *name) {
    for (size_t i = 0; i < op_table_count; i++) {
        /* An emitted library has zeros in place of the operators that it leaves out. */
        if (op_table[i]->name != NULL && strcmp(op_table[i]->name, name) == 0) {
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

pare_status op_require_input(const graph_node *node, size_t index, pare_type type, shape dims,
                             pare_error *error) {
    const tensor *input = op_input(node, index);
    if (input == NULL || (input->type == type && shape_equal(&input->shape, &dims))) {
        return PARE_OK;
    }
    return error_set(error, PARE_BAD_FILE, "'%s' must be %s of shape %s, not %s of shape %s",
                     node->inputs[index]->name, type_name(type), shape_text(&dims).text,
                     type_name(input->type), shape_text(&input->shape).text);
}

pare_status op_infer_like_input(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    return op_set_output(node, PARE_FLOAT32, node->inputs[0]->tensor.shape);
}

pare_status op_infer_any_like_input(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, node->inputs[0]->tensor.type, node->inputs[0]->tensor.shape);
}

pare_status op_require_channel_vectors(const graph_node *node, pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    for (size_t i = 1; i < node->input_count; i++) {
        if (input->rank < 2 ||
            !shape_equal(&node->inputs[i]->tensor.shape, &SHAPE(input->dims[1]))) {
            return error_set(error, PARE_BAD_FILE, "'%s' must have one number for each channel",
                             node->inputs[i]->name);
        }
    }
    return PARE_OK;
}

pare_status op_require_byte_product(const graph_node *node, int filter_axis, pare_error *error) {
    for (size_t i = 0; i < 2; i++) {
        const tensor *factor = &node->inputs[i]->tensor;
        const tensor *zero_point = op_input(node, i + 2);
        int64_t count = zero_point == NULL ? 1 : shape_count(&zero_point->shape);
        bool is_per_filter =
            i == 1 && factor->shape.rank >= 2 && count == factor->shape.dims[filter_axis];
        if ((factor->type != PARE_UINT8 && factor->type != PARE_INT8) ||
            (count != 1 && !is_per_filter)) {
            return error_set(error, PARE_UNSUPPORTED,
                             "'%s' must be bytes, with a zero point for all or for each filter",
                             node->inputs[i]->name);
        }
    }
    return PARE_OK;
}

int64_t op_zero_point(const graph_node *node, size_t input, int64_t filter) {
    const tensor *given = op_input(node, input);
    return given == NULL ? 0
                         : tensor_get_integer(given, shape_count(&given->shape) == 1 ? 0 : filter);
}

pare_status op_read_choice(const graph_node *node, const char *name, const char *const *choices,
                           int *index, pare_error *error) {
    const char *given = node_text(node, name, choices[0]);
    for (*index = 0; choices[*index] != NULL; ++*index) {
        if (strcmp(choices[*index], given) == 0) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED, "the %s '%s' is not supported", name, given);
}

pare_status op_read_type(const graph_node *node, const char *name, pare_type fallback,
                         pare_type *type, pare_error *error) {
    const int64_t number = node_int(node, name, fallback);
    if (number < 0 || number > PARE_BFLOAT16 || type_bytes((pare_type)number) == 0) {
        return error_set(error, PARE_UNSUPPORTED, "it converts to an unsupported type");
    }
    *type = (pare_type)number;
    return PARE_OK;
}

pare_status op_resolve_axis(int64_t axis, int rank, int *resolved, pare_error *error) {
    if (axis < -rank || axis >= rank) {
        return error_set(error, PARE_BAD_FILE, "there is no axis %" PRId64 " in %d dimensions",
                         axis, rank);
    }
    *resolved = (int)(axis < 0 ? axis + rank : axis);
    return PARE_OK;
}

pare_status op_append_axis(shape *dims, int64_t size, pare_error *error) {
    if (dims->rank >= RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "the limit is %d dimensions", RANK_LIMIT);
    }
    dims->dims[dims->rank++] = size;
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
    if ((list->type != PARE_INT64 && list->type != PARE_INT32) ||
        shape_count(&list->shape) > RANK_LIMIT) {
        return error_set(error, PARE_UNSUPPORTED, "its %s must be at most %d integers", role,
                         RANK_LIMIT);
    }
    return PARE_OK;
}

pare_status op_read_shape(const tensor *list, shape *dims, pare_error *error) {
    TRY(op_require_list(list, "shape", error));
    *dims = (shape){.rank = (int)shape_count(&list->shape)};
    for (int axis = 0; axis < dims->rank; axis++) {
        dims->dims[axis] = tensor_get_integer(list, axis);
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
