/* The weights and biases of Conv, ConvTranspose, Gemm and MatMul nodes, as the kernels need them.
 * A bias may be NULL. */
#ifndef PARE_RUNTIME_LAYERS_PARAMETERS_H
#define PARE_RUNTIME_LAYERS_PARAMETERS_H

#include "runtime/layers/convolution.h"

/* Whether the node applies constant filters, which may be quantized, to channels-last data. */
bool parameters_are_constant(const graph_node *node, const graph_value *bias);

/* Whether such a node can also run on integers, given this input. */
bool parameters_suit_integers(const graph_node *node, const graph_value *bias,
                              const operand *input);

/* Of the convolution that computes the node. */
size_t parameters_filter_count(const graph_node *node);

/* Sets the layer's weights, in `scratch`, and its biases and multipliers, in the plan's arena.
 * False when out of memory. */
bool parameters_read(plan *work, arena *scratch, const layer_match *found, convolution *layer);

/* Says that the stored weights were packed, and need take no memory for now. */
void parameters_evict(const plan *work, const graph_node *node);

#endif
