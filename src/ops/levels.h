/* Levels, the one operator of pare's own that an engine holds: x -> the nearest of "steps" + 1 even
 * levels from 0 to "top", or with "gives_codes" that level's number as uint8. Halves round up.
 * passes/low_bit_onnx.h writes it in ONNX's operators. */
#ifndef PARE_OPS_LEVELS_H
#define PARE_OPS_LEVELS_H

#include "ops/level_math.h"
#include "ops/op.h"

level_scale level_scale_of(const graph_node *node);

#endif
