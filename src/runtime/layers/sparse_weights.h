/* A layer's weights as the entries of the sparse kernels.
 *
 * A filter is a row of words, tap after tap, with each tap's channels padded to whole squares of
 * `lanes` words. Squares are cut into chunks, whose input fits a cache, and filters into blocks. */
#ifndef PARE_RUNTIME_LAYERS_SPARSE_WEIGHTS_H
#define PARE_RUNTIME_LAYERS_SPARSE_WEIGHTS_H

#include "runtime/layers/convolution.h"

typedef struct sparse_weights {
    size_t tap_squares;
    size_t square_count;
    size_t chunk_count;
    size_t block_count;
    size_t pitch; /* Bytes from one word of a chunk's input to the next. */

    /* [chunk][block], all but the input, the sums and the vector count. */
    sparse_product *products;
    size_t bytes;
} sparse_weights;

/* The share of the weights' words that are not zero, from a sample; 1 where that is most. */
double sparse_density(const convolution *layer);

/* Sets `products` and `bytes` from the other members. */
void sparse_weights_pack(plan *work, const convolution *layer, sparse_weights *packed);

#endif
