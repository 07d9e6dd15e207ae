/* The arithmetic of ops/levels.h. */
#ifndef PARE_OPS_LEVEL_MATH_H
#define PARE_OPS_LEVEL_MATH_H

#include "base/common.h"

typedef struct level_scale {
    float top;
    int steps;
    float factor;  /* Steps in a unit. */
    float spacing; /* Units in a step. */
} level_scale;

SHARED_INLINE level_scale level_scale_make(float top, int steps) {
    return (level_scale){top, steps, (float)steps / top, top / (float)steps};
}

/* A NaN gives 0. */
SHARED_INLINE int level_code(level_scale scale, float x) {
    x = x > 0 ? x : 0;
    return (int)((x < scale.top ? x : scale.top) * scale.factor + 0.5F);
}

#endif
