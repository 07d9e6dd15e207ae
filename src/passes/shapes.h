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

/* Puts Max(sizes, 0), which changes nothing, after each Shape of a quantized model.
 *
 * OpenVINO 2026.4 otherwise traces a dynamic size back to the first convolution that has it, and
 * reads it there. That convolution's quantizer then cannot be fused, and by itself it gives wrong
 * numbers. A vision transformer with a dynamic batch is hit, as it expands its class token to the
 * batch size. OpenVINO does not trace sizes through Max. The graph must be tidied afterwards. */
void pass_guard_shapes(graph *network);

#endif
