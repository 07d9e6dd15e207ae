/* The contracts of the kernels that work on elements, or along one axis. */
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

/* output = input / scale, rounded. */
typedef void quantize_fn(const float *input, size_t count, float scale, const rounding *rule,
                         uint8_t *output);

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

typedef void combine_fn(const combine_block *block);

/* For both, the output may be the input. An activation is within 1e-6 of the larger of its result
 * and 1. */
typedef void activate_fn(const activation *rule, const float *input, block_size size,
                         float *output);
typedef void look_up_fn(const uint8_t table[256], const uint8_t *input, block_size size,
                        uint8_t *output);

/* Down each column. The output may be the input. */
typedef void softmax_fn(const float *input, block_size size, float *output);

/* Along each row: (x - mean) / sqrt(variance + epsilon) * scales + biases. */
typedef void normalize_fn(const float *input, block_size size, float epsilon, const float *scales,
                          const float *biases, float *output);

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

/* Adds each column to the figures that the table, size.columns wide, holds for it already. */
typedef void statistics_fn(const float *input, block_size size, float *table);

/* output[column * output_stride + row] = input[row * size.stride + column] */
typedef void transpose_fn(const void *input, block_size size, void *output, size_t output_stride);

#endif
