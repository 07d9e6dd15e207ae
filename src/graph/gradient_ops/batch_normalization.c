/* Batch statistics, and the gradients of BatchNormalization. */
#include "graph/gradient_ops.h"

#include <math.h>

static int64_t channel_size(const shape *dims) {
    return shape_count(dims) / dims->dims[1];
}

/* Where element i of a channel lies. */
static int64_t channel_element(const shape *dims, int64_t channel, int64_t i) {
    int64_t pixels = shape_product(dims, 2, dims->rank);
    return (i / pixels * dims->dims[1] + channel) * pixels + i % pixels;
}

static double inverse_deviation(const graph_node *node, int64_t channel) {
    return 1 / sqrt((double)op_floats(node, 3)[channel] + node_float(node, "epsilon", 1e-5F));
}

static pare_status infer_two_vectors(const graph_node *node, pare_error *error) {
    (void)error;
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->tensor.type = PARE_FLOAT32;
        node->outputs[i]->tensor.shape = SHAPE(node->inputs[0]->tensor.shape.dims[1]);
    }
    return PARE_OK;
}

static bool statistics_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const float *x = op_floats(node, 0);
    const int64_t size = channel_size(dims);
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < size; i++) {
            mean += x[channel_element(dims, c, i)] / (double)size;
        }
        for (int64_t i = 0; i < size; i++) {
            double deviation = x[channel_element(dims, c, i)] - mean;
            variance += deviation * deviation / (double)size;
        }
        tensor_set(&node->outputs[0]->tensor, c, mean);
        tensor_set(&node->outputs[1]->tensor, c, variance);
    }
    return true;
}

const op_def op_batch_statistics = {
    .name = "BatchStatistics",
    .input_count = {.min = 1, .max = 1},
    .output_limit = 2,
    .infer = infer_two_vectors,
    .forward = statistics_forward,
};

static bool parameter_gradient_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double dscale = 0;
        double dbias = 0;
        for (int64_t i = 0; i < channel_size(dims); i++) {
            int64_t at = channel_element(dims, c, i);
            double dy = op_floats(node, 1)[at];
            dscale += dy * ((double)op_floats(node, 0)[at] - op_floats(node, 2)[c]);
            dbias += dy;
        }
        tensor_set(&node->outputs[0]->tensor, c, dscale * inverse_deviation(node, c));
        tensor_set(&node->outputs[1]->tensor, c, dbias);
    }
    return true;
}

const op_def op_batch_norm_parameter_gradient = {
    .name = "BatchNormParameterGradient",
    .input_count = {.min = 4, .max = 4},
    .output_limit = 2,
    .infer = infer_two_vectors,
    .forward = parameter_gradient_forward,
};

static bool input_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const int64_t size = channel_size(dims);
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double inverse = inverse_deviation(node, c);
        for (int64_t i = 0; i < size; i++) {
            int64_t at = channel_element(dims, c, i);
            double dy = op_floats(node, 0)[at];
            if (node_input(node, 4) != NULL) {
                double standard = (op_floats(node, 4)[at] - op_floats(node, 2)[c]) * inverse;
                dy -= (standard * op_floats(node, 5)[c] + op_floats(node, 6)[c]) / (double)size;
            }
            tensor_set(op_output(node), at, dy * op_floats(node, 1)[c] * inverse);
        }
    }
    return true;
}

const op_def op_batch_norm_input_gradient = {
    .name = "BatchNormInputGradient",
    .input_count = {.min = 4, .max = 7},
    .infer = op_infer_like_input,
    .forward = input_gradient_forward,
};
