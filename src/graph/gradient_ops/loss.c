/* Cross entropy and its gradient. */
#include "graph/gradient_ops.h"

#include <math.h>

/* log sum exp(logits / temperature); NaN when a logit is. */
static double log_partition(const float *logits, int64_t count, double temperature) {
    float largest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        largest = MAX(largest, logits[i]);
    }
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += expf((float)((logits[i] - largest) / temperature));
    }
    return largest / temperature + log(sum);
}

void softmax_with_temperature(const float *logits, int64_t count, double temperature,
                              float *probabilities) {
    double partition = log_partition(logits, count, temperature);
    for (int64_t i = 0; i < count; i++) {
        probabilities[i] = expf((float)(logits[i] / temperature - partition));
    }
}

static pare_status cross_entropy_infer(const graph_node *node, pare_error *error) {
    const shape *logits = &node->inputs[0]->tensor.shape;
    if (logits->rank != 2 || !shape_equal(logits, &node->inputs[1]->tensor.shape)) {
        return error_set(error, PARE_FAILED, "the logits and the targets must both be [N, C]");
    }
    return op_set_output(node, PARE_FLOAT32, (shape){0});
}

static bool cross_entropy_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    const double temperature = node_float(node, "temperature", 1);
    const bool is_relative = node_int(node, "is_relative", 0) != 0;
    double sum = 0;
    for (int64_t row = 0; row < dims[0]; row++) {
        const float *logits = op_floats(node, 0) + row * dims[1];
        const float *targets = op_floats(node, 1) + row * dims[1];
        double partition = log_partition(logits, dims[1], temperature);
        for (int64_t i = 0; i < dims[1]; i++) {
            double own = is_relative && targets[i] > 0 ? logf(targets[i]) : 0;
            sum += targets[i] * (own + partition - logits[i] / temperature);
        }
    }
    tensor_set(op_output(node), 0, sum * node_float(node, "weight", 1) / (double)dims[0]);
    return true;
}

const op_def op_cross_entropy = {
    .name = "CrossEntropy",
    .input_count = {.min = 2, .max = 2},
    .infer = cross_entropy_infer,
    .forward = cross_entropy_forward,
};

/* For rows of targets that sum to one. */
static bool cross_entropy_gradient_forward(const graph_node *node) {
    const int64_t *dims = op_output(node)->shape.dims;
    const float temperature = node_float(node, "temperature", 1);
    const float factor =
        *op_floats(node, 2) * node_float(node, "weight", 1) / (temperature * (float)dims[0]);
    for (int64_t start = 0; start < dims[0] * dims[1]; start += dims[1]) {
        float *gradient = (float *)op_output(node)->data + start;
        softmax_with_temperature(op_floats(node, 0) + start, dims[1], temperature, gradient);
        for (int64_t i = 0; i < dims[1]; i++) {
            gradient[i] = (gradient[i] - op_floats(node, 1)[start + i]) * factor;
        }
    }
    return true;
}

const op_def op_cross_entropy_gradient = {
    .name = "CrossEntropyGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = op_infer_like_input,
    .forward = cross_entropy_gradient_forward,
};
