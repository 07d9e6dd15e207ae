/* How values are rounded to 8 bits: for the quantizer, and for training that imitates it. */
#ifndef PARE_GRAPH_ROUNDING_MATH_H
#define PARE_GRAPH_ROUNDING_MATH_H

#include "base/common.h"

#include <math.h>

#define WEIGHT_LIMIT 127
#define HISTOGRAM_BINS 2048

/* The product of two such scales is still a normal float. */
#define LEAST_SCALE 1e-18

/* The share by which each batch moves an observed range, as in PyTorch. */
#define RANGE_MOMENTUM 0.01F

typedef struct byte_grid {
    float scale;
    float zero_point;
} byte_grid;

SHARED_INLINE bool range_is_empty(float low, float high) {
    return ((double)fmaxf(high, 0) - fminf(low, 0)) / UINT8_MAX < LEAST_SCALE;
}

/* The range is widened to hold 0. */
SHARED_INLINE byte_grid byte_grid_of(float low, float high) {
    if (range_is_empty(low, high)) {
        return (byte_grid){1.0F / UINT8_MAX, 0};
    }
    const float scale = (float)(((double)fmaxf(high, 0) - fminf(low, 0)) / UINT8_MAX);
    return (byte_grid){scale, (float)fmin(rint(-(double)fminf(low, 0) / scale), (double)UINT8_MAX)};
}

/* Half to even, below 2^22, in a form that vectorizes on any CPU. */
SHARED_INLINE float round_small(float x) {
    return (x + 0x1.8p23F) - 0x1.8p23F;
}

SHARED_INLINE float byte_grid_round(byte_grid grid, float x) {
    float steps = x / grid.scale;
    steps = steps < -grid.zero_point ? -grid.zero_point : steps;
    steps = steps > UINT8_MAX - grid.zero_point ? UINT8_MAX - grid.zero_point : steps;
    return round_small(steps) * grid.scale;
}

/* The straight-through gradient: it passes wherever x is not clamped. */
SHARED_INLINE float byte_grid_gradient(byte_grid grid, float x, float dy) {
    const float steps = x / grid.scale + grid.zero_point;
    return fabsf(steps - 127.5F) > 128 ? 0 : dy;
}

/* The step of a filter whose largest magnitude is this. */
SHARED_INLINE float filter_step(float largest) {
    return fmaxf(largest / WEIGHT_LIMIT, (float)LEAST_SCALE);
}

/* Where a histogram counts a value. The last bin takes all that lies beyond it, and NaN. */
SHARED_INLINE int histogram_bin(float value, float factor) {
    const float position = fabsf(value) * factor;
    return position < HISTOGRAM_BINS ? (int)position : HISTOGRAM_BINS - 1;
}

/* A range that is still empty takes the batch's. */
SHARED_INLINE void range_observe(float range[2], float low, float high, bool is_symmetric) {
    const float share = range_is_empty(range[0], range[1]) ? 1 : RANGE_MOMENTUM;
    range[0] += share * ((is_symmetric ? fminf(low, -high) : low) - range[0]);
    range[1] += share * ((is_symmetric ? fmaxf(-low, high) : high) - range[1]);
}

#endif
