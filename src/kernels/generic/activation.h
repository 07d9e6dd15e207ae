/* Activations. */
#include <math.h>

INLINE floats product_plus(floats a, floats b, float addend) {
    return (floats)multiply_add(PRODUCT_FLOAT, (words)broadcast_float(addend), (words)a, (words)b);
}

/* e^x = 2^n e^r, with |r| at most ln(2) / 2 and e^r by its Taylor series. ln(2) comes in two parts,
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

/* x times the normal distribution's share below x, with erfc by formula 7.1.26 of Abramowitz and
 * Stegun's handbook. */
INLINE floats gelu(floats x) {
    static const float series[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
    floats size = (floats)((words)x & INT32_MAX);
    floats t = 1 / product_plus(size, broadcast_float(0.3275911F * (float)M_SQRT1_2), 1);
    floats sum = broadcast_float(1.061405429F);
    UNROLL for (size_t i = 0; i < ARRAY_COUNT(series); i++) {
        sum = product_plus(sum, t, series[i]);
    }
    floats tail = sum * (t * 0.5F) * exponential(x * x * -0.5F);
    return x * (floats)choose((words)(x < 0), (words)tail, (words)(1 - tail));
}

/* Near zero, the quotient would lose its digits. */
INLINE floats hyperbolic_tangent(floats x) {
    floats square = x * x;
    floats series = x * product_plus(square, square * (2.0F / 15) - 1.0F / 3, 1);
    return (floats)choose((words)(square < 0.01F), (words)series,
                          (words)(1 - 2 / (exponential(x + x) + 1)));
}

/* With e = exp(x) and n = (1 + e)^2 - 1, it is n / (n + 2); from 20 on, that is 1. */
INLINE floats tanh_of_softplus(floats x) {
    floats e = exponential(smaller(broadcast_float(20), x));
    floats n = e * (e + 2);
    return n / (n + 2);
}

INLINE floats activated(activation_kind kind, floats x, float alpha, float beta) {
    switch (kind) {
    case ACTIVATION_LEAKY_RELU:
        return (floats)choose((words)(x < 0), (words)(x * alpha), (words)x);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exponential(-x));
    case ACTIVATION_TANH:
        return hyperbolic_tangent(x);
    case ACTIVATION_SWISH:
        return x / (1 + exponential(x * -alpha));
    case ACTIVATION_HARD_SIGMOID:
        return clamp_floats(x * alpha + beta, 0, 1);
    case ACTIVATION_HARD_SWISH:
        return x * clamp_floats(x * (1.0F / 6) + 0.5F, 0, 1);
    case ACTIVATION_MISH:
        return x * tanh_of_softplus(x);
    case ACTIVATION_GELU:
        return gelu(x);
    case ACTIVATION_GELU_BY_TANH:
        return x / (1 + exponential(x * (x * x * 0.044715F + 1) * (float)(-M_2_SQRTPI * M_SQRT2)));
    case ACTIVATION_NONE:
    case ACTIVATION_LEVELS:
        break;
    }
    return x;
}

__attribute__((unused)) static void activate(const activation *rule, const float *input,
                                             block_size size, float *output) {
    activation copy = *rule;
    UNROLL for (activation_kind kind = ACTIVATION_NONE + 1; kind < ACTIVATION_LEVELS; kind++) {
        for (size_t row = 0; row < size.rows && copy.kind == kind; row++) {
            size_t end = row * size.stride + size.columns;
            for (size_t i = row * size.stride; i < end; i += LANES) {
                const size_t count = MIN(end - i, LANES) * sizeof(float);
                const floats x = (floats)load_part(input + i, count);
                store_part(output + i, (words)activated(kind, x, copy.alpha, copy.beta), count);
            }
        }
    }
}
