/* Makes one product of the dense layers that give an attention its queries, keys and values. */
#ifndef PARE_COMPILER_PROJECTIONS_H
#define PARE_COMPILER_PROJECTIONS_H

#include "ops/graph.h"

/* Those that read one tensor, and have the same bias and quantizers after them, become a single
 * layer and a Split, which attention reads through. The input is then converted and packed once,
 * and the threads meet once. Takes and leaves an inferred graph. */
pare_status projections_join(graph *network, pare_error *error);

#endif
