/* The contracts of the depthwise kernels. */
#ifndef PARE_KERNELS_DEPTHWISE_H
#define PARE_KERNELS_DEPTHWISE_H

#include "kernels/products.h"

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
