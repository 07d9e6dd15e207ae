/* GridSample reads x [N, C, H, W] at the points of a grid [N, H', W', 2], and gives [N, C, H', W'].
 * A point lists the last axis first, and -1 and 1 are the edges. Volumes have one more axis. */
#ifndef PARE_OPS_GRID_SAMPLE_H
#define PARE_OPS_GRID_SAMPLE_H

#include "ops/graph.h"

#define GRID_TAP_LIMIT 64 /* Four along each axis. */

/* Farther out, a float has no fraction left, and an index could overflow. */
#define GRID_REACH 0x1p30F

typedef enum grid_method {
    GRID_LINEAR,
    GRID_CUBIC,
    GRID_NEAREST,
    GRID_METHOD_COUNT,
} grid_method;

typedef enum grid_padding {
    GRID_ZEROS,
    GRID_BORDER,
    GRID_REFLECTION,
} grid_padding;

typedef struct grid_sampler {
    grid_method method;
    grid_padding padding;
    bool aligns_corners; /* The edges are the centres of the outer pixels, not their far sides. */
} grid_sampler;

/* A sample is the sum of plane[offsets[i]] * weights[i]. */
typedef struct grid_taps {
    int count;
    int64_t offsets[GRID_TAP_LIMIT];
    float weights[GRID_TAP_LIMIT];
} grid_taps;

pare_status grid_sampler_read(const graph_node *node, grid_sampler *out, pare_error *error);

/* A coordinate in pixels, along an axis that has `size` of them. NaN lies far before the first. */
static inline float grid_place(const grid_sampler *sampler, float coordinate, int64_t size) {
    const float place = sampler->aligns_corners ? (coordinate + 1) / 2 * (float)(size - 1)
                                                : ((coordinate + 1) * (float)size - 1) / 2;
    return place > -GRID_REACH ? MIN(place, GRID_REACH) : -GRID_REACH;
}

/* The taps of one point in an input of this shape. */
void grid_taps_of(const grid_sampler *sampler, const shape *dims, const float *point,
                  grid_taps *out);

#endif
