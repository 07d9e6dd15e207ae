/* Products by Winograd's inner product (1968), which turn multiplications into additions:
 *
 *     a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1
 *
 * The last two terms are summed once for each row and each column. That pays on a CPU with vector
 * pipes that can only add, such as AMD's Zen, which are otherwise idle in a matrix product.
 *
 * A row's words come in groups of two or three runs of lanes / 4. Those of the first run pair with
 * those of the second. Those of a third, and any left over after the last group, are multiplied as
 * usual, which keeps the multipliers as busy as the adders.
 *
 * Integers give the exact sums if each a + w fits its type. Floats lose digits unless a and w are
 * alike in size, so rows, words and columns are first scaled by powers of two. */
#ifndef PARE_KERNELS_PAIRED_H
#define PARE_KERNELS_PAIRED_H

#include "base/span.h"
#include "kernels/products.h"

/* Rows are packed four at a time, as a quad: its header, and then [word][row]. */
#define QUAD_ROWS 4
#define QUAD_WORD_BYTES ((size_t)QUAD_ROWS * WORD_BYTES)

typedef struct quad_header {
    uint32_t terms[QUAD_ROWS]; /* Minus the sum of a0 a1, of the sums' type. */
    float scales[QUAD_ROWS];   /* Floats: what undoes the row's scaling. */

    /* Floats: not zero for a row with an outlier or a non-finite value, which is not paired. */
    uint32_t is_plain[QUAD_ROWS];
    uint32_t padding[QUAD_ROWS];
} quad_header;

static inline size_t quad_bytes(size_t word_count) {
    return sizeof(quad_header) + (word_count + 3) / 4 * 4 * QUAD_WORD_BYTES;
}

/* Packing may write this far past the last quad. */
#define QUAD_SLACK_BYTES (QUAD_ROWS * 64)

/* A panel has two words before each column's weights. */
enum {
    PANEL_TERMS,  /* Minus the sum of w0 w1. */
    PANEL_SCALES, /* Floats: what undoes the column's scaling. Integers: 0 if it cannot pair. */
    PANEL_HEADER_WORDS
};

#define PAIRED_PANEL_VECTORS 2

/* The instruction for bytes takes one unsigned and one signed. So the stored w1 is raised until
 * a0 + w1 is a uint8, and w0 is lowered until a1 + w0 is an int8. The rows' terms undo that. */
typedef struct byte_shifts {
    int8_t first;
    int8_t second;
} byte_shifts;

/* Rows that are found as those of a `product` are, and the quads to make of them. */
typedef struct row_packing {
    const char *input;
    const size_t *row_offsets;
    size_t row_count;
    const size_t *segment_offsets;
    size_t segment_count;
    size_t segment_bytes; /* When packed. Zeros fill each segment's last word. */
    bool widens;          /* The input is bytes, which become int16. */

    const float *word_scales; /* Floats: a factor for each word. */
    byte_shifts shifts;
    char *output; /* Aligned to a vector. */
} row_packing;

/* For one kind of product. `multiply` takes the quads as its input, with no offsets and one
 * segment. Where it stores its sums, those have rows up to a whole quad. */
typedef struct paired_kernels {
    int group_runs; /* 2 or 3 */
    void (*pack_rows)(const row_packing *job);
    multiply_fn *multiply; /* NULL where the instruction set has nothing to gain. */
} paired_kernels;

#endif
