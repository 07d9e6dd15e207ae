/* The sliding window of a two-dimensional convolution or pooling. */
#ifndef PARE_OPS_WINDOW_MATH_H
#define PARE_OPS_WINDOW_MATH_H

#include "base/common.h"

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

/* Where a tap of an output position falls; outside 0 .. input - 1 it is in the padding. */
SHARED_INLINE int window_tap(const window_axis *axis, int position, int tap) {
    return position * axis->stride - axis->pad_begin + tap * axis->dilation;
}

/* The input pixel, counted along rows, under one tap of output (y, x); -1 in the padding. */
SHARED_INLINE int64_t window_pixel(const window *frame, int y, int x, int tap_y, int tap_x) {
    int row = window_tap(&frame->y, y, tap_y);
    int column = window_tap(&frame->x, x, tap_x);
    bool is_inside = row >= 0 && row < frame->y.input && column >= 0 && column < frame->x.input;
    return is_inside ? (int64_t)row * frame->x.input + column : -1;
}

SHARED_INLINE int window_counted_taps(const window_axis *axis, int position, bool counts_padding) {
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
SHARED_INLINE int window_divisor(const window *frame, int y, int x, bool counts_padding) {
    int count = window_counted_taps(&frame->y, y, counts_padding) *
                window_counted_taps(&frame->x, x, counts_padding);
    return MAX(count, 1);
}

SHARED_INLINE bool window_holds(const window_axis *axis, int place) {
    return place >= 0 && place < axis->input;
}

/* The output position whose given tap falls on an input position, or -1. */
SHARED_INLINE int window_position_reading(const window_axis *axis, int place, int tap) {
    int distance = place + axis->pad_begin - tap * axis->dilation;
    int position = distance / axis->stride;
    return distance >= 0 && distance % axis->stride == 0 && position < axis->output ? position : -1;
}

#endif
