/* The two 16-bit float formats. Narrowing rounds to nearest, ties to even. */
#ifndef PARE_OPS_HALF_H
#define PARE_OPS_HALF_H

#include "base/common.h"

#include <math.h>
#include <string.h>

SHARED_INLINE float bfloat16_widen(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

SHARED_INLINE uint16_t bfloat16_narrow(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return isnan(value) ? 0x7FC0 : (uint16_t)((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

static inline float float16_widen(uint16_t half) {
    int exponent = (half >> 10) & 0x1F;
    int fraction = half & 0x3FF;
    float magnitude;
    if (exponent == 0x1F) {
        magnitude = fraction == 0 ? INFINITY : NAN;
    } else if (exponent == 0) {
        magnitude = ldexpf((float)fraction, -24);
    } else {
        magnitude = ldexpf((float)(fraction + 0x400), exponent - 25);
    }
    return (half & 0x8000) ? -magnitude : magnitude;
}

static inline uint16_t float16_narrow(float value) {
    int sign = signbit(value) ? 0x8000 : 0;
    float magnitude = fabsf(value);
    if (!(magnitude < 65520)) {
        return (uint16_t)(sign | (isnan(value) ? 0x7E00 : 0x7C00));
    }
    /* Counts units in the last place. The leading one, and any carry, add to the exponent. */
    int exponent = magnitude < 0x1p-14F ? -14 : ilogbf(magnitude);
    int units = (int)rintf(ldexpf(magnitude, 10 - exponent));
    return (uint16_t)(sign | (((exponent + 14) << 10) + units));
}

#endif
