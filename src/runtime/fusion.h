/* Recognises the chains of nodes that one operation can compute. Chains are read backwards from
 * their last node, so all their inputs are ready when that node's turn comes. */
#ifndef PARE_RUNTIME_FUSION_H
#define PARE_RUNTIME_FUSION_H

#include "kernels/kernels.h"
#include "ops/graph.h"

/* A tensor as the kernels see it: floats, or bytes that stand for (byte - zero_point) * scale. The
 * zero point of an int8 tensor is raised by 128, as its bytes are. */
typedef struct operand {
    const graph_value *value;
    bool is_quantized;
    float scale;
    int32_t zero_point;
} operand;

/* core, then optionally a clamp, then optionally QuantizeLinear. */
typedef struct chain {
    const graph_node *core;
    float low;
    float high;
    operand output;
} chain;

/* The longest chain that ends in the node. Without a clamp or quantizer it is the node alone. */
chain chain_ending_at(const graph_node *last);

/* The node that makes a value which nothing else needs, or NULL. */
const graph_node *private_producer(const graph_value *value);

/* The bytes behind a value that DequantizeLinear makes with one scale; otherwise the floats. */
operand operand_behind(const graph_value *value);

/* The integer side of a QuantizeLinear or DequantizeLinear node. False unless it is 8 bits wide,
 * with one known, positive scale. */
bool operand_of_conversion(const graph_node *node, operand *out);

/* The chain's clamp, in units of its output's scale if that is quantized. */
rounding chain_rounding(const chain *fused);

/* Whether a node adds two float tensors of one shape. */
bool is_plain_sum(const graph_node *node);

quantized_sum quantized_sum_of(const operand *a, const operand *b, const operand *output);

#endif
