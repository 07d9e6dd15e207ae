/* Reductions of floats, with what comes before them in a norm. */
#ifndef PARE_FUSE_REDUCTION_H
#define PARE_FUSE_REDUCTION_H

#include "fuse/match.h"
#include "kernels/images.h"

/* The x of a node that is x * x or x ^ 2; otherwise NULL. The node may be NULL. */
const graph_value *squared_value(const graph_node *node);

/* A Reduce node, or global pooling. A sum or a mean takes in a square or an Abs before it, and each
 * a dequantizer. */
bool match_reduction(graph_match *found);
reduction_kind reduction_kind_of(const graph_node *node);
unsigned reduction_axes(const graph_node *node); /* A bit for each. */
bool reduction_averages(const graph_node *node);

#endif
