/* Removes the transpositions that an NHWC model has around its convolutions. */
#ifndef PARE_PASSES_TRANSPOSES_H
#define PARE_PASSES_TRANSPOSES_H

#include "ops/graph.h"

/* The graph must be inferred, and is so again afterwards. */
pare_status pass_remove_transposes(graph *network, pare_error *error);

#endif
