/* The kernels that work along one axis, and those that prepare and finish products of computed
 * matrices: rows of list.h. */
#ifndef PARE_KERNELS_ROWS_H
#define PARE_KERNELS_ROWS_H

#include "kernels/products.h"

/* Elements in memory, which stand for floats or for byte - zero_point. */
typedef struct stored_numbers {
    const char *data;
    bool is_bytes;
    int32_t zero_point;
} stored_numbers;

/* x * factor; then, if it rounds, clamped and rounded to a whole number, without the zero point. */
typedef struct rescaling {
    float factor;
    bool rounds;
    rounding rule;
} rescaling;

/* Turns numbers into the words of a product. Integer kinds need whole numbers: bytes, or a step
 * that rounds. The factor of a step that does not round is ignored. */
typedef struct word_packing {
    product_kind kind;
    stored_numbers input;
    block_size size;
    rescaling step;

    /* PRODUCT_BYTES stores each number plus this, as uint8; or 128 less, as int8. */
    int32_t zero_point;
    bool is_signed;

    char *output;
    size_t output_row_bytes;

    /* For pack_along: fills up each row's last word with the number 0. */
    bool fills_words;

    /* For pack_across, which rounds: NULL, or a further factor for each column. */
    const float *column_factors;
} word_packing;

/* Turns the sums of a product, or floats, into floats in place:
 *
 *     y = (x - column_zeros[c] - (row_zeros[r] - row_zeros[rows])) * column_factors[c] * factor
 *
 * Then y + term * term_factor or y * term, as `kind` says, and the step's rounding. Any pointer but
 * `data` may be NULL. The columns are whole vectors. */
typedef struct rescale_block {
    void *data;
    block_size size;
    bool is_integer;
    const int32_t *column_zeros;
    const int32_t *row_zeros; /* A vector of equal elements for each row, and one more. */
    const float *column_factors;
    rescaling step;

    combination kind; /* COMBINE_FIRST, COMBINE_ADD or COMBINE_MULTIPLY */
    const float *terms;
    ptrdiff_t term_row_step;
    bool is_term_repeated; /* Each row has one element, which serves all its columns. */
    float term_factor;

    float *largest; /* Out: of each column. */
} rescale_block;

/* y = (x - mean) / sqrt(variance + epsilon) * scales + biases, along each row. */
typedef struct normalize_block {
    stored_numbers input;
    block_size size;
    bool centers; /* Otherwise the mean counts as 0, as in RMSNorm. */
    float epsilon;
    const float *scales;
    const float *biases;
    bool writes_bytes;
    rounding rule;
    void *output; /* With the input's stride. */
} normalize_block;

#define ROW_KERNEL_LIST(KERNEL)                                                                    \
    /* A word takes neighbours in a row: [rows][words]. */                                         \
    KERNEL(pack_along, GROUP_ATTENTION, const word_packing *block)                                 \
    /* A word takes neighbours in a column: [words][columns], in whole vectors. Rows past the last \
     * hold the number 0. */                                                                       \
    KERNEL(pack_across, GROUP_ATTENTION, const word_packing *block)                                \
    KERNEL(rescale, GROUP_ATTENTION, const rescale_block *block)                                   \
    /* output = exp((input - largest[c]) * factor), for whole vectors of columns and a positive    \
     * factor; and 1 / the sum of each column. The output may be the input. */                     \
    KERNEL(exponentiate, GROUP_SOFTMAX, const float *input, block_size size, const float *largest, \
           float factor, float *output, float *inverse_sums)                                       \
    /* At another shape, its layer may take in a sum, which is a program. */                       \
    KERNEL(normalize, GROUP_NORMALIZE | GROUP_CHAIN, const normalize_block *block)

#endif
