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
    COMBINE_SLOPE, /* a < 0 ? a * b : a */
    COMBINE_EQUAL, /* The comparisons give 1 or 0. */
    COMBINE_GREATER,
    COMBINE_GREATER_OR_EQUAL,
    COMBINE_LESS,
    COMBINE_LESS_OR_EQUAL,
    COMBINE_CHOOSE, /* a != 0 ? b : c */
    COMBINE_AFFINE, /* a * b + c */
} combination;

/* A program computes one element of its output from those at the same place of its terms. Its
 * values lie in slots: term i in slot i, and the result of step i in slot PROGRAM_TERM_LIMIT + i.
 */
#define PROGRAM_TERM_LIMIT 8
#define PROGRAM_STEP_LIMIT 12

/* It runs on so many floats at a time, which stay in the first-level cache. */
#define SLOT_FLOATS 512

typedef struct program_term {
    ptrdiff_t row_bytes;
    bool is_repeated;     /* Each row has one element, which serves all its columns. */
    number_format format; /* Floats have the factor 1. */
} program_term;

typedef enum program_step_kind {
    STEP_COMBINE,
    STEP_ACTIVATE,
    STEP_CLAMP,
    STEP_ROUND, /* Half to even. A NaN and what is far outside the range of bytes stay outside it.
                 */
} program_step_kind;

typedef struct program_step {
    program_step_kind kind;
    combination combination;
    uint8_t operands[3]; /* Slots that are set, also for operands that it does not use. */
    activation activation;
    float low;
    float high;
} program_step;

typedef struct element_program {
    program_term terms[PROGRAM_TERM_LIMIT];
    size_t term_count;
    program_step steps[PROGRAM_STEP_LIMIT];
    size_t step_count;
    uint8_t result; /* The slot of the last step, or without steps that of the only term. */

    ptrdiff_t output_row_bytes;
    bool writes_bytes;
    float divisor; /* Bytes are the result over this, rounded. */
    rounding rule;
} element_program;

static inline size_t element_program_scratch_bytes(const element_program *program) {
    return (program->term_count + program->step_count) * SLOT_FLOATS * sizeof(float);
}

/* Rows of adjacent elements. The output overlaps no term. */
typedef struct program_block {
    const char *terms[PROGRAM_TERM_LIMIT];
    size_t rows;
    size_t columns;
    char *output;
    void *scratch; /* Aligned to a vector. */
} program_block;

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
    KERNEL(run_program, GROUP_CHAIN, const element_program *program, const program_block *block)   \
    /* Within 1e-6 of the larger of its result and 1. The output may be the input. */              \
    KERNEL(activate, GROUP_ALWAYS, const activation *rule, const float *input, block_size size,    \
           float *output)                                                                          \
    /* The output may be the input. */                                                             \
    KERNEL(look_up, GROUP_ALWAYS, const uint8_t table[256], const uint8_t *input, block_size size, \
           uint8_t *output)                                                                        \
    /* The same, for an output with a stride of its own. */                                        \
    KERNEL(look_up_apart, GROUP_ALWAYS, const uint8_t table[256], const uint8_t *input,            \
           block_size size, uint8_t *output, size_t output_stride)

#endif
