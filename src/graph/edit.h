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

#endif
