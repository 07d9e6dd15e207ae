/* Recognises the chains of nodes that one operation can compute. Chains are read backwards from
 * their last node, so all their inputs are ready when that node's turn comes. */
#ifndef PARE_FUSE_CHAIN_H
#define PARE_FUSE_CHAIN_H

#include "kernels/elements.h"
#include "ops/graph.h"

/* The compiler gives a DequantizeLinear this attribute when no byte that it reads can exceed it. */
#define TOP_ATTRIBUTE "top"

/* A tensor as the kernels see it: floats, or uint8 that stand for (byte - zero_point) * scale. */
typedef struct operand {
    const graph_value *value;
    float scale;
    int32_t zero_point;
    bool is_quantized;
    uint8_t top; /* The largest byte that it can hold. */

    /* Only in wide operands and chains: a conversion that has a scale and a zero point for each
     * index of `channel_axis`. Those above are then the first channel's. */
    int channel_axis;
    const graph_node *by_channel;
} operand;

/* A value, and what may follow it: an activation; or a clamp, then QuantizeLinear, a Clip of its
 * bytes, and a curve from those bytes to others. Each part may be missing. */
typedef struct chain {
    const graph_value *start;
    const graph_node *core; /* What makes `start`, if nothing else needs that. */
    float low;
    float high;
    activation activation;
    int32_t least_byte; /* The bounds of that Clip. */
    int32_t most_byte;
    operand output; /* Before the curve. */
    bool has_curve;
} chain;

/* The longest chain that ends in the node. Without any of those, the node itself is its core. */
chain chain_ending_at(const graph_node *last);

/* For layers that can also do an activation before the quantizer, and a quantizer with a scale for
 * each channel. Takes the chain that ends in the node, and yields one at least as long. */
chain chain_widened(const chain *narrow, const graph_node *last);

/* Whether an epilogue's rounding can do all of it. */
static inline bool chain_only_rounds(const chain *fused) {
    return fused->activation.kind == ACTIVATION_NONE && !fused->has_curve;
}

/* The node that makes a value which only one node needs, or NULL. */
const graph_node *private_producer(const graph_value *value);

/* The bytes behind a value that DequantizeLinear makes with one scale; otherwise the floats. */
operand operand_behind(const graph_value *value);

/* The same, but the bytes may have a scale for each channel. */
operand wide_operand_behind(const graph_value *value);

/* Of any operand. Floats have the scale 1 and the zero point 0. */
float operand_scale(const operand *source, size_t channel);
int32_t operand_zero_point(const operand *source, size_t channel);

/* The integer side of a QuantizeLinear or DequantizeLinear node. False unless it is uint8,
 * with one known, positive scale. */
bool operand_of_conversion(const graph_node *node, operand *out);
bool wide_operand_of_conversion(const graph_node *node, operand *out);

/* Whether two operands of one shape are both floats, or have the same scales and zero points. */
bool operands_round_alike(const operand *a, const operand *b);

/* Whether every channel has the first one's zero point. */
bool operand_has_one_zero_point(const operand *source);

/* How many scales an operand has. */
size_t operand_scale_count(const operand *source);

/* The chain's clamp, in units of its output's scale if that is quantized. */
rounding chain_channel_rounding(const chain *fused, size_t channel);

static inline rounding chain_rounding(const chain *fused) {
    return chain_channel_rounding(fused, 0);
}

/* The bounds of a Clip of uint8, if they are known and in order. False for any other node. */
bool byte_clip_bounds(const graph_node *node, int32_t *least, int32_t *most);

static inline number_format operand_format(const operand *source) {
    return (number_format){source->is_quantized, source->zero_point,
                           source->is_quantized ? source->scale : 1};
}

/* Whether a node adds two float tensors of one shape. */
bool is_plain_sum(const graph_node *node);

#endif
