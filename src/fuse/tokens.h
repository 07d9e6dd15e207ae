/* Leaves out the tokens that no output reads. A ViT classifies by its first token alone, so past
 * the last block's keys and values, the others need no computing. */
#ifndef PARE_FUSE_TOKENS_H
#define PARE_FUSE_TOKENS_H

#include "ops/graph.h"

/* Where a Gather or a Slice reads at most half of the rows of a matrix product, through nodes that
 * keep those rows apart, the product and those nodes come to compute only these.
 *
 * Takes a graph that is inferred for the shapes that it will run at, and leaves it linked. The
 * targets of its Reshapes are then out of date, so only its tail may be inferred again. */
pare_status graph_drop_unread_tokens(graph *network, pare_error *error);

#endif
