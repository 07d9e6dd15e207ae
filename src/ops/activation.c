/* Activations: element-wise functions of one float tensor, most with settings. */
#include "ops/levels.h"
#include "ops/op.h"

#include <math.h>
#include <string.h>

activation activation_default(activation_kind kind) {
    switch (kind) {
    case ACTIVATION_LEAKY_RELU:
        return (activation){kind, .alpha = 0.01F};
    case ACTIVATION_SWISH:
        return (activation){kind, .alpha = 1};
    case ACTIVATION_HARD_SIGMOID:
        return (activation){kind, .alpha = 0.2F, .beta = 0.5F};
    default:
        return (activation){.kind = kind};
    }
}

activation activation_of(const graph_node *node) {
    activation rule = activation_default(node->op->activation);
    if (rule.kind == ACTIVATION_LEVELS) {
        const level_scale scale = level_scale_of(node);
        return (activation){rule.kind, scale.top, (float)scale.steps};
    }
    if (rule.kind == ACTIVATION_GELU && strcmp(node_text(node, "approximate", ""), "tanh") == 0) {
        rule.kind = ACTIVATION_GELU_BY_TANH;
    }
    return (activation){rule.kind, node_float(node, "alpha", rule.alpha),
                        node_float(node, "beta", rule.beta)};
}

/* Inlined into each caller, where the function is a constant. */
static inline bool map_elements(const graph_node *node, float (*function)(float, float, float),
                                float first_setting, float second_setting) {
    const float *input = node->inputs[0]->tensor.data;
    float *output = op_output(node)->data;
    int64_t count = shape_count(&op_output(node)->shape);
    for (int64_t i = 0; i < count; i++) {
        output[i] = function(input[i], first_setting, second_setting);
    }
    return true;
}

/* Lets NaN through. When the bounds cross, the upper one wins, as ONNX says. */
static float clamp(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

static bool read_bound(const graph_node *node, size_t index, float *bound) {
    const tensor *given = op_input(node, index);
    if (given != NULL && given->data != NULL) {
        *bound = (float)tensor_get(given, 0);
    }
    return given == NULL || given->data != NULL;
}

bool clamp_bounds(const graph_node *node, float *low, float *high) {
    *low = node->op == &op_relu ? 0 : -INFINITY;
    *high = INFINITY;
    return node->op == &op_relu || (node->op == &op_clip && op_output(node)->type == PARE_FLOAT32 &&
                                    read_bound(node, 1, low) && read_bound(node, 2, high));
}

static bool clamp_forward(const graph_node *node) {
    const tensor *output = op_output(node);
    float low;
    float high;
    if (output->type == PARE_FLOAT32) {
        return clamp_bounds(node, &low, &high) && map_elements(node, clamp, low, high);
    }
    double least = op_input(node, 1) == NULL ? -INFINITY : tensor_get(op_input(node, 1), 0);
    double most = op_input(node, 2) == NULL ? INFINITY : tensor_get(op_input(node, 2), 0);
    for (int64_t i = 0; i < shape_count(&output->shape); i++) {
        tensor_set(output, i, fmin(fmax(tensor_get(&node->inputs[0]->tensor, i), least), most));
    }
    return true;
}

const op_def op_relu = {
    .name = "Relu",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = clamp_forward,
    .is_elementwise = true,
};

static pare_status clip_infer(const graph_node *node, pare_error *error) {
    for (size_t i = 1; i < node->input_count; i++) {
        if (node->inputs[i] != NULL && shape_count(&node->inputs[i]->tensor.shape) != 1) {
            return error_set(error, PARE_BAD_FILE, "the bound '%s' must be one number",
                             node->inputs[i]->name);
        }
    }
    return op_infer_any_like_input(node, error);
}

const op_def op_clip = {
    .name = "Clip",
    .input_count = {.min = 1, .max = 3},
    .infer = clip_infer,
    .forward = clamp_forward,
    .is_elementwise = true,
};

/* The definition of an operator that is one of the kernels' activations. */
#define ACTIVATION_OPERATOR(text, kind, function)                                                  \
    {                                                                                              \
        .name = (text), .input_count = {.min = 1, .max = 1}, .infer = op_infer_like_input,         \
        .forward = (function), .activation = (kind)                                                \
    }

static float two_slopes(float x, float below_zero, float above_zero) {
    return x * (x < 0 ? below_zero : above_zero);
}

static bool leaky_relu_forward(const graph_node *node) {
    return map_elements(node, two_slopes, activation_of(node).alpha, 1);
}

const op_def op_leaky_relu =
    ACTIVATION_OPERATOR("LeakyRelu", ACTIVATION_LEAKY_RELU, leaky_relu_forward);

static float logistic(float x, float slope, float height) {
    return height / (1 + expf(-slope * x));
}

static bool sigmoid_forward(const graph_node *node) {
    return map_elements(node, logistic, 1, 1);
}

const op_def op_sigmoid = ACTIVATION_OPERATOR("Sigmoid", ACTIVATION_SIGMOID, sigmoid_forward);

static float hard_sigmoid(float x, float alpha, float beta) {
    return clamp(alpha * x + beta, 0, 1);
}

static bool hard_sigmoid_forward(const graph_node *node) {
    const activation rule = activation_of(node);
    return map_elements(node, hard_sigmoid, rule.alpha, rule.beta);
}

const op_def op_hard_sigmoid =
    ACTIVATION_OPERATOR("HardSigmoid", ACTIVATION_HARD_SIGMOID, hard_sigmoid_forward);

static float hard_swish(float x, float alpha, float beta) {
    return x * hard_sigmoid(x, alpha, beta);
}

static bool hard_swish_forward(const graph_node *node) {
    return map_elements(node, hard_swish, 1.0F / 6, 0.5F);
}

const op_def op_hard_swish =
    ACTIVATION_OPERATOR("HardSwish", ACTIVATION_HARD_SWISH, hard_swish_forward);

static float elu(float x, float alpha, float slope) {
    return x < 0 ? alpha * expm1f(x) : slope * x;
}

static bool elu_forward(const graph_node *node) {
    return map_elements(node, elu, node_float(node, "alpha", 1), 1);
}

const op_def op_elu = {
    .name = "Elu",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = elu_forward,
    .is_elementwise = true,
};

static float gelu(float x, float half, float factor) {
    return half * x * (1 + erff(x * factor));
}

static float gelu_by_tanh(float x, float cubic, float factor) {
    return 0.5F * x * (1 + tanhf(factor * (x + cubic * x * x * x)));
}

static bool gelu_forward(const graph_node *node) {
    return activation_of(node).kind == ACTIVATION_GELU_BY_TANH
               ? map_elements(node, gelu_by_tanh, 0.044715F, (float)sqrt(M_2_PI))
               : map_elements(node, gelu, 0.5F, (float)M_SQRT1_2);
}

const op_def op_gelu = ACTIVATION_OPERATOR("Gelu", ACTIVATION_GELU, gelu_forward);

static float swish(float x, float slope, float height) {
    return x * logistic(x, slope, height);
}

static bool swish_forward(const graph_node *node) {
    return map_elements(node, swish, activation_of(node).alpha, 1);
}

const op_def op_swish = ACTIVATION_OPERATOR("Swish", ACTIVATION_SWISH, swish_forward);

static float mish(float x, float slope, float height) {
    return height * x * tanhf(log1pf(expf(slope * x)));
}

static bool mish_forward(const graph_node *node) {
    return map_elements(node, mish, 1, 1);
}

const op_def op_mish = ACTIVATION_OPERATOR("Mish", ACTIVATION_MISH, mish_forward);
