/* Brings an imported graph to the canonical opset. */
#ifndef PARE_PASSES_NORMALIZE_H
#define PARE_PASSES_NORMALIZE_H

#include "runtime/model.h"

#define OLDEST_OPSET 7
#define NEWEST_OPSET 26

/* Also turns Constant nodes, and copies of constants, into constants, and tidies the graph. */
pare_status pass_normalize(model *subject, int opset, pare_error *error);

#endif
