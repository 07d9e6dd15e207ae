/* The kernels that work element by element, and the types that all kernels share. */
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

/* Rows of list.h. */
#define ELEMENTWISE_KERNEL_LIST(KERNEL)                                                            \
    /* Row r of the sums, which is whole vectors and at most a panel wide, goes to pixel           \
     * pixels[r], or to pixel r if that is NULL. */                                                \
    KERNEL(finish, GROUP_ALWAYS, const destination *to, const void *sums, const uint32_t *pixels,  \
           size_t row_count)                                                                       \
    /* output = input / scale, rounded. */                                                         \
    KERNEL(quantize, GROUP_ALWAYS, const float *input, size_t count, float scale,                  \
           const rounding *rule, uint8_t *output)                                                  \
    KERNEL(combine, GROUP_ALWAYS, const combine_block *block)                                      \
    /* Within 1e-6 of the larger of its result and 1. The output may be the input. */              \
    KERNEL(activate, GROUP_ALWAYS, const activation *rule, const float *input, block_size size,    \
           float *output)                                                                          \
    /* The output may be the input. */                                                             \
    KERNEL(look_up, GROUP_ALWAYS, const uint8_t table[256], const uint8_t *input, block_size size, \
           uint8_t *output)

#endif
