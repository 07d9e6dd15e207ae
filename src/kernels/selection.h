/* Which kernels are compiled, and which of their variants. Here that is all of them; an emitted
 * library defines the KEPT_ macros first, as bit masks of what its model needs. */
#ifndef PARE_KERNELS_SELECTION_H
#define PARE_KERNELS_SELECTION_H

#include "kernels/list.h"
#include "kernels/products.h"

#ifndef KEPT_GROUPS
#define KEPT_GROUPS UINT32_MAX
#define KEPT_DEPTHWISE UINT32_MAX
#define KEPT_TILES(kind) UINT64_MAX
#endif

#define IF_KEPT(group, kernel)                                                                     \
    ((KEPT_GROUPS & (uint32_t)(group)) == (uint32_t)(group) ? (kernel) : NULL)

#define TILE_ROW_LIMIT 8

/* A tile's bit in its kind's mask. Where the tiles of one row are kept, any product can be done. */
#define TILE_NUMBER(vectors, is_paired, rows)                                                      \
    ((((vectors)-1) * 2 + (is_paired)) * TILE_ROW_LIMIT + (rows)-1)

/* Cuts rows into tiles of even height: a last tile of one row would leave the multipliers idle. */
typedef struct tile_cut {
    size_t count;
    size_t height;
    size_t taller_count; /* Of those with one row more. */
} tile_cut;

static inline tile_cut tile_cut_of(size_t row_count, size_t height_limit) {
    size_t count = (row_count + height_limit - 1) / height_limit;
    size_t height = (uint32_t)row_count / (uint32_t)count;
    return (tile_cut){count, height, row_count - height * count};
}

static inline __attribute__((always_inline)) uint32_t depthwise_bit(product_kind kind, int taps,
                                                                    int stride) {
    return 1U << (((int)kind * 4 + taps / 2) * 2 + stride - 1);
}

#endif
