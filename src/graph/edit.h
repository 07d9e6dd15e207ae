/* Rewriting a graph. Edit freely, then call graph_tidy. */
#ifndef PARE_GRAPH_EDIT_H
#define PARE_GRAPH_EDIT_H

#include "ops/graph.h"

/* Makes the readers of `old`, as of the last graph_link, read `replacement`. A graph output keeps
 * its value. */
void graph_replace_uses(graph *network, graph_value *old, graph_value *replacement);

/* Removes a node whose one output equals `source`, which its readers then read. A graph output
 * keeps its name. Needs a linked graph. */
void graph_bypass_node(graph *network, graph_node *node, graph_value *source);

/* Makes `value` the node's first output, in place of the one it has. */
void node_replace_output(graph_node *node, graph_value *value);

/* Makes the node one of another operator, with this one input and no attributes. Accepts NULL. */
void node_become(graph_node *node, const op_def *op, graph_value *input);

/* Replaces an input, and keeps the graph linked. */
void node_redirect_input(graph *network, graph_node *node, size_t index, graph_value *source);

/* A constant input that only this node reads: the one it has, or a copy that takes its place.
 * Needs a linked graph. NULL when out of memory. */
graph_value *node_own_constant(graph *network, graph_node *node, size_t index);

/* If an inferred node reads only constants, removes it and makes its outputs constants. Quantized
 * weights stay as they are. */
pare_status node_fold_constant(graph_node *node, pare_error *error);

/* Drops the nodes and values that no output needs, puts the nodes in order, renumbers and links.
 * Nodes that are in order already stay in that order. Fails on a cycle, on a value that nothing
 * defines, and when memory ran out during the edits. */
pare_status graph_tidy(graph *network, pare_error *error);

/* The same, and then graph_infer. */
pare_status graph_refresh(graph *network, pare_error *error);

/* What makes the value, if that is a node of this operator. Accepts NULL. */
static inline graph_node *value_made_by(const graph_value *value, const op_def *op) {
    graph_node *maker = value_producer(value);
    return maker != NULL && maker->op == op && node_input(maker, 0) != NULL ? maker : NULL;
}

#endif
