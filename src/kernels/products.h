/* The contracts of the kernels that multiply by weights. */
#ifndef PARE_KERNELS_PRODUCTS_H
#define PARE_KERNELS_PRODUCTS_H

#include "kernels/finish.h"

/* Every product consumes 32-bit words of input and of weights, and adds into 32-bit sums. */
#define WORD_BYTES 4

typedef enum product_kind {
    PRODUCT_FLOAT,    /* A word is one float. */
    PRODUCT_BFLOAT16, /* Two times two, into a float. */
    PRODUCT_INT16,    /* Two int16 times two int16. Sums wrap around. */
    PRODUCT_BYTES,    /* Four uint8 inputs times four int8 weights. Sums wrap around. */
    PRODUCT_KIND_COUNT,
} product_kind;

/* Elements in a word. */
static inline int product_depth(product_kind kind) {
    return kind == PRODUCT_FLOAT ? 1 : kind == PRODUCT_BYTES ? 4 : 2;
}

static inline bool product_is_integer(product_kind kind) {
    return kind == PRODUCT_INT16 || kind == PRODUCT_BYTES;
}

/* What becomes of a narrow product's 16-bit sums after a piece. */
typedef enum narrow_ending {
    NARROW_GOES_ON,
    NARROW_WIDENS, /* One more word could make them overflow. */
    NARROW_ENDS,
} narrow_ending;

/* Adjacent words of one segment. */
typedef struct narrow_piece {
    uint32_t offset; /* In bytes, from a row's start. */
    uint16_t word_count;
    uint16_t ending;
} narrow_piece;

/* sums[r][c] = the sum over segments s and words k of
 *     input[row_offsets[r] + segment_offsets[s]][k] * weights[s][k][c]
 * for each row r and each of vector_count * lanes columns c. Offsets count bytes. */
typedef struct product {
    const char *input;
    const size_t *row_offsets;
    size_t row_count;
    const size_t *segment_offsets;
    size_t segment_count;
    size_t word_count;   /* In each segment; at least 1. */
    const void *weights; /* Aligned to a vector. */
    int vector_count;    /* 1 .. panel_vectors */

    /* The last vector has columns in its first half only, and takes two words at a time: for each
     * pair of words, the first one's place holds both their weights, column by column. An odd word
     * comes first in its segment, and is paired with zeros. Only up to paired_vector_limit. */
    bool has_paired_tail;

    /* For multiply_narrow, in place of the segments. */
    const narrow_piece *pieces;
    size_t piece_count;

    /* The sums are stored, aligned and dense; or, if this is NULL, row r is finished as pixel r. */
    void *sums;
    destination to;
    bool fetches_destination; /* Worth it when that is not in the cache. */

    /* Weights that will be needed next; the kernel fetches them into the cache as it goes. */
    const char *upcoming;
    size_t upcoming_bytes;
} product;

typedef void multiply_fn(const product *job);

#endif
