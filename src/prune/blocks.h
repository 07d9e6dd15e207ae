/* Residual blocks, which a network can do without as a whole. */
#ifndef PARE_PRUNE_BLOCKS_H
#define PARE_PRUNE_BLOCKS_H

#include "ops/graph.h"

/* A sum of a shortcut and a branch that nothing else reads. The branch is the side with more work.
 */
typedef struct residual_block {
    graph_node *sum;
    size_t shortcut;        /* Which of its inputs. */
    bool *is_inside;        /* By node index: those of the branch. */
    const graph_node *last; /* The branch's last layer, which names the block. */
} residual_block;

typedef struct block_list {
    residual_block *blocks;
    size_t count;
} block_list;

/* For an inferred graph. The list lives in `memory`. */
pare_status blocks_find(const graph *network, arena *memory, block_list *out, pare_error *error);

/* Removes each block whose branch has one of the layers, which must each be in one. Leaves the
 * graph inferred. */
pare_status blocks_drop(graph *network, const char *const *layers, size_t count, pare_error *error);

#endif
