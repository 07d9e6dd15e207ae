/* One weight's update, for the reference operators and for every back end. */
#ifndef PARE_GRAPH_UPDATE_MATH_H
#define PARE_GRAPH_UPDATE_MATH_H

#include "base/common.h"

#include <math.h>

#define ADAM_BETA2 0.999
#define ADAM_EPSILON 1e-8F

/* A float counts exactly so far. */
#define STEP_CYCLE (1 << 24)

/* What may change from step to step. It reaches the graph as an input of floats. */
typedef struct update_rates {
    float learning_rate;
    float weight_decay;
    float l1;
    float momentum;            /* Adam's beta1. */
    float momentum_correction; /* 1 / (1 - beta1^t) */
    float squares_correction;  /* 1 / sqrt(1 - beta2^t) */
    float step;                /* Its number modulo STEP_CYCLE, for random numbers. */
    float squares_share;       /* 1 - beta2 */
    float epsilon;

    /* For Keras's optimizers; otherwise 0. */
    float l2;                   /* In Adam, joins the gradient as weight_decay does in SGD. */
    float has_plain_momentum;   /* Not Nesterov's. */
    float has_rate_in_momentum; /* The momentum sums steps, not gradients. */
} update_rates;

#define UPDATE_RATE_COUNT ((int64_t)(sizeof(update_rates) / sizeof(float)))

/* Biases and batch norm are not regularized. */
SHARED_INLINE update_rates update_rates_for(const update_rates *rates, bool is_regularized,
                                            float rate_factor) {
    update_rates own = *rates;
    own.learning_rate *= rate_factor;
    if (!is_regularized) {
        own.weight_decay = 0;
        own.l1 = 0;
        own.l2 = 0;
    }
    return own;
}

/* The gradient of l1 |w|. */
SHARED_INLINE float l1_gradient(float l1, float weight) {
    return weight == 0 ? 0 : copysignf(l1, weight);
}

/* With momentum, and weight decay as an L2 penalty. */
SHARED_INLINE void update_sgd(const update_rates *rates, float gradient, float *weight,
                              float *momentum) {
    gradient += rates->weight_decay * *weight + l1_gradient(rates->l1, *weight);
    const bool is_rate_inside = rates->has_rate_in_momentum != 0;
    gradient *= is_rate_inside ? rates->learning_rate : 1;
    const float velocity = rates->momentum * *momentum + gradient;
    const float ahead = gradient + rates->momentum * velocity;
    *weight -= (is_rate_inside ? 1 : rates->learning_rate) *
               (rates->has_plain_momentum != 0 ? velocity : ahead);
    *momentum = velocity;
}

/* Adam with decoupled weight decay (Loshchilov and Hutter). */
SHARED_INLINE void update_adamw(const update_rates *rates, float gradient, float *weight,
                                float *momentum, float *squares) {
    gradient += rates->l2 * *weight + l1_gradient(rates->l1, *weight);
    float first = rates->momentum * *momentum + (1 - rates->momentum) * gradient;
    float second =
        (1 - rates->squares_share) * *squares + rates->squares_share * gradient * gradient;
    float step = first / (sqrtf(second) * rates->squares_correction + rates->epsilon);
    *weight = *weight * (1 - rates->learning_rate * rates->weight_decay) -
              rates->learning_rate * rates->momentum_correction * step;
    *momentum = first;
    *squares = second;
}

#endif
