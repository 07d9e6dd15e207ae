/* Rewrites of the arithmetic on shapes. Each takes and leaves a tidy, inferred graph. */
#ifndef PARE_PASSES_SHAPES_H
#define PARE_PASSES_SHAPES_H

#include "ops/graph.h"

/* Turns what does not follow the inputs' dynamic sizes into constants, gives Reshape constant
 * targets where 0 and -1 can stand for the rest, and drops views that never change a shape. */
pare_status pass_fold_shapes(graph *network, pare_error *error);

/* Makes a fixed batch size dynamic, in the inputs and in the targets of Reshape and Resize. A
 * graph may hold it in other places, so the result must be checked. */
pare_status pass_free_batch(graph *network, pare_error *error);

#endif
