/* The gradients of LayerNormalization. */
#include "graph/gradient_ops.h"

#include <math.h>

static pare_status layer_gradient_infer(const graph_node *node, pare_error *error) {
    for (size_t i = 1; i < node->output_count; i++) {
        node->outputs[i]->tensor =
            (tensor){.type = PARE_FLOAT32, .shape = op_input(node, 1)->shape};
    }
    return op_infer_like_input(node, error);
}

/* With z the standardized x, and g = dy scale: dx = (g - mean(g) - z mean(g z)) / deviation. */
static void differentiate_row(const graph_node *node, int64_t start, int64_t length) {
    const float *x = op_floats(node, 0) + start;
    const float *scale = op_floats(node, 1);
    const float *dy = op_floats(node, 2) + start;
    const double share = 1 / (double)length;
    double mean = 0;
    for (int64_t i = 0; i < length; i++) {
        mean += x[i] * share;
    }
    double variance = node_float(node, "epsilon", 1e-5F);
    double along_ones = 0;
    double along_x = 0;
    for (int64_t i = 0; i < length; i++) {
        variance += (x[i] - mean) * (x[i] - mean) * share;
        along_ones += dy[i] * scale[i] * share;
        along_x += dy[i] * scale[i] * (x[i] - mean) * share;
    }
    const double inverse = 1 / sqrt(variance);
    float *dx = (float *)op_output(node)->data + start;
    float *dscale = node->outputs[1]->tensor.data;
    float *dbias = node->outputs[2]->tensor.data;
    for (int64_t i = 0; i < length; i++) {
        const double z = (x[i] - mean) * inverse;
        dx[i] = (float)((dy[i] * scale[i] - along_ones - z * along_x * inverse) * inverse);
        dscale[i] += (float)(dy[i] * z);
        dbias[i] += dy[i];
    }
}

static bool layer_gradient_forward(const graph_node *node) {
    const int64_t length = shape_count(&op_input(node, 1)->shape);
    for (size_t i = 1; i < node->output_count; i++) {
        memset(node->outputs[i]->tensor.data, 0, tensor_bytes(&node->outputs[i]->tensor));
    }
    for (int64_t start = 0; start < shape_count(&op_output(node)->shape); start += length) {
        differentiate_row(node, start, length);
    }
    return true;
}

const op_def op_layer_norm_gradient = {
    .name = "LayerNormGradient",
    .input_count = {.min = 3, .max = 3},
    .output_limit = 3,
    .infer = layer_gradient_infer,
    .forward = layer_gradient_forward,
};
