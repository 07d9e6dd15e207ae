/* What the files of sparse convolution share: sparse.c runs it, sparse_weights.c packs its weights,
 * and sparse_windows.c brings it its input. */
#ifndef PARE_RUNTIME_LAYERS_SPARSE_H
#define PARE_RUNTIME_LAYERS_SPARSE_H

#include "runtime/layers/convolution.h"

/* Of the widest vectors. */
#define TILE_PIXEL_LIMIT (TILE_VECTOR_LIMIT * 16)

/* A filter is a row of words, tap after tap, with each tap's channels padded to whole squares of
 * `lanes` words. Squares are cut into chunks, whose input fits a cache, and filters into blocks. */
typedef struct sparse_shape {
    size_t lanes;
    size_t tap_words;
    size_t tap_squares;
    size_t square_count;
    size_t chunk_count;
    size_t block_count;
    size_t pixel_count; /* Of the output, in the whole batch. */
    pixel_tiles tiles;
    size_t pitch;
} sparse_shape;

typedef struct sparse_weights {
    /* [chunk][block], with only the filters, the offsets and the weights set. */
    const sparse_product *products;
    void (*multiply)(const sparse_product *job);
    size_t bytes;
} sparse_weights;

/* A lack of memory shows in the plan's arena, here and in the next. */
sparse_weights sparse_weights_pack(plan *work, const convolution *layer, const sparse_shape *cut);

/* How the input under each tile is found. */
typedef struct sparse_windows {
    const char *padding; /* For a channels-last input: one pixel. */

    /* For an input in tiles. Without runs, each of its tiles is multiplied where it lies. */
    const lane_run *runs;
    const size_t *run_starts; /* [tile][tap], and then the end. */
    size_t input_pitch;
} sparse_windows;

sparse_windows sparse_windows_of(plan *work, const convolution *layer, const sparse_shape *cut);

/* Pixels are numbered through the batch. */
typedef struct sparse_tile {
    span pixels;
    int vector_count;
    size_t number; /* Counts only where the layer has an image in tiles. */

    /* Of channels-last images. `input` starts at image number first_image. */
    image_rows input;
    size_t first_image;
    char *output;
} sparse_tile;

/* One chunk of the tile's windows, as a tile. It is made in `scratch` unless the input has it. */
const char *sparse_windows_read(const sparse_windows *self, const convolution *layer,
                                const sparse_shape *cut, const sparse_tile *tile, size_t chunk,
                                char *scratch);

/* Word `word` of one tile of an image whose pixels have `word_count` words. */
static inline char *tile_word(const buffer *image, const sparse_shape *cut, size_t word_count,
                              size_t tile, size_t word) {
    return (char *)image->data + TILE_MARGIN_BYTES + (tile * word_count + word) * cut->pitch;
}

static inline size_t sparse_tap_count(const convolution *layer) {
    return (size_t)layer->frame.y.kernel * layer->frame.x.kernel;
}

#endif
