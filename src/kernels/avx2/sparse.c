/* Sparse kernels for AVX2. Here vpmaddubsw can be used: weights that could make it saturate are
 * spread over two entries. */
#include "kernels/avx2/primitives.h"

#define ADDS_BYTE_PAIRS
#define SHARED_VECTORS(kind) ((kind) == PRODUCT_FLOAT ? 3 : 2)

INLINE void transpose_vectors(words vectors[LANES]) {
    __m256i pairs[LANES];
    __m256i quads[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32((__m256i)vectors[i], (__m256i)vectors[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32((__m256i)vectors[i], (__m256i)vectors[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm256_unpacklo_epi64(pairs[first], pairs[first + 2]);
        quads[i + 1] = _mm256_unpackhi_epi64(pairs[first], pairs[first + 2]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        vectors[i] = (words)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x20);
        vectors[i + 4] = (words)_mm256_permute2x128_si256(quads[i], quads[i + 4], 0x31);
    }
}

INLINE words multiply_floats(words sum, words input, words weights) {
    return (words)_mm256_fmadd_ps((__m256)input, (__m256)weights, (__m256)sum);
}

INLINE words multiply_quads(words sum, words input, words weights) {
    return multiply_add(PRODUCT_INT16, sum,
                        (words)_mm256_maddubs_epi16((__m256i)input, (__m256i)weights),
                        (words)_mm256_set1_epi16(1));
}

/* Three multiplications for two entries, in place of four. */
INLINE words multiply_two_quads(words sum, const words inputs[2], const words weights[2]) {
    const __m256i pairs =
        _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)inputs[0], (__m256i)weights[0]),
                         _mm256_maddubs_epi16((__m256i)inputs[1], (__m256i)weights[1]));
    return multiply_add(PRODUCT_INT16, sum, (words)pairs, (words)_mm256_set1_epi16(1));
}

INLINE words pack_quads(const ints vectors[4], shorts zero_point) {
    __m256i bytes = _mm256_packus_epi16(pack_pair(vectors, 2, zero_point),
                                        pack_pair(vectors + 2, 2, zero_point));
    __m128i order = _mm_set_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    return (words)_mm256_shuffle_epi8(bytes, _mm256_broadcastsi128_si256(order));
}

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_avx2 = {.adds_byte_pairs = true, GENERIC_SPARSE_KERNELS};
