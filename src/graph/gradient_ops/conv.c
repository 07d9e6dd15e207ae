/* The gradients of Conv. */
#include "graph/gradient_ops.h"

/* Where one filter meets the planes of its group in one image. */
typedef struct conv_place {
    int64_t x;
    int64_t weights;
    int64_t dy;
} conv_place;

static conv_place place_of(const graph_node *node, int64_t image, int64_t filter) {
    const shape *x = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    const shape *dy = &node->inputs[2]->tensor.shape;
    int64_t group = filter / (weights->dims[0] / node_int(node, "group", 1));
    return (conv_place){
        .x = (image * x->dims[1] + group * weights->dims[1]) * shape_product(x, 2, 4),
        .weights = filter * shape_product(weights, 1, 4),
        .dy = (image * dy->dims[1] + filter) * shape_product(dy, 2, 4),
    };
}

/* Each product x * weight of the forward pass sends dy back to one factor, times the other. */
static void send_back(const graph_node *node, const window *frame, conv_place place) {
    const bool is_for_input = node->op == &op_conv_input_gradient;
    const float *x = op_floats(node, 0) + place.x;
    const float *filter = op_floats(node, 1) + place.weights;
    const float *dy = op_floats(node, 2) + place.dy;
    float *output = (float *)op_output(node)->data + (is_for_input ? place.x : place.weights);
    const int64_t channels = node->inputs[1]->tensor.shape.dims[1];
    const int64_t plane_size = (int64_t)frame->y.input * frame->x.input;
    const int taps = frame->y.kernel * frame->x.kernel;
    for (int row = 0; row < frame->y.output; row++) {
        for (int column = 0; column < frame->x.output; column++, dy++) {
            for (int tap = 0; tap < taps; tap++) {
                const int64_t pixel =
                    window_pixel(frame, row, column, tap / frame->x.kernel, tap % frame->x.kernel);
                for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
                    const int64_t in_x = c * plane_size + pixel;
                    const int64_t in_filter = c * taps + tap;
                    output[is_for_input ? in_x : in_filter] +=
                        *dy * (is_for_input ? filter[in_filter] : x[in_x]);
                }
            }
        }
    }
}

static bool conv_gradient_forward(const graph_node *node) {
    const window frame = window_of(node);
    op_clear_output(node);
    for (int64_t image = 0; image < node->inputs[0]->tensor.shape.dims[0]; image++) {
        for (int64_t filter = 0; filter < node->inputs[1]->tensor.shape.dims[0]; filter++) {
            send_back(node, &frame, place_of(node, image, filter));
        }
    }
    return true;
}

const op_def op_conv_input_gradient = {
    .name = "ConvInputGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = op_infer_like_input,
    .forward = conv_gradient_forward,
};

static pare_status weight_gradient_infer(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, node->inputs[1]->tensor.shape);
}

const op_def op_conv_weight_gradient = {
    .name = "ConvWeightGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = weight_gradient_infer,
    .forward = conv_gradient_forward,
};
