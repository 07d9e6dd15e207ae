/* The gradients of pooling. */
#include "graph/gradient_ops.h"

window pool_gradient_window(const graph_node *node) {
    window frame = {0};
    window_read(node, &node->inputs[0]->tensor.shape, NULL, &frame, NULL);
    return frame;
}

/* Of equal maxima the first wins, as in PyTorch. */
static void send_to_maximum(const window *frame, int y, int x, const float *input, float dy,
                            float *dx) {
    int64_t winner = -1;
    for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
        int64_t pixel = window_pixel(frame, y, x, tap / frame->x.kernel, tap % frame->x.kernel);
        if (pixel >= 0 && (winner < 0 || input[pixel] > input[winner])) {
            winner = pixel;
        }
    }
    if (winner >= 0) {
        dx[winner] += dy;
    }
}

static void send_to_all(const window *frame, int y, int x, float share, float *dx) {
    for (int tap = 0; tap < frame->y.kernel * frame->x.kernel; tap++) {
        int64_t pixel = window_pixel(frame, y, x, tap / frame->x.kernel, tap % frame->x.kernel);
        if (pixel >= 0) {
            dx[pixel] += share;
        }
    }
}

static bool pool_gradient_forward(const graph_node *node) {
    const window frame = pool_gradient_window(node);
    const shape *dims = &op_output(node)->shape;
    const bool counts_padding = node_int(node, "count_include_pad", 0) != 0;
    const float *dy = op_floats(node, 1);
    op_clear_output(node);
    for (int64_t start = 0; start < shape_count(dims); start += shape_product(dims, 2, 4)) {
        float *dx = (float *)op_output(node)->data + start;
        for (int y = 0; y < frame.y.output; y++) {
            for (int x = 0; x < frame.x.output; x++, dy++) {
                if (node->op == &op_max_pool_gradient) {
                    send_to_maximum(&frame, y, x, op_floats(node, 0) + start, *dy, dx);
                } else {
                    float divisor = (float)window_divisor(&frame, y, x, counts_padding);
                    send_to_all(&frame, y, x, *dy / divisor, dx);
                }
            }
        }
    }
    return true;
}

const op_def op_max_pool_gradient = {
    .name = "MaxPoolGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = op_infer_like_input,
    .forward = pool_gradient_forward,
};

const op_def op_average_pool_gradient = {
    .name = "AveragePoolGradient",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = pool_gradient_forward,
};
