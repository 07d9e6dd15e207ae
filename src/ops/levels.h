/* Levels, the one operator of pare's own that an engine holds: x -> the nearest of "steps" + 1 even
 * levels from 0 to "top", or with "gives_codes" that level's number as uint8. Halves round up.
 * passes/low_bit_onnx.h writes it in ONNX's operators. */
#ifndef PARE_OPS_LEVELS_H
#define PARE_OPS_LEVELS_H

#include "ops/op.h"

extern const op_def op_levels;

typedef struct level_scale {
    float top;
    int steps;
    float factor;  /* Steps in a unit. */
    float spacing; /* Units in a step. */
} level_scale;

static inline level_scale level_scale_make(float top, int steps) {
    return (level_scale){top, steps, (float)steps / top, top / (float)steps};
}

level_scale level_scale_of(const graph_node *node);

/* A NaN gives 0. */
static inline int level_code(level_scale scale, float x) {
    x = x > 0 ? x : 0;
    return (int)((x < scale.top ? x : scale.top) * scale.factor + 0.5F);
}

#endif
