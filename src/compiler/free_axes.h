/* A graph is lowered at one typical size, where a batch of one hides that a Reshape joins the batch
 * with the channels. A rewrite that ties constants to an axis must know that its length is fixed.
 */
#ifndef PARE_COMPILER_FREE_AXES_H
#define PARE_COMPILER_FREE_AXES_H

#include "ops/graph.h"

/* Marks the axes whose lengths follow the sizes that the caller chooses, until the graph is next
 * inferred. Takes and leaves a tidy, inferred graph. */
pare_status free_axes_mark(graph *network, pare_error *error);

static inline bool axis_is_free(const graph_value *value, int axis) {
    return (value->varying_axes >> axis & 1) != 0;
}

#endif
