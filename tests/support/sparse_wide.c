/* The sparse kernels on 16 lanes of plain C, shaped as those of AVX-512. */

/* Without forced inlining, this compiles in seconds. */
#ifndef PARE_SANITIZE
#define PARE_SANITIZE
#endif

#define LANES 16
#define PANEL_VECTORS 4
#define HAS_MASKED_STORES true
#define SHARED_VECTORS 4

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

INLINE ints byte_of_words(words vector, size_t number) {
    return (ints)(vector >> 8 * (uint32_t)number & UINT8_MAX);
}

INLINE words pack_mixed(const ints *vectors, int count, shorts zero_point) {
    return pack(vectors, count, zero_point);
}

INLINE void interleave_mixed(words rows[4]) {
    uint8_t bytes[4 * VECTOR_BYTES];
    for (size_t i = 0; i < sizeof bytes; i++) {
        bytes[i] = ((octets)rows[i % 4])[i / 4];
    }
    memcpy(rows, bytes, sizeof bytes);
}

INLINE words order_mixed(words bytes) {
    octets ordered = {0};
    for (int i = 0; i < 4 * LANES; i++) {
        ordered[i] = ((octets)bytes)[i % 4 * LANES + i / 4];
    }
    return (words)ordered;
}

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_wide = {GENERIC_SPARSE_KERNELS};
