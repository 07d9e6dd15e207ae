/* Conv: x [N, C, H, W], weights [M, C / group, KH, KW] and bias [M] give y [N, M, OH, OW].
 * ConvInteger takes bytes and their two zero points, and gives int32. */
#include "ops/op.h"
#include "ops/window.h"

pare_status conv_check_groups(const graph_node *node, pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    const int64_t groups = conv_groups(node);
    if (groups < 1 || groups > weights->dims[0] || weights->dims[0] % groups != 0 ||
        weights->dims[1] * groups != input->dims[1]) {
        return error_set(error, PARE_BAD_FILE, "weights of shape %s do not fit an input of %s",
                         shape_text(weights).text, shape_text(input).text);
    }
    return PARE_OK;
}

static pare_status conv_infer(const graph_node *node, pare_error *error) {
    bool is_integer = node->op == &op_conv_integer;
    TRY(is_integer ? op_require_byte_product(node, 0, error) : op_require_floats(node, error));
    const shape *input = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    window frame;
    TRY(window_read(node, input, weights, &frame, error));
    TRY(conv_check_groups(node, error));
    int64_t filters = weights->dims[0];
    const tensor *bias = op_input(node, 2);
    if (!is_integer && bias != NULL && !shape_equal(&bias->shape, &SHAPE(filters))) {
        return error_set(error, PARE_BAD_FILE, "the bias must have one number for each filter");
    }
    return op_set_output(node, is_integer ? PARE_INT32 : PARE_FLOAT32,
                         SHAPE(input->dims[0], filters, frame.y.output, frame.x.output));
}

/* One output of one filter, over the channels of its group. */
static double convolve_point(const window *frame, const float *planes, const float *filter,
                             int64_t channels, int y, int x) {
    int64_t plane_size = (int64_t)frame->y.input * frame->x.input;
    int64_t taps = (int64_t)frame->y.kernel * frame->x.kernel;
    double sum = 0;
    for (int ky = 0; ky < frame->y.kernel; ky++) {
        for (int kx = 0; kx < frame->x.kernel; kx++) {
            int64_t pixel = window_pixel(frame, y, x, ky, kx);
            for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
                sum += (double)planes[c * plane_size + pixel] *
                       filter[c * taps + ky * frame->x.kernel + kx];
            }
        }
    }
    return sum;
}

static bool conv_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *weights = &node->inputs[1]->tensor;
    const tensor *bias = op_input(node, 2);
    window frame = window_of(node);
    int64_t filters = weights->shape.dims[0];
    int64_t channels = weights->shape.dims[1];
    int64_t group_filters = filters / conv_groups(node);
    float *output = op_output(node)->data;

    for (int64_t n = 0; n < input->shape.dims[0]; n++) {
        for (int64_t m = 0; m < filters; m++) {
            int64_t first_plane = n * input->shape.dims[1] + m / group_filters * channels;
            const float *planes =
                (float *)input->data + first_plane * shape_product(&input->shape, 2, 4);
            const float *filter = (float *)weights->data + m * shape_product(&weights->shape, 1, 4);
            double start = bias == NULL ? 0 : tensor_get(bias, m);
            for (int y = 0; y < frame.y.output; y++) {
                for (int x = 0; x < frame.x.output; x++) {
                    *output++ =
                        (float)(start + convolve_point(&frame, planes, filter, channels, y, x));
                }
            }
        }
    }
    return true;
}

int64_t conv_macs(const graph_node *node) {
    return shape_count(&op_output(node)->shape) *
           shape_product(&node->inputs[1]->tensor.shape, 1, 4);
}

const op_def op_conv = {
    .name = "Conv",
    .input_count = {.min = 2, .max = 3},
    .infer = conv_infer,
    .forward = conv_forward,
    .count_macs = conv_macs,
};

static bool conv_integer_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *weights = &node->inputs[1]->tensor;
    const shape *dims = &op_output(node)->shape;
    window frame = window_of(node);
    int64_t channels = weights->shape.dims[1];
    int64_t group_filters = dims->dims[1] / conv_groups(node);
    int64_t input_zero = op_zero_point(node, 2, 0);
    int64_t pixels = shape_product(dims, 2, 4);
    int taps = frame.y.kernel * frame.x.kernel;
    for (int64_t i = 0; i < shape_count(dims); i++) {
        int64_t filter = i / pixels % dims->dims[1];
        int64_t first_plane =
            i / pixels / dims->dims[1] * input->shape.dims[1] + filter / group_filters * channels;
        int64_t weight_zero = op_zero_point(node, 3, filter);
        int64_t sum = 0;
        for (int tap = 0; tap < taps; tap++) {
            int64_t pixel =
                window_pixel(&frame, (int)(i % pixels / frame.x.output), (int)(i % frame.x.output),
                             tap / frame.x.kernel, tap % frame.x.kernel);
            for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
                sum +=
                    (tensor_get_byte(input,
                                     (first_plane + c) * frame.y.input * frame.x.input + pixel) -
                     input_zero) *
                    (tensor_get_byte(weights, (filter * channels + c) * taps + tap) - weight_zero);
            }
        }
        tensor_set_integer(op_output(node), i, sum);
    }
    return true;
}

const op_def op_conv_integer = {
    .name = "ConvInteger",
    .input_count = {.min = 2, .max = 4},
    .infer = conv_infer,
    .forward = conv_integer_forward,
    .count_macs = conv_macs,
};
