/* Einsum as matrix products. */
#ifndef PARE_GRAPH_EINSUM_LOWERING_H
#define PARE_GRAPH_EINSUM_LOWERING_H

#include "ops/graph.h"

/* Spells each Einsum of floats in MatMul, Transpose, Reshape and ReduceSum, which have fast kernels
 * and rules for editing. One that takes a diagonal, or broadcasts an axis that it sums over, stays.
 * Dynamic sizes stay dynamic. Takes and leaves a tidy, inferred graph. */
pare_status graph_lower_einsums(graph *network, pare_error *error);

#endif
