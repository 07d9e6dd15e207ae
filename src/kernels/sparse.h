/* The contracts of the kernels that skip zero weights.
 *
 * They hold a tile of pixels the other way round from all other kernels: a vector is one word, a
 * float or four bytes, of adjacent pixels. Each word of weights that is not zero is then multiplied
 * by whole vectors, whatever the pattern of zeros. A tile is [word][pixel], and its `pitch` is the
 * bytes from one word to the next. Sums are a tile too, with a word for each filter. */
#ifndef PARE_KERNELS_SPARSE_H
#define PARE_KERNELS_SPARSE_H

#include "kernels/products.h"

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

/* Some lanes of one vector of a tile, which one load from an image in tiles fills. */
typedef struct lane_run {
    uint32_t source; /* In words from the image's first margin: where lane 0 would lie. */
    uint16_t lanes;  /* A bit for each. */
    uint8_t vector;
    bool is_first; /* Of its vector, whose other lanes then become padding. */
} lane_run;

/* Copies the pixels under one tap of a window from an image in tiles to a tile. */
typedef struct tile_shift {
    const lane_run *runs;
    size_t run_count;
    bool skips_pixels; /* A run takes every other pixel. */
    uint32_t padding;
    size_t word_count;
    const char *input; /* The first margin, moved on by the words that are not wanted. */
    size_t input_pitch;
    char *output;
    size_t pitch;
} tile_shift;

/* Offsets count these, which is the most that x86 addressing multiplies by. */
#define SPARSE_OFFSET_BYTES 8

/* A tile of up to this many vectors has too few sums to keep two multipliers busy, so its entries
 * come in pairs, which add to separate sums. */
#define NARROW_TILE_VECTORS 4

/* The filters that share their entries in multiply_shared_floats and multiply_shared_bytes. */
#define SHARING_FILTERS 4

/* An entry is the offset of a word of the input, and a word of weights for it. A filter has its
 * pairs of entries first, and then its single ones. */
typedef struct sparse_filter {
    uint16_t number; /* Into the biases and the sums. */
    uint16_t pair_count;
    uint16_t single_count;
} sparse_filter;

/* The most filters of one product. As bytes, they fill the widest vector. */
#define SPARSE_BLOCK_FILTERS 64

/* The kernels look this far past the end of a list of filters. */
#define SPARSE_SPARE_FILTERS 2

/* Where the sums of a product's filters go, through an epilogue that is not the general one. */
typedef struct tile_destination {
    const epilogue *rule;
    const float *multipliers; /* Of these filters, if the sums are integers. */
    size_t filter_count;      /* Bytes are made in whole words. */
    char *output;             /* A tile. */
    const char *residual;     /* NULL, or a tile like the output. */
} tile_destination;

/* sums[filter] += input[offset] * weights, for each entry of each filter in turn. */
typedef struct sparse_product {
    const sparse_filter *filters;
    size_t filter_count;
    const uint16_t *offsets;
    const uint32_t *weights;
    const uint32_t *biases; /* Unless this is NULL, the sums start from them. */
    const char *input;
    char *sums;
    size_t pitch;
    int vector_count;

    /* If this has a rule, the sums are finished in their registers, and not stored. All filters of
     * each word of the output must then be listed. */
    tile_destination to;
} sparse_product;

/* Rows as those of list.h. */
#define COMMON_SPARSE_KERNEL_LIST(KERNEL)                                                          \
    /* Word w from byte `offset` of each of vector_count * lanes pixels goes to                    \
     * output + w * pitch, for square_count * lanes words. */                                      \
    KERNEL(gather, GROUP_SPARSE, const char *const *pixels, int vector_count, size_t offset,       \
           size_t square_count, char *output, size_t pitch)                                        \
    /* The other way: writes size.columns bytes of size.rows pixels, size.stride bytes apart. It   \
     * reads whole squares of lanes x lanes words. */                                              \
    KERNEL(scatter, GROUP_SPARSE, const char *tile, size_t pitch, block_size size, char *output)   \
    KERNEL(shift_tile, GROUP_SPARSE, const tile_shift *job)                                        \
    /* There are pairs of entries only in a narrow tile, or where bytes are added in pairs. */     \
    KERNEL(multiply_sparse_floats, GROUP_SPARSE, const sparse_product *job)                        \
    KERNEL(multiply_sparse_bytes, GROUP_SPARSE, const sparse_product *job)                         \
    /* Here each of `filters` stands for SHARING_FILTERS adjacent ones. It has single entries, in  \
     * which a word of weights for each of those goes with one offset. */                          \
    KERNEL(multiply_shared_floats, GROUP_SPARSE_BLOCKS, const sparse_product *job)

/* A set that adds bytes in pairs lacks the last, as pairing entries gains more than sharing them.
 */
#define SPARSE_KERNEL_LIST(KERNEL)                                                                 \
    COMMON_SPARSE_KERNEL_LIST(KERNEL)                                                              \
    KERNEL(multiply_shared_bytes, GROUP_SPARSE_BLOCKS, const sparse_product *job)

#define SPARSE_MEMBER(name, group, ...) void (*name)(__VA_ARGS__);

typedef struct sparse_kernels {
    /* Whether byte products are added in 16 bits, where they must then fit: those of the first two
     * bytes of an entry or a pair of entries, and likewise those of the last two. */
    bool adds_byte_pairs;

    SPARSE_KERNEL_LIST(SPARSE_MEMBER)
} sparse_kernels;

#endif
