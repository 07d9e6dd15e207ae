/* Covers a graph with matches: groups of nodes that can each be computed as one. What a group is
 * computed on, and how its tensors lie in memory, is left to the caller. */
#ifndef PARE_FUSE_MATCH_H
#define PARE_FUSE_MATCH_H

#include "fuse/chain.h"
#include "fuse/pieces.h"

/* A pattern has room for at least this many inputs, and for this many more outputs. */
#define MATCH_TENSOR_ROOM 6

/* A match is known by its border: it stands for all the nodes between its inputs and its outputs,
 * however many of them do real work. Those nodes need no match of their own, unless another match
 * reads a value from among them. */
typedef struct graph_match {
    size_t pattern; /* Its place in the list; the length of the list for a node that none took. */
    const graph_node *last;
    chain chain;                  /* The one that ends in `last`. */
    const bool *are_outputs_read; /* Whether anything needs each of the outputs of `last`. */
    arena *memory; /* For a pattern that needs more room. It lasts as long as the match. */

    /* What it reads in each run, so not the weights. Some may have no value. If a pattern sets
     * none, they are the inputs of `last`. */
    operand *inputs;
    size_t input_count;

    /* Those of `last`. A pattern may append outputs of earlier nodes. The match then takes the
     * turn of the earliest, so all its inputs must be made before that node. */
    const graph_value **outputs;
    size_t output_count;

    /* For fuse/linear.h: the layer's own chain, which is the one before a fused sum; its bias. */
    chain inner;
    const graph_value *bias;

    /* For fuse/moves.h: a list for each output, whose pieces' sources are among the inputs. */
    const piece_list *pieces;
} graph_match;

/* Given `last` and its chain, says whether they end this pattern, and if so sets the border. */
typedef bool match_pattern(graph_match *found);

typedef struct match_list {
    graph_match *matches; /* Each after those that it reads from. */
    size_t count;
} match_list;

/* Takes an inferred graph. Nodes whose inputs are all known are computed here, and get no match;
 * nor do those that no output needs. Each other node, from the last one back, goes to the first
 * pattern that takes it, and none takes a node of the tail. A pattern may be NULL. The list lies in
 * `memory`. */
pare_status graph_cover(const graph *network, match_pattern *const *patterns, size_t pattern_count,
                        arena *memory, match_list *out, pare_error *error);

#endif
