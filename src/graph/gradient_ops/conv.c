/* The gradients of Conv. */
#include "graph/gradient_ops.h"

/* Where one filter meets one input plane of one image. */
typedef struct conv_place {
    int64_t x;
    int64_t weights;
    int64_t dy;
} conv_place;

static conv_place place_of(const graph_node *node, int64_t image, int64_t filter, int64_t channel) {
    const shape *x = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    const shape *dy = &node->inputs[2]->tensor.shape;
    int64_t group = filter / (weights->dims[0] / node_int(node, "group", 1));
    return (conv_place){
        .x = (image * x->dims[1] + group * weights->dims[1] + channel) * shape_product(x, 2, 4),
        .weights = (filter * weights->dims[1] + channel) * shape_product(weights, 2, 4),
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
    for (int row = 0; row < frame->y.output; row++) {
        for (int column = 0; column < frame->x.output; column++, dy++) {
            for (int tap_y = 0, tap = 0; tap_y < frame->y.kernel; tap_y++) {
                for (int tap_x = 0; tap_x < frame->x.kernel; tap_x++, tap++) {
                    int64_t pixel = window_pixel(frame, row, column, tap_y, tap_x);
                    if (pixel >= 0) {
                        output[is_for_input ? pixel : tap] +=
                            *dy * (is_for_input ? filter[tap] : x[pixel]);
                    }
                }
            }
        }
    }
}

static bool conv_gradient_forward(const graph_node *node) {
    const window frame = window_of(node);
    const shape *weights = &node->inputs[1]->tensor.shape;
    op_clear_output(node);
    for (int64_t image = 0; image < node->inputs[0]->tensor.shape.dims[0]; image++) {
        for (int64_t filter = 0; filter < weights->dims[0]; filter++) {
            for (int64_t channel = 0; channel < weights->dims[1]; channel++) {
                send_back(node, &frame, place_of(node, image, filter, channel));
            }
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
