/* Graphs compute in float32. Half precision is a form that files have. */
#ifndef PARE_PASSES_HALF_H
#define PARE_PASSES_HALF_H

#include "ops/graph.h"

#define FLOAT16_LIMIT 65504

/* Makes all that is float16 float32, in a linked graph. Inputs, and the outputs whose type is set
 * to float16, keep that type behind a Cast. Tidy the graph afterwards. */
void pass_widen_halves(graph *network);

/* Whether an inferred node computes on floats and has a float16 form. */
bool node_can_narrow(const graph_node *node);

/* Whether such a node would take this input as float16. */
bool node_narrows_input(const graph_node *node, size_t index);

/* Puts the marked nodes of an inferred graph in float16, with Casts around them. Inputs and outputs
 * keep their types. The result is tidy, and can be written or widened, but not inferred. */
pare_status pass_narrow(graph *network, const bool *is_half, pare_error *error);

#endif
