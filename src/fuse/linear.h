/* The patterns of linear layers: a Conv, ConvTranspose, Gemm or MatMul with constant weights, and
 * what follows it. In a match, `inner.core` is that node. */
#ifndef PARE_FUSE_LINEAR_H
#define PARE_FUSE_LINEAR_H

#include "fuse/match.h"

/* The compiler gives a Conv this attribute when its input is codes of 0 to CODE_LIMIT, its weights
 * are 1 and -1, each behind DequantizeLinear, and it has a shape that the kernels take. */
#define BINARY_ATTRIBUTE "is_binary"

/* And this one when rounding its bias to a step of its integer sums would be too coarse. */
#define FLOAT_BIAS_ATTRIBUTE "has_float_bias"

/* And a Levels node this one when such a Conv reads its codes, which are then packed at once. */
#define PACKING_ATTRIBUTE "is_packed"

/* The inputs of these matches. The residual may have no value. */
enum {
    LINEAR_RESIDUAL,
    LINEAR_INPUT
};

/* A layer, its bias and its chain; or the sum of that and a residual or an addend, and the sum's
 * chain. Chains and operands are wide. The input is quantized if the layer can be computed in int32
 * without overflow. */
bool match_linear(graph_match *found);

/* The constant, with one number for each channel or for all, that such a sum adds; or NULL. ONNX
 * Runtime's quantizer rounds a MatMul's output before it adds the bias. */
const graph_value *linear_addend(const graph_match *found);

/* The layer's output as such a sum reads it. Its scales may differ from those of the layer's own
 * quantizer, where that one also scales the channels. */
operand linear_own_term(const graph_match *found);

/* A binary Conv and the rounding to codes after it; or, where it gives floats, a residual and an
 * activation. */
bool match_binary(graph_match *found);

/* A constant whose element i stands for (stored[i] - zero_points[c]) * scales[c], where c is its
 * index along `axis`. Floats have no scales. */
typedef struct scaled_constant {
    const tensor *stored;
    const tensor *scales;
    const tensor *zero_points;
    int axis;
} scaled_constant;

/* False for a value that is neither a constant nor one behind DequantizeLinear. */
bool scaled_constant_of(const graph_value *value, scaled_constant *out);
float scaled_constant_scale(const scaled_constant *source, size_t filter);
int64_t scaled_constant_zero_point(const scaled_constant *source, size_t filter);

/* Element i of a vector. One of a single element has it for every i. */
double scaled_constant_at(const scaled_constant *source, size_t index);

/* The layer that a node is, or whose bias it adds; NULL if it is neither. The bias may be NULL. */
const graph_node *linear_core_of(const graph_node *node, const graph_value **bias);

/* The axis of a layer's output that counts its filters. */
int linear_channel_axis(const graph_node *node);

/* The axis of the weights along which they can have scales. A grouped ConvTranspose uses those
 * again for each group. */
int linear_filter_axis(const graph_node *node);
size_t linear_output_channels(const graph_node *node);

/* One output channel's bias: as a number, and in units of the integer sums. A bias stored with
 * that very scale comes back as it was stored. */
double linear_bias(const graph_match *found, size_t channel);
double linear_integer_bias(const graph_match *found, size_t channel);

/* For an integer layer: what one unit of an output channel's sums stands for. */
float linear_sum_scale(const graph_match *found, size_t channel);

/* The input channel whose scale and zero point go with an output channel. */
size_t linear_input_channel(const graph_match *found, size_t channel);

/* Whether the biases may be rounded, and no sum can then pass an int32. */
bool linear_biases_fit(const graph_match *found);

#endif
