/* Puts element-wise work before the moves that it follows. */
#ifndef PARE_COMPILER_HOIST_H
#define PARE_COMPILER_HOIST_H

#include "ops/graph.h"

/* Activations, factors for each channel, quantizers and curves of bytes go above the reshapes,
 * transpositions, rolls and nearest upsampling before them. They can then ride in the layer that
 * makes their input, and what is left to move is often bytes. Takes and leaves an inferred graph.
 */
pare_status hoist_above_moves(graph *network, pare_error *error);

#endif
