/* Between nodes and the activations that kernels know. */
#ifndef PARE_GRAPH_ACTIVATIONS_H
#define PARE_GRAPH_ACTIVATIONS_H

#include "kernels/elements.h"
#include "ops/graph.h"

/* What one node computes, or an ActivationGradient differentiates. ACTIVATION_NONE for others. */
activation activation_of(const graph_node *node);

/* Makes one node of each activation that is spelled out in several, as SiLU and GELU are. Takes an
 * inferred graph, which must then be tidied. */
void graph_join_activations(graph *network);

#endif
