/* Moves 1x1 convolutions to before the upsampling that they follow, where there are fewer pixels.
 */
#ifndef PARE_COMPILER_UPSAMPLING_H
#define PARE_COMPILER_UPSAMPLING_H

#include "ops/graph.h"

/* For float layers. Resize blends pixels and such a layer blends channels, so their order is free:
 *
 *     Conv(Concat(Resize(a), b)) = Resize(Conv(a)) + Conv(b)
 *
 * where each Conv has its own columns of the weights. If a dense layer makes `a`, as in SegFormer's
 * head, those are multiplied into its own. Results change by float rounding. Takes and leaves an
 * inferred graph. */
pare_status upsampling_postpone(graph *network, pare_error *error);

#endif
