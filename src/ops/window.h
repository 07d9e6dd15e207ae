/* The sliding window of a two-dimensional convolution or pooling. */
#ifndef PARE_OPS_WINDOW_H
#define PARE_OPS_WINDOW_H

#include "ops/graph.h"

typedef struct window_axis {
    int input;
    int output;
    int kernel;
    int stride;
    int dilation; /* 1 when the taps are adjacent. */
    int pad_begin;
    int pad_end;
} window_axis;

typedef struct window {
    window_axis y;
    window_axis x;
} window;

/* Reads kernel_shape, strides, dilations, pads, auto_pad and ceil_mode for an input of shape
 * [N, C, H, W]. weights, of shape [M, C / group, KH, KW], is NULL for pooling.
 * A ConvTranspose gets the window of the convolution that it transposes, so its own input is that
 * window's output. */
pare_status window_read(const graph_node *node, const shape *input, const shape *weights,
                        window *out, pare_error *error);

/* The window of a node that was inferred. */
window window_of(const graph_node *node);

/* Where a tap of an output position falls; outside 0 .. input - 1 it is in the padding. */
static inline int window_tap(const window_axis *axis, int position, int tap) {
    return position * axis->stride - axis->pad_begin + tap * axis->dilation;
}

/* The input pixel, counted along rows, under one tap of output (y, x); -1 in the padding. */
static inline int64_t window_pixel(const window *frame, int y, int x, int tap_y, int tap_x) {
    int row = window_tap(&frame->y, y, tap_y);
    int column = window_tap(&frame->x, x, tap_x);
    bool is_inside = row >= 0 && row < frame->y.input && column >= 0 && column < frame->x.input;
    return is_inside ? (int64_t)row * frame->x.input + column : -1;
}

static inline int window_counted_taps(const window_axis *axis, int position, bool counts_padding) {
    int first = counts_padding ? -axis->pad_begin : 0;
    int end = axis->input + (counts_padding ? axis->pad_end : 0);
    int count = 0;
    for (int tap = 0; tap < axis->kernel; tap++) {
        int place = window_tap(axis, position, tap);
        count += place >= first && place < end;
    }
    return count;
}

/* What an average divides by. What ceil_mode adds past the padding never counts. */
static inline int window_divisor(const window *frame, int y, int x, bool counts_padding) {
    int count = window_counted_taps(&frame->y, y, counts_padding) *
                window_counted_taps(&frame->x, x, counts_padding);
    return MAX(count, 1);
}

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
