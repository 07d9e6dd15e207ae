/* The contracts of the kernels that multiply by weights. */
#ifndef PARE_KERNELS_PRODUCTS_H
#define PARE_KERNELS_PRODUCTS_H

#include "kernels/finish.h"
#include "kernels/winograd_matrices.h"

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

    /* The sums are stored, aligned and dense; or, if this is NULL, row r is finished as pixel r. */
    void *sums;
    destination to;
    bool fetches_destination; /* Worth it when that is not in the cache. */

    /* Weights that will be needed next; the kernel fetches them into the cache as it goes. */
    const char *upcoming;
    size_t upcoming_bytes;
} product;

typedef void multiply_fn(const product *job);

/* In a depthwise product, a word holds adjacent pixels of one channel, and a segment is 3, 5 or 7
 * taps of one row. Its weights are repeated for each place in a word at which the first tap can
 * fall: [place][depthwise_words][lanes]. */
static inline int depthwise_words(product_kind kind, int taps) {
    return (product_depth(kind) + taps - 2) / product_depth(kind) + 1;
}

/* Outputs are made in runs of this many, so an integer input must have the words for whole runs. */
#define DEPTHWISE_RUN 4

typedef struct depthwise_product {
    int taps;
    int stride; /* 1 or 2. */
    size_t height;
    size_t width;
    size_t segment_count;

    /* [height][segment_count]: word 0 of the segment's row. Of floats, NULL is a row of zeros. */
    const char *const *inputs;
    const int *origins; /* For each segment, the word at which the taps of output 0 start. */

    /* Floats are read where they lie, and are zero outside words 0 .. word_limit - 1. Integers are
     * one vector of channels, with its padding, as `spread` leaves them. */
    size_t word_bytes;
    int word_limit;

    const void *weights; /* [vector of channels][segment][as above] */
    destination to;
    size_t output_row_bytes;
} depthwise_product;

/* Packs pixels first_pixel .. of one vector of byte channels into words, row after row. */
typedef struct spread_block {
    const char *const *rows; /* Pixel 0 of each; NULL for a row of padding. */
    size_t row_count;
    size_t channel;
    size_t pixel_bytes;
    int first_pixel;
    int pixel_limit; /* Pixels outside 0 .. pixel_limit - 1 are padding. */
    uint8_t padding;
    size_t word_count;
    void *output;
} spread_block;

/* A shorter way for the commonest depthwise layer: 3 x 3 on bytes, with a bounded epilogue that
 * writes bytes and has no residual. */
typedef struct depthwise_square {
    const char *const *inputs; /* [height][3]: pixel 0 of each row, or of a row of padding. */
    size_t height;
    size_t width;
    int stride; /* 1 or 2. */
    int first_pixel;
    int pixel_limit; /* Pixels outside 0 .. pixel_limit - 1 are padding. */
    uint8_t padding;
    const int8_t *weights; /* [3][3][channels] */
    destination to;        /* All the channels. */
} depthwise_square;

#endif
