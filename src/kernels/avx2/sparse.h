/* What generic/sparse.h asks of both AVX2 and AVX-VNNI. */
#ifndef PARE_KERNELS_AVX2_SPARSE_H
#define PARE_KERNELS_AVX2_SPARSE_H

#include "kernels/avx2/primitives.h"

#define SHARED_VECTORS 3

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
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(weights), "xm"(input));
    return sum;
}

INLINE ints byte_of_words(words vector, size_t number) {
    const words indices = (words){0, 4, 8, 12, 0, 4, 8, 12} + (0x80808000 + (uint32_t)number);
    return (ints)_mm256_shuffle_epi8((__m256i)vector, (__m256i)indices);
}

/* In each 16 bytes, four elements of each vector. */
INLINE words pack_mixed(const ints *vectors, int count, shorts zero_point) {
    const __m256i low = pack_pair(vectors, count, zero_point);
    return (words)_mm256_packus_epi16(low, count > 2 ? pack_pair(vectors + 2, count - 2, zero_point)
                                                     : low);
}

INLINE void interleave_mixed(words rows[4]) {
    __m256i pairs[4];
    UNROLL for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm256_unpacklo_epi8((__m256i)rows[i], (__m256i)rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi8((__m256i)rows[i], (__m256i)rows[i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i += 2) {
        rows[i] = (words)_mm256_unpacklo_epi16(pairs[i / 2], pairs[i / 2 + 2]);
        rows[i + 1] = (words)_mm256_unpackhi_epi16(pairs[i / 2], pairs[i / 2 + 2]);
    }
}

INLINE words order_mixed(words bytes) {
    const __m128i order = _mm_set_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    return (words)_mm256_shuffle_epi8((__m256i)bytes, _mm256_broadcastsi128_si256(order));
}

#endif
