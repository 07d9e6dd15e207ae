/* What other parts need to know of the operators that rearrange elements. */
#ifndef PARE_OPS_MOVEMENT_H
#define PARE_OPS_MOVEMENT_H

#include "ops/graph.h"
#include "ops/strides.h"

/* DepthToSpace and SpaceToDepth are each a transposition of six axes. Gives those of an inferred
 * node's output, and returns its input's steps along them. */
strides blocks_as_transposition(const graph_node *node, shape *axes);

#endif
