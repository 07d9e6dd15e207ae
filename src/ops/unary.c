/* Element-wise mathematics on one tensor of any number type. */
#include "ops/op.h"

#include <math.h>

static bool map_numbers(const graph_node *node, double (*function)(double)) {
    const tensor *output = op_output(node);
    int64_t count = shape_count(&output->shape);
    for (int64_t i = 0; i < count; i++) {
        tensor_set(output, i, function(tensor_get(&node->inputs[0]->tensor, i)));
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
    static const struct {
        const op_def *op;
        double (*function)(double);
    } functions[] = {
        {&op_abs, fabs},   {&op_ceil, ceil},       {&op_erf, erf},
        {&op_exp, exp},    {&op_floor, floor},     {&op_log, log},
        {&op_neg, negate}, {&op_not, logical_not}, {&op_reciprocal, reciprocal},
        {&op_round, rint}, {&op_sign, sign},       {&op_softplus, softplus},
        {&op_sqrt, sqrt},  {&op_tanh, tanh},
    };
    size_t row = 0;
    while (functions[row].op != node->op) {
        row++;
    }
    return map_numbers(node, functions[row].function);
}

/* The last argument says whether activations are written in it. */
#define UNARY_OPERATOR(text, spells_activations)                                                   \
    {                                                                                              \
        .name = (text), .input_count = {.min = 1, .max = 1}, .infer = op_infer_any_like_input,     \
        .forward = unary_forward, .is_elementwise = (spells_activations)                           \
    }

const op_def op_abs = UNARY_OPERATOR("Abs", true);
const op_def op_ceil = UNARY_OPERATOR("Ceil", false);
const op_def op_erf = UNARY_OPERATOR("Erf", true);
const op_def op_exp = UNARY_OPERATOR("Exp", true);
const op_def op_floor = UNARY_OPERATOR("Floor", false);
const op_def op_log = UNARY_OPERATOR("Log", false);
const op_def op_neg = UNARY_OPERATOR("Neg", true);
const op_def op_not = UNARY_OPERATOR("Not", false);
const op_def op_reciprocal = UNARY_OPERATOR("Reciprocal", true);
const op_def op_round = UNARY_OPERATOR("Round", false);
const op_def op_sign = UNARY_OPERATOR("Sign", false);
const op_def op_softplus = UNARY_OPERATOR("Softplus", true);
const op_def op_sqrt = UNARY_OPERATOR("Sqrt", true);

const op_def op_tanh = {
    .name = "Tanh",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_any_like_input,
    .forward = unary_forward,
    .activation = ACTIVATION_TANH,
};
