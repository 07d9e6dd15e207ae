/* Sparse kernels for AVX-512 with VNNI. */
#include "kernels/avx512/primitives.h"

#define SHARED_VECTORS 4

INLINE void transpose_vectors(words vectors[LANES]) {
    __m512i pairs[LANES];
    __m512i quads[LANES];
    UNROLL for (int i = 0; i < LANES; i += 2) {
        pairs[i] = _mm512_unpacklo_epi32((__m512i)vectors[i], (__m512i)vectors[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_epi32((__m512i)vectors[i], (__m512i)vectors[i + 1]);
    }
    UNROLL for (int i = 0; i < LANES; i += 2) {
        int first = i / 4 * 4 + i / 2 % 2;
        quads[i] = _mm512_unpacklo_epi64(pairs[first], pairs[first + 2]);
        quads[i + 1] = _mm512_unpackhi_epi64(pairs[first], pairs[first + 2]);
    }
    UNROLL for (int i = 0; i < 4; i++) {
        __m512i even_low = _mm512_shuffle_i32x4(quads[i], quads[i + 4], 0x88);
        __m512i odd_low = _mm512_shuffle_i32x4(quads[i], quads[i + 4], 0xDD);
        __m512i even_high = _mm512_shuffle_i32x4(quads[i + 8], quads[i + 12], 0x88);
        __m512i odd_high = _mm512_shuffle_i32x4(quads[i + 8], quads[i + 12], 0xDD);
        vectors[i] = (words)_mm512_shuffle_i32x4(even_low, even_high, 0x88);
        vectors[i + 4] = (words)_mm512_shuffle_i32x4(odd_low, odd_high, 0x88);
        vectors[i + 8] = (words)_mm512_shuffle_i32x4(even_low, even_high, 0xDD);
        vectors[i + 12] = (words)_mm512_shuffle_i32x4(odd_low, odd_high, 0xDD);
    }
}

INLINE words multiply_floats(words sum, words input, words weights) {
    __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(weights), "vm"(input));
    return sum;
}

INLINE ints byte_of_words(words vector, size_t number) {
    const words indices = (words){0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} +
                          (0x80808000 + (uint32_t)number);
    return (ints)_mm512_shuffle_epi8((__m512i)vector, (__m512i)indices);
}

/* In each 16 bytes, four elements of each vector. */
INLINE words pack_mixed(const ints *vectors, int count, shorts zero_point) {
    const __m512i low = pack_pair(vectors, count, zero_point);
    return (words)_mm512_packus_epi16(low, count > 2 ? pack_pair(vectors + 2, count - 2, zero_point)
                                                     : low);
}

INLINE void interleave_mixed(words rows[4]) {
    __m512i pairs[4];
    UNROLL for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm512_unpacklo_epi8((__m512i)rows[i], (__m512i)rows[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_epi8((__m512i)rows[i], (__m512i)rows[i + 1]);
    }
    UNROLL for (int i = 0; i < 4; i += 2) {
        rows[i] = (words)_mm512_unpacklo_epi16(pairs[i / 2], pairs[i / 2 + 2]);
        rows[i + 1] = (words)_mm512_unpackhi_epi16(pairs[i / 2], pairs[i / 2 + 2]);
    }
}

INLINE words order_mixed(words bytes) {
    const __m128i order = _mm_set_epi32(0x0F0B0703, 0x0E0A0602, 0x0D090501, 0x0C080400);
    return (words)_mm512_shuffle_epi8((__m512i)bytes, _mm512_broadcast_i32x4(order));
}

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_avx512 = {GENERIC_SPARSE_KERNELS};
