/* What the kernels of list.h take that work on elements, along one axis, or on windows. */
#ifndef PARE_KERNELS_ELEMENTS_H
#define PARE_KERNELS_ELEMENTS_H

#include "base/common.h"
#include "kernels/activation.h"

/* Rounding to uint8: clamp(value, low, high), rounded half to even, plus zero_point. Floats are
 * only clamped. */
typedef struct rounding {
    float low;
    float high;
    int32_t zero_point;
} rounding;

/* Rows of adjacent elements, `stride` elements apart. */
typedef struct block_size {
    size_t rows;
    size_t columns;
    size_t stride;
} block_size;

/* An element stands for float * factor, or for (byte - zero_point) * factor. */
typedef struct number_format {
    bool is_bytes;
    int32_t zero_point;
    float factor;
} number_format;

typedef enum combination {
    COMBINE_FIRST, /* a */
    COMBINE_ADD,
    COMBINE_SUBTRACT,
    COMBINE_MULTIPLY,
    COMBINE_DIVIDE,
    COMBINE_MAXIMUM,
    COMBINE_MINIMUM,
    COMBINE_SLOPE,  /* a < 0 ? a * b : a */
    COMBINE_AFFINE, /* a * b + c */
} combination;

#define TERM_LIMIT 3

typedef struct term {
    const char *data;
    ptrdiff_t row_bytes;
    bool is_repeated;     /* Each row has one element, which serves all its columns. */
    number_format format; /* Floats have the factor 1. */
} term;

typedef struct combine_block {
    combination kind;
    term terms[TERM_LIMIT];
    block_size size; /* Of the output. */
    float divisor;   /* Of the result. */
    bool writes_bytes;
    rounding rule;
    void *output;
} combine_block;

typedef struct pool_tap {
    size_t offset; /* In bytes, from the start of a row. */
    float weight;
} pool_tap;

/* One row of output. Its pixel x comes from taps[tap_starts[x] .. tap_starts[x + 1] - 1] in each of
 * the input rows; there is at least one of each. */
typedef struct pool_row {
    const char *const *rows;
    const float *row_weights;
    size_t row_count;
    const pool_tap *taps;
    const uint32_t *tap_starts;
    size_t width;
    size_t channel_count;
    char *output;

    /* A maximum ignores these and the weights. */
    number_format format;
    bool writes_bytes;
    rounding rule;
} pool_row;

/* The rows of a table of statistics. Steps are the squared differences within pairs of rows. */
enum {
    STATISTIC_LOWS,
    STATISTIC_HIGHS,
    STATISTIC_SUMS,
    STATISTIC_SQUARES,
    STATISTIC_ACTIVES, /* How many are not zero. */
    STATISTIC_STEPS,
    STATISTIC_COUNT
};

#endif
