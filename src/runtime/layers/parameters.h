/* The weights and biases of Conv, Gemm and MatMul nodes, as the kernels need them. */
#ifndef PARE_RUNTIME_LAYERS_PARAMETERS_H
#define PARE_RUNTIME_LAYERS_PARAMETERS_H

#include "runtime/layers/convolution.h"

/* Whether the node applies constant filters, which may be quantized, to channels-last data. */
bool parameters_are_constant(const graph_node *node);

/* Whether such a node can also run on integers, given this input. */
bool parameters_suit_integers(const graph_node *node, const operand *input);

size_t parameters_filter_count(const graph_node *node);

/* Sets the layer's weights, in `scratch`, and its biases and multipliers, in the plan's arena.
 * output_scale is 1 for an output of floats. False when out of memory. */
bool parameters_read(plan *work, arena *scratch, const graph_node *node, const operand *input,
                     float output_scale, convolution *layer);

#endif
