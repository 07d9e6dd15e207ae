/* Makes a graph smaller without changing what it computes. */
#ifndef PARE_PASSES_SIMPLIFY_H
#define PARE_PASSES_SIMPLIFY_H

#include "runtime/model.h"

/* Folds constants, and batch norm and biases into their layers; drops copies and dead nodes; and
 * gives means and matrix products their usual forms. Quantized weights stay quantized, dynamic
 * sizes stay dynamic, and the same model always gives the same graph. Leaves the graph inferred
 * at a batch of one. */
pare_status pass_simplify(model *subject, pare_error *error);

#endif
