/* The forms that an ordinary operator has in other opsets than the canonical one. */
#ifndef PARE_PASSES_NODE_FORMS_H
#define PARE_PASSES_NODE_FORMS_H

#include "ops/graph.h"

/* Gives a node of a linked graph the canonical form of its inputs and attributes. A Constant node,
 * or a copy of a constant, is removed, and its output becomes a constant. */
pare_status node_upgrade(graph *network, graph_node *node, int opset, pare_error *error);

/* Before opset 13, Softmax and its kin worked on all axes from their own to the last, as one. For
 * such a node this sets the axis, or replaces it by new nodes at the end of the graph. */
void node_upgrade_softmax(graph *network, graph_node *node);

#endif
