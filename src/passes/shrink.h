/* The fewest nodes, for a file that other runtimes will load. */
#ifndef PARE_PASSES_SHRINK_H
#define PARE_PASSES_SHRINK_H

#include "runtime/model.h"

/* pass_simplify, and what pare's own engine has no need of: folds shapes, and drops nodes that do
 * nothing or repeat another. Leaves the graph inferred at a batch of one. */
pare_status pass_shrink(model *subject, pare_error *error);

#endif
