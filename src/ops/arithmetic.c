/* Add, Sub, Mul and Div, with broadcasting. */
#include "ops/op.h"
#include "ops/strides.h"

static pare_status arithmetic_infer(const graph_node *node, pare_error *error) {
    const tensor *a = &node->inputs[0]->tensor;
    const tensor *b = &node->inputs[1]->tensor;
    if (a->type != b->type) {
        return error_set(error, PARE_BAD_FILE, "it mixes %s and %s", type_name(a->type),
                         type_name(b->type));
    }
    if (a->type != PARE_INT64 && a->type != PARE_INT32) {
        TRY(op_require_floats(node, error));
    }
    shape dims;
    TRY(shape_broadcast(&a->shape, &b->shape, &dims, error));
    return op_set_output(node, a->type, dims);
}

static inline float combine_floats(char sign, float a, float b) {
    return sign == '+' ? a + b : sign == '-' ? a - b : sign == '*' ? a * b : a / b;
}

/* False on overflow or division by zero. */
static bool combine_integers(char sign, int64_t a, int64_t b, int64_t *result) {
    switch (sign) {
    case '+':
        return !__builtin_add_overflow(a, b, result);
    case '-':
        return !__builtin_sub_overflow(a, b, result);
    case '*':
        return !__builtin_mul_overflow(a, b, result);
    default:
        if (b == 0 || (b == -1 && a == INT64_MIN)) {
            return false;
        }
        *result = a / b;
        return true;
    }
}

static inline bool arithmetic_forward(const graph_node *node, char sign) {
    const tensor *a = &node->inputs[0]->tensor;
    const tensor *b = &node->inputs[1]->tensor;
    const tensor *output = op_output(node);
    const shape *dims = &output->shape;
    strides a_layout = strides_broadcast(&a->shape, dims->rank);
    strides b_layout = strides_broadcast(&b->shape, dims->rank);
    int64_t a_step = strides_row_step(&a_layout, dims);
    int64_t b_step = strides_row_step(&b_layout, dims);
    int64_t length = shape_row_length(dims);

    for (int64_t row = 0; row < shape_count(dims); row += length) {
        int64_t i = strides_offset(&a_layout, dims, row);
        int64_t j = strides_offset(&b_layout, dims, row);
        for (int64_t k = row; k < row + length; k++, i += a_step, j += b_step) {
            int64_t result;
            if (output->type == PARE_FLOAT32) {
                ((float *)output->data)[k] =
                    combine_floats(sign, ((float *)a->data)[i], ((float *)b->data)[j]);
            } else if (!combine_integers(sign, tensor_get_integer(a, i), tensor_get_integer(b, j),
                                         &result)) {
                return false;
            } else if (output->type == PARE_INT64) {
                ((int64_t *)output->data)[k] = result;
            } else {
                ((int32_t *)output->data)[k] = (int32_t)result;
            }
        }
    }
    return true;
}

static bool add_forward(const graph_node *node) {
    return arithmetic_forward(node, '+');
}

const op_def op_add = {
    .name = "Add",
    .input_count = {.min = 2, .max = 2},
    .infer = arithmetic_infer,
    .forward = add_forward,
};

static bool sub_forward(const graph_node *node) {
    return arithmetic_forward(node, '-');
}

const op_def op_sub = {
    .name = "Sub",
    .input_count = {.min = 2, .max = 2},
    .infer = arithmetic_infer,
    .forward = sub_forward,
};

static bool mul_forward(const graph_node *node) {
    return arithmetic_forward(node, '*');
}

const op_def op_mul = {
    .name = "Mul",
    .input_count = {.min = 2, .max = 2},
    .infer = arithmetic_infer,
    .forward = mul_forward,
};

static bool div_forward(const graph_node *node) {
    return arithmetic_forward(node, '/');
}

const op_def op_div = {
    .name = "Div",
    .input_count = {.min = 2, .max = 2},
    .infer = arithmetic_infer,
    .forward = div_forward,
};
