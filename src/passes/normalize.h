/* Brings an imported graph to the canonical opset. */
#ifndef PARE_PASSES_NORMALIZE_H
#define PARE_PASSES_NORMALIZE_H

#include "ops/graph.h"

#define OLDEST_OPSET 7
#define NEWEST_OPSET 25

/* Also turns Constant nodes, and copies of constants, into constants, and tidies the graph. */
pare_status pass_normalize(graph *network, int opset, pare_error *error);

/* Infers a graph whose real image size may not be known, at a batch of one and a typical size. */
pare_status graph_infer_typical(graph *network, pare_error *error);

#define TYPICAL_IMAGE_SIDE 224

#endif
