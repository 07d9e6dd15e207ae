/* Rewrites a quantized graph so that more of it runs on bytes. No result changes. */
#ifndef PARE_COMPILER_LOWER_H
#define PARE_COMPILER_LOWER_H

#include "ops/graph.h"

/* The graph must be inferred, and is so again afterwards. */
pare_status lower_quantization(graph *network, pare_error *error);

#endif
