/* The sliding windows of nodes. */
#ifndef PARE_OPS_WINDOW_H
#define PARE_OPS_WINDOW_H

#include "ops/graph.h"
#include "ops/window_math.h"

/* Reads kernel_shape, strides, dilations, pads, auto_pad and ceil_mode for an input of shape
 * [N, C, H, W]. weights, of shape [M, C / group, KH, KW], is NULL for pooling.
 * A ConvTranspose gets the window of the convolution that it transposes, so its own input is that
 * window's output. */
pare_status window_read(const graph_node *node, const shape *input, const shape *weights,
                        window *out, pare_error *error);

/* The window of a node that was inferred. */
window window_of(const graph_node *node);

/* How much of the padded input the outputs read. */
static inline int window_extent(const window_axis *axis) {
    return (axis->output - 1) * axis->stride + (axis->kernel - 1) * axis->dilation + 1;
}

/* Whether a Conv could have the window of this ConvTranspose: not if that pads its output by its
 * stride or more. */
static inline bool window_fits_convolution(const window *frame) {
    bool fits = true;
    for (int i = 0; i < 2; i++) {
        const window_axis *axis = i == 0 ? &frame->y : &frame->x;
        const int spare = axis->pad_begin + axis->input + axis->pad_end - window_extent(axis);
        fits &= axis->pad_begin >= 0 && axis->pad_end >= 0 && spare >= 0 && spare < axis->stride;
    }
    return fits;
}

#endif
