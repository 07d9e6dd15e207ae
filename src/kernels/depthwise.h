/* The contracts of the depthwise kernels. */
#ifndef PARE_KERNELS_DEPTHWISE_H
#define PARE_KERNELS_DEPTHWISE_H

#include "kernels/products.h"

/* The address of each pixel along a padded row of input. Those of the padding all point to one
 * pixel that holds the zero points, so a kernel knows no edges. */
typedef const char *const *pixel_line;

/* A line must go on for the windows of this many outputs after the last, and for a word more. */
#define DEPTHWISE_OVERRUN 4

/* With `depth` elements in a word, a block of channels has `depth` vectors of sums. Interleaving is
 * cheapest within each 16 bytes, so the vectors take turns at having four channels. This is the
 * place of a channel among its block's words. */
static inline size_t depthwise_place(size_t channel, size_t depth, size_t lanes) {
    return channel / 4 % depth * lanes + channel / (4 * depth) * 4 + channel % 4;
}

/* A filter is cut into lines of `taps` adjacent taps. In a stack of `depth` lines, word t has tap t
 * of each line. A single line that is left over lies flat: word t has its taps from t * depth on.
 * So 3 x 3 takes 9 products of floats, 5 of int16, or 3 of bytes. */
typedef struct depthwise_product {
    int taps;   /* 1, 3, 5 or 7. */
    int stride; /* 1 or 2: of lines that have more than one tap. */
    size_t stack_count;
    bool has_flat_line;

    /* [height][stack_count * depth + has_flat_line]. Output x starts at pixel x * step of each. A
     * line of floats may be NULL, for zeros. */
    const pixel_line *lines;
    size_t step;
    size_t height;
    size_t first_x;
    size_t width;

    /* For each block of all the layer's channels, depthwise_block_words() times `depth` vectors:
     * the biases, the multipliers of an integer product, and the words of the filter. */
    const void *weights;

    /* Starts at a whole block, and its rows follow one another. Of its rule, only the rounding of
     * the output counts; that of integers must be bounded, and write bytes. */
    destination to;

    /* If not NULL, the sums go here instead, as `finish` takes them. */
    void *sums;
} depthwise_product;

static inline size_t depthwise_block_words(product_kind kind, const depthwise_product *job) {
    const int depth = product_depth(kind);
    return (product_is_integer(kind) ? 2 : 1) + job->stack_count * (size_t)job->taps +
           (size_t)(job->has_flat_line ? (job->taps + depth - 1) / depth : 0);
}

/* A shorter way for the commonest depthwise layer: 3 x 3 on bytes, with a bounded epilogue that
 * writes bytes and has no residual. */
typedef struct depthwise_square {
    const char *const *inputs; /* [height][3]: pixel 0 of each row, or of a row of padding. */
    size_t input_pixel_bytes;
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
