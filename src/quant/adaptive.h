/* Adaptive rounding: each weight makes up for the errors of those that were rounded before it, as
 * far as their inputs are correlated on real data. */
#ifndef PARE_QUANT_ADAPTIVE_H
#define PARE_QUANT_ADAPTIVE_H

#include "prune/covariance.h"
#include "quant/layer.h"
#include "quant/plan.h"

typedef struct integer_bounds {
    float low;
    float high;
} integer_bounds;

static inline float round_within(float steps, integer_bounds bounds) {
    return round_small(CLAMP(steps, bounds.low, bounds.high));
}

/* Takes the result's scales as they are, and uses the covariance up. Where the bias will take up
 * the mean error, the rounding need not. False when out of memory. */
bool adaptive_round(const layer_view *layer, const window_statistics *windows,
                    integer_bounds bounds, bool ignores_means, rounded_layer *result);

#endif
