/* Parts of the losses, for the reference operators and for every back end. */
#ifndef PARE_GRAPH_LOSS_MATH_H
#define PARE_GRAPH_LOSS_MATH_H

#include "base/common.h"

#include <math.h>

#define NEGATIVES_PER_POSITIVE 3

SHARED_INLINE float huber_loss(float gap) {
    return fabsf(gap) < 1 ? gap * gap / 2 : fabsf(gap) - 0.5F;
}

#endif
