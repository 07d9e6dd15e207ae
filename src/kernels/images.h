/* The kernels that work across the pixels of an image or the steps of a sequence, and the
 * mathematical functions that are no activations: rows of list.h.
 *
 * Pooling, moments and reductions add in one order on every instruction set, and fuse no product
 * with a sum. So a quantizer after them gives the same bytes everywhere. */
#ifndef PARE_KERNELS_IMAGES_H
#define PARE_KERNELS_IMAGES_H

#include "kernels/elements.h"

typedef struct pool_tap {
    size_t offset; /* In bytes, from the start of a row. */
    float weight;
} pool_tap;

/* One row of output. Its pixel x comes from taps[tap_starts[x] .. tap_starts[x + 1] - 1] in each of
 * the input rows. */
typedef struct pool_row {
    const char *const *rows;
    size_t row_count;
    const pool_tap *taps;
    const uint32_t *tap_starts;
    size_t width;
    size_t channel_count;
    char *output;
    size_t output_pixel_bytes;

    /* A maximum ignores these and the weights. */
    float factor; /* Of the result. */
    bool writes_bytes;
    rounding rule;
} pool_row;

/* The rows of a table of moments. With a column's first element as its pivot p, they hold p, the
 * sum of x - p and the sum of (x - p)^2. The pivot keeps a large mean from drowning the variance.
 */
enum {
    MOMENT_PIVOTS,
    MOMENT_SUMS,
    MOMENT_SQUARES,
    MOMENT_COUNT
};

/* output[r][c] = input[r][c] * factors[c] + offsets[c] + residual[r][c], all of them dense. */
typedef struct column_affine {
    size_t rows;
    size_t columns;
    const char *input;
    bool reads_bytes; /* As they are, with no zero point. */
    const float *factors;
    const float *offsets;
    const char *residual; /* May be NULL. */
    number_format residual_format;
    bool writes_bytes;
    rounding rule;
    char *output;
} column_affine;

typedef enum reduction_kind {
    REDUCTION_SUM,
    REDUCTION_SQUARES,    /* The sum of x^2. */
    REDUCTION_MAGNITUDES, /* The sum of |x|. */
    REDUCTION_PRODUCT,
    REDUCTION_MAXIMUM, /* The extremes pass over NaN. */
    REDUCTION_MINIMUM,
    REDUCTION_KIND_COUNT,
} reduction_kind;

typedef struct reduction_rule {
    reduction_kind kind;
    number_format format; /* Of the input. */
    float factor;         /* Of the results. */
} reduction_rule;

typedef enum unary_kind {
    UNARY_ABS,
    UNARY_CEIL,
    UNARY_COS,
    UNARY_ELU, /* The setting is alpha. */
    UNARY_ERF,
    UNARY_EXP,
    UNARY_FLOOR,
    UNARY_LOG,
    UNARY_NEG,
    UNARY_POWER,       /* The setting is the exponent, which is no whole number. */
    UNARY_WHOLE_POWER, /* Here it is one, of magnitude WHOLE_POWER_LIMIT at most. */
    UNARY_RECIPROCAL,
    UNARY_ROUND,
    UNARY_SIGN,
    UNARY_SIN,
    UNARY_SOFTPLUS,
    UNARY_SQRT,
    UNARY_KIND_COUNT,
} unary_kind;

#define WHOLE_POWER_LIMIT 64

/* How many vectors of columns multiply_row makes. */
#define ROW_PRODUCT_VECTORS 8

/* The gates are in ONNX's order. Below, x and s are a gate's sums from the input and the state. */
typedef enum cell_formula {
    CELL_LSTM,       /* Advances c, which is `memory`, and h. */
    CELL_RNN,        /* h = tanh(x + s) */
    CELL_GRU,        /* The candidate is tanh(x + reset * (s + candidate_biases)). */
    CELL_GRU_RESET,  /* The first half of a GRU that resets h itself: memory = reset * h. */
    CELL_GRU_UPDATE, /* The second, where the candidate's s was made from that memory. */
} cell_formula;

/* One step of one sequence. Each array has `size` elements, or that many for each gate. */
typedef struct cell_step {
    cell_formula formula;
    size_t size; /* Whole vectors. */
    const float *from_input;
    const float *from_state;
    const float *candidate_biases;
    float *memory;
    float *h;
} cell_step;

#define IMAGE_KERNEL_LIST(KERNEL)                                                                  \
    /* The weighted sum of rows of pixels, as dense floats. It leaves out the format's factor, and \
     * may write a vector too much. */                                                             \
    KERNEL(blend_rows, GROUP_POOL, const char *const *rows, const float *weights,                  \
           size_t row_count, number_format format, block_size pixels, float *output)               \
    /* The weighted sum of the taps, in one row of floats. */                                      \
    KERNEL(blend_taps, GROUP_POOL, const pool_row *job)                                            \
    KERNEL(scale_columns, GROUP_IMAGE_NORM, const column_affine *job)                              \
    /* One result for each column, or for each row. */                                             \
    KERNEL(reduce_columns, GROUP_REDUCE, const reduction_rule *rule, const char *input,            \
           block_size size, float *output)                                                         \
    KERNEL(reduce_rows, GROUP_REDUCE, const reduction_rule *rule, const char *input,               \
           block_size size, float *output)                                                         \
    /* The row in which each column times `sign` is largest. NaN counts as the least. */           \
    KERNEL(find_best_rows, GROUP_SELECT, const float *input, block_size size, float sign,          \
           bool takes_last, int64_t *output)                                                       \
    /* Within 1e-6 of the larger of its result and 1; powers within 1e-5, and sines for angles up  \
     * to 1e9. */                                                                                  \
    KERNEL(map_unary, GROUP_UNARY, unary_kind kind, float setting, const float *input,             \
           size_t count, float *output)                                                            \
    /* One row times ROW_PRODUCT_VECTORS vectors of columns, which lie in adjacent panels of       \
     * [depth][panel_columns]. The matrix kernel would have too few sums to keep busy. */          \
    KERNEL(multiply_row, GROUP_RECURRENT, const float *input, size_t depth, const float *weights,  \
           size_t panel_columns, float *output)                                                    \
    KERNEL(advance_cell, GROUP_RECURRENT, const cell_step *step)

#define IMAGE_ELEMENT_KERNEL_LIST(KERNEL)                                                          \
    /* The largest of the taps. */                                                                 \
    KERNEL(maximum, GROUP_POOL, const pool_row *job)                                               \
    /* The sum of each column, of at most a panel; `sums` holds a whole one. Floats are then       \
     * multiplied by `factor`; bytes give int32 and ignore it. */                                  \
    KERNEL(sum_pixels, GROUP_SUM_PIXELS, const void *input, block_size size, float factor,         \
           void *sums)                                                                             \
    /* Writes whole vectors of a table of moments, whose rows are `pitch` elements apart. */       \
    KERNEL(moments, GROUP_IMAGE_NORM, const void *input, block_size size, float *table,            \
           size_t pitch)

#endif
