/* Rewrites a graph into the forms that the engine's layers take. Each pass takes an inferred graph,
 * and leaves it so. */
#ifndef PARE_COMPILER_LOWER_H
#define PARE_COMPILER_LOWER_H

#include "ops/graph.h"

/* Levels come to give codes, and weights of one magnitude in each filter become signs, both behind
 * DequantizeLinear. */
pare_status lower_low_bit(graph *network, pare_error *error);

/* Rewrites each ConvInteger and MatMulInteger whose sums are cast to floats, as dynamic
 * quantization and SparseML have them. */
pare_status lower_integer_products(graph *network, pare_error *error);

/* Folds constants that scale or shift each channel into the layer, the layer normalization or the
 * quantizer beside them. Results change by float rounding. */
pare_status lower_affine_nodes(graph *network, pare_error *error);

/* Makes more of a quantized graph run on bytes. No result changes. */
pare_status lower_quantization(graph *network, pare_error *error);

/* Its first part: the kernels take uint8, so int8 activations are raised by 128. */
pare_status lower_signed_activations(graph *network, pare_error *error);

/* Its last part: gives each DequantizeLinear whose bytes stay below 255 its TOP_ATTRIBUTE, and
 * drops the Clips of bytes that change nothing. */
pare_status lower_byte_tops(graph *network, pare_error *error);

#endif
