/* Recognises the chains of nodes that one operation can compute. Chains are read backwards from
 * their last node, so all their inputs are ready when that node's turn comes. */
#ifndef PARE_FUSE_CHAIN_H
#define PARE_FUSE_CHAIN_H

#include "kernels/elements.h"
#include "ops/graph.h"

/* A tensor as the kernels see it: floats, or uint8 that stand for (byte - zero_point) * scale. */
typedef struct operand {
    const graph_value *value;
    bool is_quantized;
    float scale;
    int32_t zero_point;
} operand;

/* A value, and what may follow it: an activation; or a clamp, then QuantizeLinear, then a curve
 * from those bytes to others. */
typedef struct chain {
    const graph_value *start;
    const graph_node *core; /* What makes `start`, if nothing else needs that. */
    float low;
    float high;
    activation activation;
    operand output; /* Before the curve. */
    bool has_curve;
} chain;

/* The longest chain that ends in the node. Without any of those, the node itself is its core. */
chain chain_ending_at(const graph_node *last);

/* Whether an epilogue's rounding can do all of it. */
static inline bool chain_only_rounds(const chain *fused) {
    return fused->activation.kind == ACTIVATION_NONE && !fused->has_curve;
}

/* The node that makes a value which only one node needs, or NULL. */
const graph_node *private_producer(const graph_value *value);

/* The bytes behind a value that DequantizeLinear makes with one scale; otherwise the floats. */
operand operand_behind(const graph_value *value);

/* The integer side of a QuantizeLinear or DequantizeLinear node. False unless it is uint8,
 * with one known, positive scale. */
bool operand_of_conversion(const graph_node *node, operand *out);

/* The chain's clamp, in units of its output's scale if that is quantized. */
rounding chain_rounding(const chain *fused);

static inline number_format operand_format(const operand *source) {
    return (number_format){source->is_quantized, source->zero_point,
                           source->is_quantized ? source->scale : 1};
}

/* Whether a node adds two float tensors of one shape. */
bool is_plain_sum(const graph_node *node);

#endif
