/* Smooth activations and their slopes, for the reference gradient and for every back end. They call
 * no library function, so loops over them vectorize. */
#ifndef PARE_GRAPH_ACTIVATION_MATH_H
#define PARE_GRAPH_ACTIVATION_MATH_H

#include "kernels/activation.h"
#include "ops/level_math.h"

#include <math.h>
#include <string.h>

#define ACTIVATION_INLINE SHARED_INLINE __attribute__((always_inline))

/* 2^n times the Taylor series of what is left, which is within ln(2) / 2 of zero. */
ACTIVATION_INLINE float exponential(float x) {
    x = x < -80 ? -80 : x;
    x = x > 80 ? 80 : x;
    const float shifted = x * (float)M_LOG2E + 0x1.8p23F;
    const float n = shifted - 0x1.8p23F;
    const float r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    uint32_t bits;
    float power;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    const float tail = 1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720)));
    return power * (1 + r * (1 + r * (0.5F + r * tail)));
}

/* A function's value at one place, and its slope there. */
typedef struct tangent {
    float value;
    float slope;
} tangent;

ACTIVATION_INLINE tangent logistic_of(float x, float steepness) {
    const float value = 1 / (1 + exponential(-x));
    return (tangent){value, steepness * value * (1 - value)};
}

ACTIVATION_INLINE tangent ramp_of(float x, float alpha, float beta) {
    const float line = alpha * x + beta;
    const float floored = line < 0 ? 0 : line;
    return (tangent){floored > 1 ? 1 : floored, fabsf(line - 0.5F) < 0.5F ? alpha : 0};
}

/* The normal distribution function, by Abramowitz and Stegun's 26.2.17: within 1e-7. */
ACTIVATION_INLINE tangent normal_of(float x) {
    const float density = 0.39894228F * exponential(-0.5F * x * x);
    const float t = 1 / (1 + 0.2316419F * fabsf(x));
    const float series =
        0.31938153F + t * (-0.35656378F + t * (1.7814779F + t * (-1.8212560F + t * 1.3302744F)));
    const float tail = density * t * series;
    return (tangent){x < 0 ? tail : 1 - tail, density};
}

/* With e = exp(x) and n = e (e + 2), it is n / (n + 2). From 20 on, that is 1. */
ACTIVATION_INLINE tangent tanh_of_softplus(float x) {
    const float e = exponential(x > 20 ? 20 : x);
    const float n = e * (e + 2);
    const float share = 1 / (n + 2);
    return (tangent){n * share, x > 20 ? 0 : 4 * e * (e + 1) * share * share};
}

/* The slope is the straight-through one. A NaN passes, and so reaches the loss. */
ACTIVATION_INLINE tangent levels_of(float x, level_scale scale) {
    const float slope = x > 0 ? 1 : 0;
    return (tangent){(float)level_code(scale, x) * scale.spacing + 0 * x,
                     x < scale.top ? slope : 0};
}

ACTIVATION_INLINE tangent gated_by(float x, tangent gate) {
    return (tangent){x * gate.value, gate.value + x * gate.slope};
}

ACTIVATION_INLINE tangent activation_at(activation rule, float x) {
    switch (rule.kind) {
    case ACTIVATION_LEAKY_RELU:
        return gated_by(x, (tangent){x > 0 ? 1 : rule.alpha, 0});
    case ACTIVATION_SIGMOID:
        return logistic_of(x, 1);
    case ACTIVATION_TANH: {
        const tangent half = logistic_of(2 * x, 2);
        return (tangent){2 * half.value - 1, 2 * half.slope};
    }
    case ACTIVATION_SWISH:
        return gated_by(x, logistic_of(rule.alpha * x, rule.alpha));
    case ACTIVATION_HARD_SIGMOID:
        return ramp_of(x, rule.alpha, rule.beta);
    case ACTIVATION_HARD_SWISH:
        return gated_by(x, ramp_of(x, 1.0F / 6, 0.5F));
    case ACTIVATION_GELU:
        return gated_by(x, normal_of(x));
    case ACTIVATION_GELU_BY_TANH:
        return gated_by(x, logistic_of(1.5957691F * x * (1 + 0.044715F * x * x),
                                       1.5957691F * (1 + 3 * 0.044715F * x * x)));
    case ACTIVATION_MISH:
        return gated_by(x, tanh_of_softplus(x));
    case ACTIVATION_LEVELS:
        return levels_of(x, level_scale_make(rule.alpha, (int)rule.beta));
    case ACTIVATION_NONE:
        break;
    }
    return (tangent){x, 1};
}

#endif
