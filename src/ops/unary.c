/* Element-wise mathematics on one tensor of any number type. */
#include "ops/op.h"

#include <math.h>

typedef struct unary_row {
    const op_def *op;
    double (*function)(double);
} unary_row;

/* One of the rows is that of the node's operator. */
static bool map_numbers(const graph_node *node, const unary_row *row) {
    while (row->op != node->op) {
        row++;
    }
    const tensor *output = op_output(node);
    int64_t count = shape_count(&output->shape);
    const tensor *input = &node->inputs[0]->tensor;
    for (int64_t i = 0; i < count; i++) {
        if (input->type == PARE_FLOAT32) {
            ((float *)output->data)[i] = (float)row->function(((const float *)input->data)[i]);
        } else {
            tensor_set(output, i, row->function(tensor_get(input, i)));
        }
    }
    return true;
}

static double negate(double x) {
    return -x;
}

static double sign(double x) {
    return x > 0 ? 1 : x < 0 ? -1 : x;
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double logical_not(double x) {
    return x == 0;
}

static double reciprocal(double x) {
    return 1 / x;
}

static bool unary_forward(const graph_node *node) {
    static const unary_row rows[] = {
        {&op_abs, fabs},   {&op_ceil, ceil},       {&op_erf, erf},
        {&op_exp, exp},    {&op_floor, floor},     {&op_log, log},
        {&op_neg, negate}, {&op_not, logical_not}, {&op_reciprocal, reciprocal},
        {&op_round, rint}, {&op_sign, sign},       {&op_softplus, softplus},
        {&op_sqrt, sqrt},  {&op_tanh, tanh},
    };
    return map_numbers(node, rows);
}

/* A table apart, so that an emitted library without them links none of these functions. */
static bool trigonometry_forward(const graph_node *node) {
    static const unary_row rows[] = {
        {&op_acos, acos}, {&op_acosh, acosh}, {&op_asin, asin}, {&op_asinh, asinh},
        {&op_atan, atan}, {&op_atanh, atanh}, {&op_cos, cos},   {&op_cosh, cosh},
        {&op_sin, sin},   {&op_sinh, sinh},
    };
    return map_numbers(node, rows);
}

static bool bitwise_not_forward(const graph_node *node) {
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        tensor_set_integer(op_output(node), i, ~tensor_get_integer(&node->inputs[0]->tensor, i));
    }
    return true;
}

/* The last argument says whether activations are written in it. */
#define UNARY_OPERATOR(text, function, spells_activations)                                         \
    {                                                                                              \
        .name = (text), .input_count = {.min = 1, .max = 1}, .infer = op_infer_any_like_input,     \
        .forward = (function), .is_elementwise = (spells_activations)                              \
    }

const op_def op_abs = UNARY_OPERATOR("Abs", unary_forward, true);
const op_def op_ceil = UNARY_OPERATOR("Ceil", unary_forward, false);
const op_def op_erf = UNARY_OPERATOR("Erf", unary_forward, true);
const op_def op_exp = UNARY_OPERATOR("Exp", unary_forward, true);
const op_def op_floor = UNARY_OPERATOR("Floor", unary_forward, false);
const op_def op_log = UNARY_OPERATOR("Log", unary_forward, false);
const op_def op_neg = UNARY_OPERATOR("Neg", unary_forward, true);
const op_def op_not = UNARY_OPERATOR("Not", unary_forward, false);
const op_def op_reciprocal = UNARY_OPERATOR("Reciprocal", unary_forward, true);
const op_def op_round = UNARY_OPERATOR("Round", unary_forward, false);
const op_def op_sign = UNARY_OPERATOR("Sign", unary_forward, false);
const op_def op_softplus = UNARY_OPERATOR("Softplus", unary_forward, true);
const op_def op_sqrt = UNARY_OPERATOR("Sqrt", unary_forward, true);
const op_def op_bitwise_not = UNARY_OPERATOR("BitwiseNot", bitwise_not_forward, false);

const op_def op_acos = UNARY_OPERATOR("Acos", trigonometry_forward, false);
const op_def op_acosh = UNARY_OPERATOR("Acosh", trigonometry_forward, false);
const op_def op_asin = UNARY_OPERATOR("Asin", trigonometry_forward, false);
const op_def op_asinh = UNARY_OPERATOR("Asinh", trigonometry_forward, false);
const op_def op_atan = UNARY_OPERATOR("Atan", trigonometry_forward, false);
const op_def op_atanh = UNARY_OPERATOR("Atanh", trigonometry_forward, false);
const op_def op_cos = UNARY_OPERATOR("Cos", trigonometry_forward, false);
const op_def op_cosh = UNARY_OPERATOR("Cosh", trigonometry_forward, false);
const op_def op_sin = UNARY_OPERATOR("Sin", trigonometry_forward, false);
const op_def op_sinh = UNARY_OPERATOR("Sinh", trigonometry_forward, false);

const op_def op_tanh = {
    .name = "Tanh",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_any_like_input,
    .forward = unary_forward,
    .activation = ACTIVATION_TANH,
};

static pare_status special_value_infer(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_BOOL, node->inputs[0]->tensor.shape);
}

static bool special_value_forward(const graph_node *node) {
    const bool finds_nan = node->op == &op_is_nan;
    const bool finds_positive = !finds_nan && node_int(node, "detect_positive", 1) != 0;
    const bool finds_negative = !finds_nan && node_int(node, "detect_negative", 1) != 0;
    const int64_t count = shape_count(&op_output(node)->shape);
    uint8_t *output = op_output(node)->data;
    for (int64_t i = 0; i < count; i++) {
        const double x = tensor_get(&node->inputs[0]->tensor, i);
        output[i] = isnan(x) ? finds_nan : isinf(x) && (x > 0 ? finds_positive : finds_negative);
    }
    return true;
}

const op_def op_is_inf = {
    .name = "IsInf",
    .input_count = {.min = 1, .max = 1},
    .infer = special_value_infer,
    .forward = special_value_forward,
    .needs_float32 = true,
};

const op_def op_is_nan = {
    .name = "IsNaN",
    .input_count = {.min = 1, .max = 1},
    .infer = special_value_infer,
    .forward = special_value_forward,
};
