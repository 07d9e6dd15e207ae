/* ConvTranspose: x [N, C, H, W], weights [C, M / group, KH, KW] and bias [M] give [N, M, OH, OW].
 */
#include "ops/op.h"
#include "ops/window.h"

static pare_status conv_transpose_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    const shape *input = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    window frame;
    TRY(window_read(node, input, weights, &frame, error));
    int64_t groups = conv_groups(node);
    const tensor *bias = op_input(node, 2);
    if (groups < 1 || input->dims[1] % groups != 0 || weights->dims[0] != input->dims[1] ||
        (bias != NULL && !shape_equal(&bias->shape, &SHAPE(weights->dims[1] * groups)))) {
        return error_set(error, PARE_BAD_FILE, "its weights or bias do not fit an input of %s",
                         shape_text(input).text);
    }
    return op_set_output(
        node, PARE_FLOAT32,
        SHAPE(input->dims[0], weights->dims[1] * groups, frame.y.input, frame.x.input));
}

/* Adds one input plane, spread by one kernel, to an output plane. */
static void scatter(const window *frame, const float *plane, const float *kernel, float *output) {
    for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
        for (int i = 0; i < frame->y.output * frame->x.output; i++) {
            int64_t pixel = window_pixel(frame, i / frame->x.output, i % frame->x.output,
                                         tap / frame->x.kernel, tap % frame->x.kernel);
            if (pixel >= 0) {
                output[pixel] += plane[i] * kernel[tap];
            }
        }
    }
}

static bool conv_transpose_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *weights = &node->inputs[1]->tensor;
    const shape *dims = &op_output(node)->shape;
    window frame = window_of(node);
    int64_t group_channels = input->shape.dims[1] / conv_groups(node);
    int64_t group_filters = weights->shape.dims[1];
    int64_t pixels = shape_product(dims, 2, 4);
    for (int64_t plane = 0; plane < shape_product(dims, 0, 2); plane++) {
        int64_t filter = plane % dims->dims[1];
        float *output = (float *)op_output(node)->data + plane * pixels;
        for (int64_t i = 0; i < pixels; i++) {
            output[i] =
                op_input(node, 2) == NULL ? 0 : (float)tensor_get(op_input(node, 2), filter);
        }
        for (int64_t k = 0; k < group_channels; k++) {
            int64_t channel = filter / group_filters * group_channels + k;
            int64_t source = plane / dims->dims[1] * input->shape.dims[1] + channel;
            int64_t kernel = channel * group_filters + filter % group_filters;
            scatter(&frame, (float *)input->data + source * shape_product(&input->shape, 2, 4),
                    (float *)weights->data + kernel * shape_product(&weights->shape, 2, 4), output);
        }
    }
    return true;
}

static int64_t conv_transpose_macs(const graph_node *node) {
    return shape_count(&node->inputs[0]->tensor.shape) *
           shape_product(&node->inputs[1]->tensor.shape, 1, 4);
}

const op_def op_conv_transpose = {
    .name = "ConvTranspose",
    .input_count = {.min = 2, .max = 3},
    .infer = conv_transpose_infer,
    .forward = conv_transpose_forward,
    .count_macs = conv_transpose_macs,
};
