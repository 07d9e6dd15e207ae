/* Element-wise operators on several tensors, with broadcasting. */
#include "ops/op.h"
#include "ops/strides.h"

#include <math.h>

typedef enum arithmetic_kind {
    ADD,
    SUBTRACT,
    MULTIPLY,
    DIVIDE,
    MODULO,    /* With the sign of the divisor. */
    REMAINDER, /* With the sign of the dividend. */
    POWER,
    MAXIMUM,
    MINIMUM,
    SLOPE,
    BITS_AND, /* These five take only integers and truth values. */
    BITS_OR,
    BITS_XOR,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    EQUAL, /* From here on, they give truth values. */
    GREATER,
    GREATER_OR_EQUAL,
    LESS,
    LESS_OR_EQUAL,
} arithmetic_kind;

static arithmetic_kind operation_of(const graph_node *node) {
    static const struct {
        const op_def *op;
        arithmetic_kind kind;
    } table[] = {{&op_add, ADD},
                 {&op_sum, ADD},
                 {&op_sub, SUBTRACT},
                 {&op_mul, MULTIPLY},
                 {&op_div, DIVIDE},
                 {&op_pow, POWER},
                 {&op_max, MAXIMUM},
                 {&op_min, MINIMUM},
                 {&op_prelu, SLOPE},
                 {&op_equal, EQUAL},
                 {&op_greater, GREATER},
                 {&op_less, LESS},
                 {&op_greater_or_equal, GREATER_OR_EQUAL},
                 {&op_less_or_equal, LESS_OR_EQUAL},
                 {&op_and, BITS_AND},
                 {&op_or, BITS_OR},
                 {&op_xor, BITS_XOR},
                 {&op_bitwise_and, BITS_AND},
                 {&op_bitwise_or, BITS_OR},
                 {&op_bitwise_xor, BITS_XOR}};
    if (node->op == &op_bit_shift) {
        return node_text(node, "direction", "LEFT")[0] == 'L' ? SHIFT_LEFT : SHIFT_RIGHT;
    }
    if (node->op == &op_mod) {
        return node_int(node, "fmod", 0) != 0 ? REMAINDER : MODULO;
    }
    size_t row = 0;
    while (table[row].op != node->op) {
        row++;
    }
    return table[row].kind;
}

/* The inputs from first_typed on must have one type. */
static pare_status infer_joint_shape(const graph_node *node, size_t first_typed, shape *dims,
                                     pare_error *error) {
    *dims = (shape){0};
    for (size_t i = 0; i < node->input_count; i++) {
        const tensor *input = op_input(node, i);
        if (input == NULL) {
            return error_set(error, PARE_BAD_FILE, "input %zu is missing", i);
        }
        if (i > first_typed && input->type != node->inputs[first_typed]->tensor.type) {
            return error_set(error, PARE_BAD_FILE, "it mixes %s and %s",
                             type_name(node->inputs[first_typed]->tensor.type),
                             type_name(input->type));
        }
        TRY(shape_broadcast(dims, &input->shape, dims, error));
    }
    return PARE_OK;
}

static pare_status arithmetic_infer(const graph_node *node, pare_error *error) {
    shape dims;
    TRY(infer_joint_shape(node, node->op == &op_pow ? 1 : 0, &dims, error));
    const arithmetic_kind kind = operation_of(node);
    const pare_type type = node->inputs[0]->tensor.type;
    int direction;
    TRY(op_read_choice(node, "direction", NAMES("LEFT", "RIGHT"), &direction, error));
    if (kind >= BITS_AND && kind <= SHIFT_RIGHT && type_is_float(type)) {
        return error_set(error, PARE_BAD_FILE, "it does not take %s", type_name(type));
    }
    return op_set_output(node, kind >= EQUAL ? PARE_BOOL : type, dims);
}

/* For float32, the double result rounds to just what float arithmetic gives. */
static inline double combine_reals(arithmetic_kind kind, double a, double b) {
    switch (kind) {
    case ADD:
        return a + b;
    case SUBTRACT:
        return a - b;
    case MULTIPLY:
        return a * b;
    case DIVIDE:
        return a / b;
    case MODULO:
        return a - b * floor(a / b);
    case REMAINDER:
        return fmod(a, b);
    case POWER:
        return b == 2 ? a * a : pow(a, b);
    case MAXIMUM:
        return a > b || isnan(a) ? a : b;
    case MINIMUM:
        return a < b || isnan(a) ? a : b;
    case SLOPE:
        return a < 0 ? a * b : a;
    case EQUAL:
        return a == b;
    case GREATER:
        return a > b;
    case GREATER_OR_EQUAL:
        return a >= b;
    case LESS_OR_EQUAL:
        return a <= b;
    default:
        return a < b;
    }
}

/* Wraps around on overflow. b must not be 0 in a division. */
static inline int64_t combine_integers(arithmetic_kind kind, int64_t a, int64_t b) {
    switch (kind) {
    case ADD:
        return (int64_t)((uint64_t)a + (uint64_t)b);
    case SUBTRACT:
        return (int64_t)((uint64_t)a - (uint64_t)b);
    case MULTIPLY:
        return (int64_t)((uint64_t)a * (uint64_t)b);
    case DIVIDE:
        return b == -1 ? (int64_t)(0 - (uint64_t)a) : a / b;
    case MODULO:
    case REMAINDER: {
        int64_t rest = b == -1 ? 0 : a % b;
        return kind == MODULO && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case MAXIMUM:
        return MAX(a, b);
    case MINIMUM:
        return MIN(a, b);
    case BITS_AND:
        return a & b;
    case BITS_OR:
        return a | b;
    case BITS_XOR:
        return a ^ b;
    case SHIFT_LEFT:
        return (uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0;
    case SHIFT_RIGHT:
        return a >> MIN((uint64_t)b, 63);
    case EQUAL:
        return a == b;
    case GREATER:
        return a > b;
    case GREATER_OR_EQUAL:
        return a >= b;
    case LESS_OR_EQUAL:
        return a <= b;
    default:
        return a < b;
    }
}

/* `a` may be the output itself. */
static bool combine(arithmetic_kind kind, const tensor *a, const tensor *b, const tensor *output) {
    const shape *dims = &output->shape;
    strides a_layout = strides_broadcast(&a->shape, dims->rank);
    strides b_layout = strides_broadcast(&b->shape, dims->rank);
    int64_t a_step = strides_row_step(&a_layout, dims);
    int64_t b_step = strides_row_step(&b_layout, dims);
    int64_t length = shape_row_length(dims);
    bool is_real = type_is_float(a->type) || kind == POWER || kind == SLOPE;
    bool is_float32 = a->type == PARE_FLOAT32 && b->type == a->type && output->type == a->type;
    bool compares_floats = a->type == PARE_FLOAT32 && kind >= EQUAL;
    bool joins_truths = a->type == PARE_BOOL && kind >= BITS_AND && kind <= BITS_XOR;

    for (int64_t row = 0; row < shape_count(dims); row += length) {
        int64_t i = strides_offset(&a_layout, dims, row);
        int64_t j = strides_offset(&b_layout, dims, row);
        for (int64_t k = row; k < row + length; k++, i += a_step, j += b_step) {
            if (is_float32) {
                ((float *)output->data)[k] =
                    (float)combine_reals(kind, ((float *)a->data)[i], ((float *)b->data)[j]);
            } else if (compares_floats) {
                ((uint8_t *)output->data)[k] =
                    combine_reals(kind, ((float *)a->data)[i], ((float *)b->data)[j]) != 0;
            } else if (joins_truths) {
                ((uint8_t *)output->data)[k] = (uint8_t)combine_integers(
                    kind, ((uint8_t *)a->data)[i] != 0, ((uint8_t *)b->data)[j] != 0);
            } else if (is_real) {
                tensor_set(output, k, combine_reals(kind, tensor_get(a, i), tensor_get(b, j)));
            } else {
                int64_t second = tensor_get_integer(b, j);
                if ((kind == DIVIDE || kind == MODULO || kind == REMAINDER) && second == 0) {
                    return false;
                }
                tensor_set_integer(output, k,
                                   combine_integers(kind, tensor_get_integer(a, i), second));
            }
        }
    }
    return true;
}

static bool arithmetic_forward(const graph_node *node) {
    bool is_valid = node->input_count > 1 || op_copy_input(node);
    for (size_t i = 1; i < node->input_count && is_valid; i++) {
        is_valid = combine(operation_of(node), i == 1 ? &node->inputs[0]->tensor : op_output(node),
                           &node->inputs[i]->tensor, op_output(node));
    }
    return is_valid;
}

/* The last argument says whether activations are written in it. */
#define ARITHMETIC_OPERATOR(text, least, most, spells_activations)                                 \
    {                                                                                              \
        .name = (text), .input_count = {.min = (least), .max = (most)}, .infer = arithmetic_infer, \
        .forward = arithmetic_forward, .is_elementwise = (spells_activations)                      \
    }

const op_def op_add = ARITHMETIC_OPERATOR("Add", 2, 2, true);
const op_def op_and = ARITHMETIC_OPERATOR("And", 2, 2, false);
const op_def op_bit_shift = ARITHMETIC_OPERATOR("BitShift", 2, 2, false);
const op_def op_bitwise_and = ARITHMETIC_OPERATOR("BitwiseAnd", 2, 2, false);
const op_def op_bitwise_or = ARITHMETIC_OPERATOR("BitwiseOr", 2, 2, false);
const op_def op_bitwise_xor = ARITHMETIC_OPERATOR("BitwiseXor", 2, 2, false);
const op_def op_div = ARITHMETIC_OPERATOR("Div", 2, 2, true);
const op_def op_equal = ARITHMETIC_OPERATOR("Equal", 2, 2, false);
const op_def op_greater = ARITHMETIC_OPERATOR("Greater", 2, 2, false);
const op_def op_greater_or_equal = ARITHMETIC_OPERATOR("GreaterOrEqual", 2, 2, false);
const op_def op_less = ARITHMETIC_OPERATOR("Less", 2, 2, false);
const op_def op_less_or_equal = ARITHMETIC_OPERATOR("LessOrEqual", 2, 2, false);
const op_def op_max = ARITHMETIC_OPERATOR("Max", 1, SIZE_MAX, true);
const op_def op_min = ARITHMETIC_OPERATOR("Min", 1, SIZE_MAX, true);
const op_def op_mod = ARITHMETIC_OPERATOR("Mod", 2, 2, false);
const op_def op_mul = ARITHMETIC_OPERATOR("Mul", 2, 2, true);
const op_def op_or = ARITHMETIC_OPERATOR("Or", 2, 2, false);
const op_def op_pow = ARITHMETIC_OPERATOR("Pow", 2, 2, true);
const op_def op_prelu = ARITHMETIC_OPERATOR("PRelu", 2, 2, true);
const op_def op_sub = ARITHMETIC_OPERATOR("Sub", 2, 2, true);
const op_def op_sum = ARITHMETIC_OPERATOR("Sum", 1, SIZE_MAX, false);
const op_def op_xor = ARITHMETIC_OPERATOR("Xor", 2, 2, false);

static pare_status where_infer(const graph_node *node, pare_error *error) {
    shape dims;
    TRY(infer_joint_shape(node, 1, &dims, error));
    return op_set_output(node, node->inputs[1]->tensor.type, dims);
}

/* One row of the output. The arrays follow the inputs: the condition, and its two choices. */
static void choose_row(const graph_node *node, int64_t row, const int64_t starts[3],
                       const int64_t steps[3]) {
    const tensor *condition = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    const int64_t length = shape_row_length(&output->shape);
    if (condition->type == PARE_BOOL && output->type == PARE_FLOAT32) {
        const uint8_t *truths = (const uint8_t *)condition->data + starts[0];
        const float *choices[] = {(const float *)node->inputs[2]->tensor.data + starts[2],
                                  (const float *)node->inputs[1]->tensor.data + starts[1]};
        for (int64_t i = 0; i < length; i++) {
            const bool holds = truths[i * steps[0]] != 0;
            ((float *)output->data)[row + i] = choices[holds][i * steps[2 - holds]];
        }
        return;
    }
    for (int64_t i = 0; i < length; i++) {
        const size_t side = tensor_get(condition, starts[0] + i * steps[0]) != 0 ? 1 : 2;
        tensor_copy_element(output, row + i, &node->inputs[side]->tensor,
                            starts[side] + i * steps[side]);
    }
}

static bool where_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    strides layouts[3];
    int64_t steps[3];
    for (size_t i = 0; i < 3; i++) {
        layouts[i] = strides_broadcast(&node->inputs[i]->tensor.shape, dims->rank);
        steps[i] = strides_row_step(&layouts[i], dims);
    }
    const int64_t count = shape_count(dims);
    for (int64_t row = 0; row < count; row += shape_row_length(dims)) {
        int64_t starts[3];
        for (size_t i = 0; i < 3; i++) {
            starts[i] = strides_offset(&layouts[i], dims, row);
        }
        choose_row(node, row, starts, steps);
    }
    return true;
}

const op_def op_where = {
    .name = "Where",
    .input_count = {.min = 3, .max = 3},
    .infer = where_infer,
    .forward = where_forward,
};
