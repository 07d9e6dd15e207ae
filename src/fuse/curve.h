/* Curves: series of element-wise nodes that together are a function of one tensor. They are known
 * by their values, not by their operators, as every exporter spells an activation differently. */
#ifndef PARE_FUSE_CURVE_H
#define PARE_FUSE_CURVE_H

#include "kernels/kernels.h"
#include "ops/graph.h"

#define CURVE_NODE_LIMIT 32
#define CURVE_POINTS 256

typedef struct curve {
    const graph_value *source;
    bool is_private;                           /* No other node needs the source. */
    const graph_node *nodes[CURVE_NODE_LIMIT]; /* Last first. */
    size_t node_count;
} curve;

/* The longest curve from bytes to the node's bytes. False if there is none. */
bool curve_of_bytes(const graph_node *last, curve *out);
void curve_tabulate(const curve *bytes, uint8_t table[CURVE_POINTS]);

/* The longest curve ending in the node that is an activation of the kernels. */
bool curve_of_activation(const graph_node *last, curve *out, activation *rule);

/* The same for one whose constants may be rounded, as 0.7979 for the square root of 2 / pi. The
 * rule then describes the curve, but cannot take its place. */
bool curve_like_activation(const graph_node *last, curve *out, activation *rule);

#endif
