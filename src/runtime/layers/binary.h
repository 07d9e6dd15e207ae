/* Convolutions of two-bit codes with one-bit weights. */
#ifndef PARE_RUNTIME_LAYERS_BINARY_H
#define PARE_RUNTIME_LAYERS_BINARY_H

#include "runtime/layers/convolution.h"

/* The compiler gives a Conv this attribute when its input is codes of 0 to CODE_LIMIT, its weights
 * are 1 and -1, each behind DequantizeLinear, and it has a shape that the kernels take. */
#define BINARY_ATTRIBUTE "is_binary"

/* And a Levels node this one when such a Conv reads its codes, which are then packed at once. */
#define PACKING_ATTRIBUTE "is_packed"

bool binary_takes_shape(const graph_node *conv);

/* With the signed sum s of its codes, a filter gives s * factor + bias. */
typedef struct binary_filter {
    double factor;
    double bias;
} binary_filter;

/* What such a convolution has besides. Its weights are int8. */
typedef struct binary_rule {
    const binary_filter *filters;
    int steps; /* Of the output's codes; 0 when it is floats. */
    double steps_in_unit;
} binary_rule;

#endif
