/* The sparse kernels on 16 lanes of plain C, shaped as those of AVX-512. */

#pragma GCC diagnostic ignored "-Wpsabi"

/* Without forced inlining, this compiles in seconds. */
#ifndef PARE_SANITIZE
#define PARE_SANITIZE
#endif

#define LANES 16
#define PANEL_VECTORS 4
#define HAS_MASKED_STORES true
#define SHARED_VECTORS(kind) 4

#include "kernels/portable/primitives.h"

INLINE void transpose_vectors(words vectors[LANES]) {
    for (int row = 0; row < LANES; row++) {
        for (int column = 0; column < row; column++) {
            const uint32_t word = vectors[row][column];
            vectors[row][column] = vectors[column][row];
            vectors[column][row] = word;
        }
    }
}

INLINE words multiply_floats(words sum, words input, words weights) {
    return multiply_add(PRODUCT_FLOAT, sum, input, weights);
}

INLINE words multiply_quads(words sum, words input, words weights) {
    return multiply_add(PRODUCT_BYTES, sum, input, weights);
}

INLINE words pack_quads(const ints vectors[4], shorts zero_point) {
    const octets in_order = (octets)pack(vectors, 4, zero_point);
    octets bytes = {0};
    for (int i = 0; i < 4 * LANES; i++) {
        bytes[i] = in_order[i % 4 * LANES + i / 4];
    }
    return (words)bytes;
}

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_wide = {GENERIC_SPARSE_KERNELS};
