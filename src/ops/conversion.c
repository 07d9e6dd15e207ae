/* Cast, and conversions between floats and quantized integers. */
#include "ops/op.h"

#include <math.h>

static pare_status cast_infer(const graph_node *node, pare_error *error) {
    pare_type type;
    TRY(op_read_type(node, "to", PARE_UNDEFINED, &type, error));
    return op_set_output(node, type, node->inputs[0]->tensor.shape);
}

static bool cast_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    if (input->type == output->type) {
        return op_copy_input(node);
    }
    int64_t count = shape_count(&input->shape);
    for (int64_t i = 0; i < count; i++) {
        if (type_is_float(input->type) || type_is_float(output->type)) {
            tensor_set(output, i, tensor_get(input, i));
        } else {
            tensor_set_integer(output, i, tensor_get_integer(input, i));
        }
    }
    return true;
}

const op_def op_cast = {
    .name = "Cast",
    .input_count = {.min = 1, .max = 1},
    .infer = cast_infer,
    .forward = cast_forward,
};

/* Inputs 1 and 2 are the scale and zero point: one of each, or one for each index of an axis. */
static pare_status check_parameters(const graph_node *node, pare_type integer_type,
                                    pare_error *error) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const tensor *scale = &node->inputs[1]->tensor;
    const tensor *zero_point = op_input(node, 2);
    int64_t count = shape_count(&scale->shape);
    if (scale->type != PARE_FLOAT32) {
        return error_set(error, PARE_UNSUPPORTED, "only float32 scales are supported");
    }
    if (count != 1) {
        int axis;
        TRY(op_resolve_axis(node_int(node, "axis", 1), dims->rank, &axis, error));
        if (!shape_equal(&scale->shape, &SHAPE(dims->dims[axis]))) {
            return error_set(error, PARE_BAD_FILE, "its scales do not match axis %d", axis);
        }
    }
    if (zero_point != NULL &&
        (zero_point->type != integer_type || shape_count(&zero_point->shape) != count)) {
        return error_set(error, PARE_BAD_FILE, "its zero point does not match its other inputs");
    }
    bool is_bias = integer_type == PARE_INT32 && node->op == &op_dequantize_linear;
    if ((integer_type < PARE_UINT8 || integer_type > PARE_INT16) && !is_bias) {
        return error_set(error, PARE_UNSUPPORTED, "quantization to %s is not supported",
                         type_name(integer_type));
    }
    return PARE_OK;
}

static pare_status quantize_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    if (input->type != PARE_FLOAT32) {
        return op_require_floats(node, error);
    }
    const tensor *zero_point = op_input(node, 2);
    pare_type type = zero_point == NULL ? PARE_UINT8 : zero_point->type;
    TRY(check_parameters(node, type, error));
    return op_set_output(node, type, input->shape);
}

static pare_status dequantize_infer(const graph_node *node, pare_error *error) {
    TRY(check_parameters(node, node->inputs[0]->tensor.type, error));
    return op_set_output(node, PARE_FLOAT32, node->inputs[0]->tensor.shape);
}

static bool linear_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *scales = &node->inputs[1]->tensor;
    const tensor *zero_points = op_input(node, 2);
    const shape *dims = &input->shape;
    int64_t count = shape_count(dims);
    int64_t scale_count = shape_count(&scales->shape);
    int64_t run = scale_count == 1
                      ? count
                      : shape_product(dims, op_axis(node, 1, dims->rank) + 1, dims->rank);

    for (int64_t start = 0; start < count; start += run) {
        int64_t channel = start / run % scale_count;
        float scale = ((float *)scales->data)[channel];
        double zero_point = zero_points == NULL ? 0 : tensor_get(zero_points, channel);
        for (int64_t i = start; i < start + run; i++) {
            tensor_set(op_output(node), i,
                       node->op == &op_quantize_linear
                           ? rintf(((float *)input->data)[i] / scale) + zero_point
                           : (float)(tensor_get(input, i) - zero_point) * scale);
        }
    }
    return true;
}

const op_def op_quantize_linear = {
    .name = "QuantizeLinear",
    .input_count = {.min = 2, .max = 3},
    .infer = quantize_infer,
    .forward = linear_forward,
    .is_elementwise = true,
};

const op_def op_dequantize_linear = {
    .name = "DequantizeLinear",
    .input_count = {.min = 2, .max = 3},
    .infer = dequantize_infer,
    .forward = linear_forward,
    .is_elementwise = true,
};

/* The outputs are the bytes, their scale and their zero point. */
static pare_status dynamic_quantize_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    if (node->output_count != 3) {
        return error_set(error, PARE_BAD_FILE, "it must have three outputs");
    }
    node->outputs[1]->tensor = (tensor){.type = PARE_FLOAT32};
    node->outputs[2]->tensor = (tensor){.type = PARE_UINT8};
    return op_set_output(node, PARE_UINT8, node->inputs[0]->tensor.shape);
}

static bool dynamic_quantize_forward(const graph_node *node) {
    const float *input = node->inputs[0]->tensor.data;
    int64_t count = shape_count(&op_output(node)->shape);
    float low = 0;
    float high = 0;
    for (int64_t i = 0; i < count; i++) {
        low = MIN(input[i], low);
        high = MAX(input[i], high);
    }
    float scale = high > low ? (high - low) / UINT8_MAX : 1;
    float zero_point = rintf(-low / scale);
    tensor_set(&node->outputs[1]->tensor, 0, scale);
    tensor_set(&node->outputs[2]->tensor, 0, zero_point);
    for (int64_t i = 0; i < count; i++) {
        tensor_set(op_output(node), i, rintf(input[i] / scale) + zero_point);
    }
    return true;
}

const op_def op_dynamic_quantize_linear = {
    .name = "DynamicQuantizeLinear",
    .input_count = {.min = 1, .max = 1},
    .output_limit = 3,
    .infer = dynamic_quantize_infer,
    .forward = dynamic_quantize_forward,
};
