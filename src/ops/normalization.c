/* Normalization by the input's own statistics. */
#include "ops/op.h"
#include "ops/strides.h"

#include <math.h>

/* Returns what standardizes `count` adjacent values. */
static channel_affine standardization(const graph_node *node, const float *values, int64_t count) {
    double sum = 0;
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += values[i];
    }
    double mean = sum / (double)count;
    for (int64_t i = 0; i < count; i++) {
        squares += (values[i] - mean) * (values[i] - mean);
    }
    double factor = 1 / sqrt(squares / (double)count + normalization_epsilon(node));
    return (channel_affine){factor, -mean * factor};
}

static pare_status instance_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_channel_vectors(node, error));
    return op_infer_like_input(node, error);
}

static bool instance_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const float *input = node->inputs[0]->tensor.data;
    float *output = op_output(node)->data;
    int64_t pixels = shape_product(dims, 2, dims->rank);
    for (int64_t plane = 0; plane < shape_product(dims, 0, 2); plane++) {
        channel_affine standard = standardization(node, input + plane * pixels, pixels);
        double scale = tensor_get(&node->inputs[1]->tensor, plane % dims->dims[1]);
        double bias = tensor_get(&node->inputs[2]->tensor, plane % dims->dims[1]);
        for (int64_t i = plane * pixels; i < (plane + 1) * pixels; i++) {
            output[i] = (float)((input[i] * standard.factor + standard.offset) * scale + bias);
        }
    }
    return true;
}

const op_def op_instance_normalization = {
    .name = "InstanceNormalization",
    .input_count = {.min = 3, .max = 3},
    .infer = instance_infer,
    .forward = instance_forward,
    .is_normalization = true,
};

/* The further outputs are each row's mean and inverse deviation. */
static pare_status layer_infer(const graph_node *node, pare_error *error) {
    shape dims = node->inputs[0]->tensor.shape;
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", -1), dims.rank, &axis, error));
    for (size_t i = 1; i < node->input_count && node->inputs[i] != NULL; i++) {
        shape joint;
        TRY(shape_broadcast(&dims, &node->inputs[i]->tensor.shape, &joint, error));
        if (!shape_equal(&joint, &dims)) {
            return error_set(error, PARE_BAD_FILE, "'%s' is larger than the input",
                             node->inputs[i]->name);
        }
    }
    for (; axis < dims.rank; axis++) {
        dims.dims[axis] = 1;
    }
    for (size_t i = 1; i < node->output_count; i++) {
        node->outputs[i]->tensor = (tensor){.type = PARE_FLOAT32, .shape = dims};
    }
    return op_infer_like_input(node, error);
}

static bool layer_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const float *input = node->inputs[0]->tensor.data;
    const tensor *scale = &node->inputs[1]->tensor;
    const tensor *bias = op_input(node, 2);
    strides scale_layout = strides_broadcast(&scale->shape, dims->rank);
    strides bias_layout = strides_broadcast(bias == NULL ? dims : &bias->shape, dims->rank);
    int64_t length = shape_product(dims, op_axis(node, -1, dims->rank), dims->rank);
    for (int64_t start = 0; start < shape_count(dims); start += length) {
        channel_affine standard = standardization(node, input + start, length);
        for (int64_t i = start; i < start + length; i++) {
            double value = (input[i] * standard.factor + standard.offset) *
                           tensor_get(scale, strides_offset(&scale_layout, dims, i));
            tensor_set(op_output(node), i,
                       bias == NULL
                           ? value
                           : value + tensor_get(bias, strides_offset(&bias_layout, dims, i)));
        }
        for (size_t i = 1; i < node->output_count; i++) {
            tensor_set(&node->outputs[i]->tensor, start / length,
                       i == 1 ? -standard.offset / standard.factor : standard.factor);
        }
    }
    return true;
}

const op_def op_layer_normalization = {
    .name = "LayerNormalization",
    .input_count = {.min = 2, .max = 3},
    .output_limit = 3,
    .infer = layer_infer,
    .forward = layer_forward,
    .is_normalization = true,
};

static pare_status response_infer(const graph_node *node, pare_error *error) {
    if (node->inputs[0]->tensor.shape.rank < 2 || node_int(node, "size", 0) < 1) {
        return error_set(error, PARE_BAD_FILE, "it needs channels, and a size of 1 or more");
    }
    return op_infer_like_input(node, error);
}

static bool response_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const float *input = node->inputs[0]->tensor.data;
    int64_t pixels = shape_product(dims, 2, dims->rank);
    int64_t size = node_int(node, "size", 0);
    double weight = node_float(node, "alpha", 1e-4F) / (double)size;
    double bias = node_float(node, "bias", 1);
    double power = node_float(node, "beta", 0.75F);
    for (int64_t i = 0; i < shape_count(dims); i++) {
        int64_t channel = i / pixels % dims->dims[1];
        double squares = 0;
        for (int64_t k = -MIN((size - 1) / 2, channel);
             k <= MIN(size / 2, dims->dims[1] - 1 - channel); k++) {
            squares += (double)input[i + k * pixels] * input[i + k * pixels];
        }
        tensor_set(op_output(node), i, input[i] / pow(bias + weight * squares, power));
    }
    return true;
}

const op_def op_lrn = {
    .name = "LRN",
    .input_count = {.min = 1, .max = 1},
    .infer = response_infer,
    .forward = response_forward,
};
