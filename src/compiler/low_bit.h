/* Gives a low-bit graph the form that the engine's binary kernels take. */
#ifndef PARE_COMPILER_LOW_BIT_H
#define PARE_COMPILER_LOW_BIT_H

#include "ops/graph.h"

/* Levels come to give codes, and weights of one magnitude in each filter become signs, both behind
 * DequantizeLinear. Takes and leaves an inferred graph. */
pare_status lower_low_bit(graph *network, pare_error *error);

#endif
