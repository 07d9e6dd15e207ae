/* Where a Resize node's outputs lie in its input. */
#ifndef PARE_OPS_RESIZE_H
#define PARE_OPS_RESIZE_H

#include "ops/graph.h"

/* The `a` of Keys' kernel in PyTorch, OpenCV and by ONNX's default. */
#define CUBIC_USUAL_SHARPNESS (-0.75F)

/* Keys' cubic convolution kernel, for a distance from 0 on. */
static inline double cubic_weight(double distance, double a) {
    if (distance <= 1) {
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    }
    return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

typedef enum resize_method {
    RESIZE_METHOD_NEAREST,
    RESIZE_METHOD_LINEAR,
    RESIZE_METHOD_CUBIC,
} resize_method;

typedef struct resize_mapping {
    shape input;
    shape output;
    double scales[RANK_LIMIT];
    int coordinates; /* Indices into the lists of modes. */
    int rounding;
    resize_method method;
    float sharpness;       /* The `a` of the cubic kernel. */
    bool antialiases;      /* Shrinking widens the kernel. */
    bool excludes_outside; /* What lies outside has no weight; otherwise the edge stands for it. */
    bool is_copy;

    /* The output covers the input from starts to ends, as shares. That may reach outside it. */
    bool crops;
    float starts[RANK_LIMIT];
    float ends[RANK_LIMIT];
} resize_mapping;

/* Along one axis, an output is the sum over i < count of input[first + i] * resize_weight(i). The
 * count is 0 only where a crop lies outside the input. */
typedef struct resize_span {
    int64_t first;
    int64_t count;
    float center;
    double stretch; /* Of the kernel. */
    double total;   /* Of the weights before they are normalized. */
} resize_span;

/* For a node that was inferred. */
resize_mapping resize_mapping_of(const graph_node *node);

/* Whether each index of the axis is its own source. */
bool resize_keeps_axis(const resize_mapping *mapping, int axis);

resize_span resize_span_of(const resize_mapping *mapping, int axis, int64_t position);
double resize_weight(const resize_mapping *mapping, int axis, const resize_span *taps, int64_t i);

/* No span along the axis is longer. */
int64_t resize_span_limit(const resize_mapping *mapping, int axis);

#endif
