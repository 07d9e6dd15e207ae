/* Mathematical functions of one float. Infinities and NaN give what they do in libm. */

#define FLOAT_SIGN_BIT 0x80000000U

INLINE floats with_sign_of(floats magnitude, floats source) {
    return (floats)((words)magnitude | ((words)source & FLOAT_SIGN_BIT));
}

/* The coefficients start with that of the highest power. */
INLINE floats polynomial_at(floats x, const float *coefficients, size_t count) {
    floats sum = broadcast_float(coefficients[0]);
    UNROLL for (size_t i = 1; i < count; i++) {
        sum = product_plus(sum, x, coefficients[i]);
    }
    return sum;
}

/* As the square of e^(x / 2), it overflows and underflows where e^x does. */
INLINE floats full_exponential(floats x) {
    const floats root = exponential(x * 0.5F);
    return root * root;
}

/* log(1 + x) = 2 (s + s^3 / 3 + s^5 / 5 + ...) with s = x / (2 + x), for x from -1/2 to 1. */
INLINE floats logarithm_near_one(floats x) {
    static const float series[] = {2.0F / 13, 2.0F / 11, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2};
    const floats s = x / (2 + x);
    return s * polynomial_at(s * s, series, ARRAY_COUNT(series));
}

/* x = m 2^n, with m from 3/4 to 3/2. A denormal x is first made normal. */
INLINE floats logarithm(floats x) {
    const int32_t three_quarters = 0x3F400000;
    const ints is_denormal = x < 0x1p-126F;
    const ints bits = (ints)magnitude_of(choose_floats(is_denormal, x * 0x1p24F, x));
    const ints n = (bits - three_quarters) >> 23;
    const floats m = (floats)((words)bits - ((words)n << 23));
    floats result = logarithm_near_one(m - 1) + to_floats(n - (is_denormal & 24)) * (float)M_LN2;
    result = choose_floats(x < INFINITY, result, x);
    result = choose_floats(x == 0, broadcast_float(-INFINITY), result);
    return choose_floats(x < 0, broadcast_float(NAN), result);
}

/* By its Taylor series near zero, and elsewhere by formula 7.1.26 of Abramowitz and Stegun. */
INLINE floats error_function(floats x) {
    static const float near[] = {-1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1};
    static const float far[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                0.254829592F};
    const floats size = smaller(broadcast_float(5), magnitude_of(x));
    const floats square = size * size;
    const floats t = 1 / (1 + size * 0.3275911F);
    const floats rising = size * (float)M_2_SQRTPI * polynomial_at(square, near, ARRAY_COUNT(near));
    const floats level = 1 - t * polynomial_at(t, far, ARRAY_COUNT(far)) * exponential(-square);
    return with_sign_of(choose_floats(size < 0.5F, rising, level), x);
}

/* sin(x + 2 pi phase). Whole turns are taken off in double precision, and the rest is mirrored to
 * within a quarter turn of zero. */
INLINE floats sine(floats x, double phase) {
    typedef double doubles __attribute__((vector_size(2 * VECTOR_BYTES)));
    static const float series[] = {-1.0F / 39916800, 1.0F / 362880, -1.0F / 5040,
                                   1.0F / 120,       -1.0F / 6,     1};
    const doubles turns = __builtin_convertvector(x, doubles) * (0.5 * M_1_PI) + phase;
    const floats rest = __builtin_convertvector(turns - (turns + 0x1.8p52 - 0x1.8p52), floats);
    const floats mirrored = with_sign_of(broadcast_float(0.5F), rest) - rest;
    const floats angle =
        choose_floats(magnitude_of(rest) > 0.25F, mirrored, rest) * (float)(2 * M_PI);
    return angle * polynomial_at(angle * angle, series, ARRAY_COUNT(series));
}

/* Half to even. From 2^23 on, floats have no fraction. */
INLINE floats nearest_whole(floats x) {
    const floats size = magnitude_of(x);
    return choose_floats(size < 0x1p23F, with_sign_of(size + 0x1p23F - 0x1p23F, x), x);
}

INLINE floats whole_power(floats x, int exponent) {
    floats result = broadcast_float(1);
    floats factor = exponent < 0 ? 1 / x : x;
    for (int rest = exponent < 0 ? -exponent : exponent; rest > 0; rest /= 2) {
        result = rest % 2 == 1 ? result * factor : result;
        factor *= factor;
    }
    return result;
}

/* The compiler makes one instruction of this. */
INLINE floats square_root(floats x) {
    float values[LANES];
    store(values, (words)x);
    for (int i = 0; i < LANES; i++) {
        values[i] = sqrtf(values[i]);
    }
    return (floats)load(values);
}

INLINE floats unary_value(unary_kind kind, floats x, float setting) {
    const floats zero = {0};
    switch (kind) {
    case UNARY_ABS:
        return magnitude_of(x);
    case UNARY_CEIL:
        return nearest_whole(x) - to_floats(nearest_whole(x) < x); /* A truth is -1. */
    case UNARY_COS:
        return sine(x, 0.25);
    case UNARY_ELU:
        return choose_floats(x < 0, (exponential(x) - 1) * setting, x);
    case UNARY_ERF:
        return error_function(x);
    case UNARY_EXP:
        return full_exponential(x);
    case UNARY_FLOOR:
        return nearest_whole(x) + to_floats(nearest_whole(x) > x);
    case UNARY_LOG:
        return logarithm(x);
    case UNARY_NEG:
        return -x;
    case UNARY_POWER:
        return full_exponential(logarithm(choose_floats(x == -INFINITY, -x, x)) * setting);
    case UNARY_WHOLE_POWER:
        return whole_power(x, (int)setting);
    case UNARY_RECIPROCAL:
        return 1 / x;
    case UNARY_ROUND:
        return nearest_whole(x);
    case UNARY_SIGN:
        return choose_floats(magnitude_of(x) > 0, with_sign_of(broadcast_float(1), x), x);
    case UNARY_SIN:
        return sine(x, 0);
    case UNARY_SOFTPLUS:
        return larger(zero, x) + logarithm_near_one(full_exponential(-magnitude_of(x)));
    default:
        return square_root(x);
    }
}

static void map_unary(unary_kind kind, float setting, const float *input, size_t count,
                      float *output) {
    UNROLL for (unary_kind variant = 0; variant < UNARY_KIND_COUNT; variant++) {
        for (size_t i = 0; i < count && kind == variant; i += LANES) {
            store_part(output + i, (words)unary_value(variant, (floats)load(input + i), setting),
                       MIN(count - i, LANES) * sizeof(float));
        }
    }
}
