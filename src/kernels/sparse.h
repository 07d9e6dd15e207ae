/* The contracts of the kernels that skip zero weights.
 *
 * They hold a tile of pixels the other way round from all other kernels: a vector is one word, a
 * float or four bytes, of adjacent pixels. Each word of weights that is not zero is then multiplied
 * by whole vectors, whatever the pattern of zeros. */
#ifndef PARE_KERNELS_SPARSE_H
#define PARE_KERNELS_SPARSE_H

#include "kernels/products.h"

#define SPARSE_TILE_PIXELS 64
#define SPARSE_BLOCK_FILTERS 64

/* Sums are [filter][SPARSE_TILE_PIXELS]. */
#define SPARSE_ROW_BYTES ((size_t)SPARSE_TILE_PIXELS * WORD_BYTES)
#define SPARSE_BLOCK_BYTES (SPARSE_BLOCK_FILTERS * SPARSE_ROW_BYTES)

/* A tile's pixels fill at most this many vectors. */
#define TILE_VECTOR_LIMIT 8

/* Windows are read with whole vectors, which may start this far outside the tiles. */
#define TILE_MARGIN_BYTES 128

/* An image in tiles is [tile][word of a pixel][pixel of the tile], between two margins. Pixels are
 * numbered through the batch. The last tile may have fewer than the others, and as much room. */
typedef struct pixel_tiles {
    size_t count;
    size_t pixels; /* In each; whole vectors. */
} pixel_tiles;

static inline pixel_tiles pixel_tiles_of(int lanes, size_t pixel_count) {
    const int64_t vectors = MAX(divide_up((int64_t)pixel_count, lanes), 1);
    const int64_t count = divide_up(vectors, TILE_VECTOR_LIMIT);
    return (pixel_tiles){(size_t)count, (size_t)(divide_up(vectors, count) * lanes)};
}

static inline size_t tiled_image_bytes(int lanes, size_t pixel_count, size_t pixel_bytes) {
    const pixel_tiles tiles = pixel_tiles_of(lanes, pixel_count);
    return tiles.count * tiles.pixels * (size_t)round_up((int64_t)pixel_bytes, WORD_BYTES) +
           2 * (size_t)TILE_MARGIN_BYTES;
}

/* Offsets count these, which is the most that x86 addressing multiplies by. */
#define SPARSE_OFFSET_BYTES 8

#define SPARSE_BUNDLE_LIMIT 2

/* Filters of one block that are computed together, and have the same number of entries. */
typedef struct sparse_bundle {
    uint16_t entry_count;
    uint8_t filters[SPARSE_BUNDLE_LIMIT];
} sparse_bundle;

/* sums[filter] += input[offset] * weights, for each entry. The filters of a bundle take turns. */
typedef struct sparse_product {
    const sparse_bundle *bundles;
    size_t bundle_count;
    const uint16_t *offsets;
    const uint32_t *weights;
    const uint32_t *biases; /* Unless this is NULL, the sums start from them. */
    const char *input;
    char *sums;
    int vector_count;
} sparse_product;

typedef struct sparse_kernels {
    int bundle_filters;

    /* Whether two adjacent byte products are added in 16 bits, where they must then fit. */
    bool adds_byte_pairs;

    /* Word w from byte `offset` of each of vector_count * lanes pixels goes to output + w * pitch,
     * for square_count * lanes words. */
    void (*gather)(const char *const *pixels, int vector_count, size_t offset, size_t square_count,
                   char *output, size_t pitch);

    void (*multiply_floats)(const sparse_product *job);
    void (*multiply_bytes)(const sparse_product *job);

    /* One block of sums, which hold their biases. */
    void (*finish)(const destination *to, const char *sums, size_t pixel_count);
} sparse_kernels;

#endif
