/* Chains of nodes that only move elements: reshapes, transpositions, slices, joins and padding.
 * However long, a chain is one list of strided copies from the tensors that enter it. */
#ifndef PARE_FUSE_MOVES_H
#define PARE_FUSE_MOVES_H

#include "fuse/match.h"

#define MOVE_NODE_LIMIT 24

/* The source of a piece that is padding of zeros. */
#define MOVE_FROM_ZEROS SIZE_MAX

/* Whether an inferred node is such a move, of floats or of bytes. */
bool node_is_move(const graph_node *node);

/* How many of its first inputs hold the elements that it moves. */
size_t move_input_count(const graph_node *node);

typedef struct move_chain {
    const graph_node *nodes[MOVE_NODE_LIMIT]; /* Last first. */
    size_t node_count;
} move_chain;

/* The longest chain that ends in a move. */
move_chain move_chain_ending_at(const graph_node *last);

/* Whether the chain makes the value, and nothing else needs its elements. */
bool move_chain_contains(const move_chain *moves, const graph_value *value);

/* A match_pattern. It leaves out the outputs that nothing reads, and gives the others `pieces`. */
bool match_moves(graph_match *found);

#endif
