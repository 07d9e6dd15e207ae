/* BatchNormalization with stored statistics: y = (x - mean) / sqrt(variance + epsilon) * scale +
 * bias, for each channel. The inputs are x, scale, bias, mean and variance. */
#include "ops/op.h"

#include <math.h>

static pare_status batch_normalization_infer(const graph_node *node, pare_error *error) {
    if (node_int(node, "training_mode", 0) != 0) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it is in training mode; export the model for inference");
    }
    TRY(op_require_channel_vectors(node, error));
    return op_infer_like_input(node, error);
}

channel_affine batch_normalization_affine(const graph_node *node, int64_t channel) {
    double variance = tensor_get(&node->inputs[4]->tensor, channel);
    double factor = tensor_get(&node->inputs[1]->tensor, channel) /
                    sqrt(variance + normalization_epsilon(node));
    double offset = tensor_get(&node->inputs[2]->tensor, channel) -
                    tensor_get(&node->inputs[3]->tensor, channel) * factor;
    return (channel_affine){factor, offset};
}

static bool batch_normalization_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const float *input = node->inputs[0]->tensor.data;
    float *output = op_output(node)->data;
    int64_t pixels = shape_product(dims, 2, dims->rank);
    for (int64_t plane = 0; plane < shape_product(dims, 0, 2); plane++) {
        channel_affine affine = batch_normalization_affine(node, plane % dims->dims[1]);
        for (int64_t i = plane * pixels; i < (plane + 1) * pixels; i++) {
            output[i] = (float)(input[i] * affine.factor + affine.offset);
        }
    }
    return true;
}

const op_def op_batch_normalization = {
    .name = "BatchNormalization",
    .input_count = {.min = 5, .max = 5},
    .infer = batch_normalization_infer,
    .forward = batch_normalization_forward,
    .is_normalization = true,
};
