/* Eases a deep low-bit network into its rounding. In a new network each layer magnifies the
 * rounding noise of those before it, until the gradients are noise too. So training starts with
 * float weights and fine levels, and coarsens them in stages once the network has learnt something.
 */
#ifndef PARE_QUANT_EASING_H
#define PARE_QUANT_EASING_H

#include "train/hooks.h"

/* Starts as {.step_count = of the whole run}. */
typedef struct level_easing {
    int64_t step_count;
    int stage;
} level_easing;

bool level_easing_helps(const graph *network);

/* They change only the step's copy of the model. */
train_hooks level_easing_hooks(level_easing *self);

#endif
