/* Activations. Every instruction set gives the same bits, and so the same bytes where a quantizer
 * follows: an operation is rounded by itself, unless it is `fused` on all of them. */
#include "kernels/generic/short_rows.h"

#include <math.h>

#ifdef PARE_KERNELS_PORTABLE_PRIMITIVES_H
/* a * b + c with one rounding, where multiply_add has two. A double holds the product exactly.
 * Rounding the sum twice can only go wrong where it first lands half way between two floats, so
 * only then is fmaf needed, which is very slow without an instruction for it. */
OUT_OF_LINE floats fused(floats a, floats b, floats c) {
    const uint64_t half = 1U << 28; /* Of a float's last place, in the bits of a double. */
    for (int i = 0; i < LANES; i++) {
        const double sum = (double)a[i] * b[i] + c[i];
        uint64_t bits;
        memcpy(&bits, &sum, sizeof bits);
        c[i] = bits % (2 * half) == half ? fmaf(a[i], b[i], c[i]) : (float)sum;
    }
    return c;
}
#else
INLINE floats fused(floats a, floats b, floats c) {
    return (floats)multiply_add(PRODUCT_FLOAT, (words)c, (words)a, (words)b);
}
#endif

INLINE floats product_plus(floats a, floats b, float addend) {
    return (floats)multiply_add(PRODUCT_FLOAT, (words)broadcast_float(addend), (words)a, (words)b);
}

/* For other kernels, whose last bits may differ between instruction sets.
 *
 * e^x = 2^n e^r, with |r| at most ln(2) / 2 and e^r by its Taylor series. ln(2) comes in two parts,
 * of which the first times n is exact. */
INLINE floats exponential(floats x) {
    static const float series[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
    x = clamp_floats(x, -87, 87);
    floats shifted = product_plus(x, broadcast_float((float)M_LOG2E), 0x1.8p23F);
    floats n = shifted - 0x1.8p23F;
    words r =
        multiply_add(PRODUCT_FLOAT, (words)x, (words)n, (words)broadcast_float(-0x1.62E4p-1F));
    r = multiply_add(PRODUCT_FLOAT, r, (words)n, (words)broadcast_float(-0x1.7F7D1Cp-20F));
    floats sum = broadcast_float(1.0F / 720);
    UNROLL for (size_t i = 0; i < ARRAY_COUNT(series); i++) {
        sum = product_plus(sum, (floats)r, series[i]);
    }
    return sum * (floats)(((words)shifted + 127) << 23);
}

/* A number that is yet to be divided. Most activations divide anyway, and can do both at once. */
typedef struct quotient {
    floats numerator;
    floats denominator;
} quotient;

/* 2^(x * factor) = 2^n 2^r, with |r| at most 1/2 and 2^r = (r^2 + b + a r) / (r^2 + b - a r). That
 * is Pade's form, with a and b fitted for the least relative error, which is 4.4e-7. */
INLINE quotient power_of_two(floats x, float factor) {
    const float a = 8.67784107F;
    const float b = 25.0391132F;
    const float limit = 120 / fabsf(factor);
    const floats factors = broadcast_float(factor);
    x = clamp_floats(x, -limit, limit);
    const floats shifted = fused(x, factors, broadcast_float(ROUNDER)); /* Its last bits are n. */
    const floats r = fused(x, factors, ROUNDER - shifted);
    const floats even = fused(r, r, broadcast_float(b));
    return (quotient){(floats)((words)fused(r, broadcast_float(a), even) + ((words)shifted << 23)),
                      fused(r, broadcast_float(-a), even)};
}

/* 1 / (1 + 2^(x * factor)). */
INLINE floats falling_sigmoid(floats x, float factor) {
    const quotient power = power_of_two(x, factor);
    return power.denominator / (power.denominator + power.numerator);
}

/* max(x, 0) - |x| q, where q is the normal distribution's share beyond |x|. That is the 16th power
 * of 1 over a polynomial: formula 26.2.19 of Abramowitz and Stegun's handbook, with its factor of
 * 1/2 taken into the coefficients. */
INLINE floats gelu(floats x) {
    static const float series[] = {5.10551718e-05F, 3.96861631e-05F, 0.00342273921F,
                                   0.0220769984F,   0.0520751631F,   1.04427378F};
    const floats size = smaller(broadcast_float(10), (floats)((words)x & INT32_MAX));
    floats sum = broadcast_float(5.62132577e-06F);
    UNROLL for (size_t i = 0; i < ARRAY_COUNT(series); i++) {
        sum = fused(sum, size, broadcast_float(series[i]));
    }
    UNROLL for (int i = 0; i < 4; i++) {
        sum *= sum;
    }
    return larger((floats){0}, x) - size / sum;
}

/* Near zero, the quotient would lose its digits. */
INLINE floats hyperbolic_tangent(floats x) {
    const floats square = x * x;
    const floats series = x * (square * (square * (2.0F / 15) - 1.0F / 3) + 1);
    return (floats)choose((words)(square < 0.01F), (words)series,
                          (words)(1 - 2 * falling_sigmoid(x, (float)(2 * M_LOG2E))));
}

/* With e = exp(x) = p / q and n = (1 + e)^2 - 1, it is n / (n + 2); from 20 on, that is 1. */
INLINE floats tanh_of_softplus(floats x) {
    const quotient e = power_of_two(smaller(broadcast_float(20), x), (float)M_LOG2E);
    const floats twice_q = e.denominator + e.denominator;
    const floats n = e.numerator * (e.numerator + twice_q);
    return n / (n + twice_q * e.denominator);
}

INLINE floats activated(activation_kind kind, floats x, float alpha, float beta) {
    /* For tanh(sqrt(2 / pi) y) = 2 / (1 + 2^(slope y)) - 1. */
    const double slope = -M_2_SQRTPI * M_SQRT2 * M_LOG2E;
    switch (kind) {
    case ACTIVATION_LEAKY_RELU:
        return (floats)choose((words)(x < 0), (words)(x * alpha), (words)x);
    case ACTIVATION_SIGMOID:
        return falling_sigmoid(x, (float)-M_LOG2E);
    case ACTIVATION_TANH:
        return hyperbolic_tangent(x);
    case ACTIVATION_SWISH:
        return x * falling_sigmoid(x, alpha * (float)-M_LOG2E);
    case ACTIVATION_HARD_SIGMOID:
        return clamp_floats(x * alpha + beta, 0, 1);
    case ACTIVATION_HARD_SWISH:
        return x * clamp_floats(x * (1.0F / 6) + 0.5F, 0, 1);
    case ACTIVATION_MISH:
        return x * tanh_of_softplus(x);
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_GELU_BY_TANH:
        return x * falling_sigmoid(x * (x * x * 0.044715F + 1), (float)slope);
    case ACTIVATION_NONE:
    case ACTIVATION_LEVELS:
        break;
    }
    return x;
}

/* Rows of whole vectors. The output may be the input. */
__attribute__((unused)) OUT_OF_LINE void activate_rows(const activation *rule, const float *input,
                                                       block_size size, float *output) {
    const activation copy = *rule;
    const size_t end =
        size.rows * size.columns == 0 ? 0 : (size.rows - 1) * size.stride + size.columns;
    UNROLL for (activation_kind kind = ACTIVATION_NONE + 1; kind < ACTIVATION_LEVELS; kind++) {
        /* As one loop, so that a short row costs no more than its vectors. */
        for (size_t i = 0, row_end = size.columns; i < end && copy.kind == kind;) {
            store(output + i,
                  (words)activated(kind, (floats)load(input + i), copy.alpha, copy.beta));
            i += LANES;
            if (i == row_end) {
                row_end += size.stride;
                i = row_end - size.columns;
            }
        }
    }
}

INLINE void activate_vectors(const activation *rule, const float *input, size_t vector_count,
                             float *output) {
    activate_rows(rule, input, (block_size){1, vector_count * LANES, vector_count * LANES}, output);
}

INLINE void activate_gathered(const void *rule, words *vectors, size_t count) {
    activate_vectors(rule, (const float *)vectors, count, (float *)vectors);
}

__attribute__((unused)) static void activate(const activation *rule, const float *input,
                                             block_size size, float *output) {
    const size_t whole = size.columns / LANES * LANES;
    const size_t step = size.stride * sizeof(float);
    activate_rows(rule, input, (block_size){size.rows, whole, MAX(size.stride, whole)}, output);
    map_short_rows(activate_gathered, rule, (const char *)(input + whole),
                   (block_size){size.rows, (size.columns - whole) * sizeof(float), step},
                   (char *)(output + whole), step);
}
