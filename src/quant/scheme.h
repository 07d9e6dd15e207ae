/* What kind of integers a model is quantized to, and how. */
#ifndef PARE_QUANT_SCHEME_H
#define PARE_QUANT_SCHEME_H

#include "graph/rounding_math.h"

typedef enum quant_target {
    TARGET_CPU,
    TARGET_TENSORRT,
    TARGET_ONNXRUNTIME, /* It runs a convolution in integers only if its output is rounded at once.
                         */
} quant_target;

typedef enum rounding_method {
    ROUND_NEAREST,
    ROUND_BALANCED, /* The errors of a kernel's neighbouring taps cancel. */
    ROUND_ADAPTIVE, /* All of a filter's errors cancel, as far as its inputs are correlated. */
} rounding_method;

/* {0} gives uint8 activations with a zero point, and symmetric int8 weights with a scale for each
 * filter, rounded to the nearest. */
typedef struct quant_scheme {
    quant_target target;
    bool is_dynamic; /* Activations get their ranges as the model runs. */
    bool has_signed_activations;
    bool has_symmetric_activations;
    bool has_wide_weights; /* int16 */
    bool has_asymmetric_weights;
    bool has_one_weight_scale;
    bool reduces_range;
    bool corrects_biases;
    bool is_fast; /* It is to be narrowed, which only pare's engine gains from. */

    /* In the lean form, where training does not have to imitate them: a Concat's range may also be
     * that of parts which have other readers, and the sum of two adjacent weights fits a byte. */
    bool shares_ranges;
    bool bounds_pairs;

    rounding_method rounding;
    bool is_quiet; /* Warns of no filters that are all zeros. */
} quant_scheme;

typedef struct value_range {
    float low;
    float high;
} value_range;

static inline value_range range_union(value_range a, value_range b) {
    return (value_range){MIN(a.low, b.low), MAX(a.high, b.high)};
}

/* The largest magnitude of a stored weight. */
static inline int scheme_weight_limit(const quant_scheme *scheme) {
    const int full = scheme->has_wide_weights ? INT16_MAX : WEIGHT_LIMIT;
    return scheme->reduces_range ? (full + 1) / 2 : full;
}

/* Elsewhere biases stay float: sums of 16-bit weights leave them no room in an int32, TensorRT
 * takes no others, and a dynamic scale is not known in time. */
static inline bool scheme_has_integer_biases(const quant_scheme *scheme) {
    return !scheme->has_wide_weights && !scheme->is_dynamic && scheme->target != TARGET_TENSORRT;
}

/* As for uint8. Signed activations have 128 less in their zero point. */
static inline byte_grid scheme_grid(const quant_scheme *scheme, value_range range) {
    if (!scheme->has_symmetric_activations) {
        return byte_grid_of(range.low, range.high);
    }
    const float reach = range_is_empty(range.low, range.high) ? 1 : fmaxf(-range.low, range.high);
    return (byte_grid){reach / INT8_MAX, INT8_MAX + 1};
}

/* Whether activations may have fewer than 256 levels, and weights as few as go with those. */
static inline bool scheme_can_narrow(const quant_scheme *scheme) {
    return scheme->target == TARGET_CPU && !scheme->is_dynamic && !scheme->has_signed_activations &&
           !scheme->has_symmetric_activations && !scheme->has_wide_weights &&
           !scheme->has_asymmetric_weights && !scheme->reduces_range;
}

/* The same range on the bytes from 0 to `top`. */
static inline byte_grid grid_narrowed(byte_grid grid, int top) {
    const float share = (float)top / UINT8_MAX;
    return (byte_grid){grid.scale / share, rintf(grid.zero_point * share)};
}

static inline value_range grid_range(byte_grid grid, int top) {
    return (value_range){-grid.zero_point * grid.scale,
                         ((float)top - grid.zero_point) * grid.scale};
}

#endif
