/* Joins the activations that a file spells out in several nodes. */
#ifndef PARE_GRAPH_ACTIVATIONS_H
#define PARE_GRAPH_ACTIVATIONS_H

#include "ops/graph.h"

/* Makes one node of each activation that is spelled out in several, as SiLU and GELU are. Takes an
 * inferred graph, which must then be tidied. */
void graph_join_activations(graph *network);

#endif
