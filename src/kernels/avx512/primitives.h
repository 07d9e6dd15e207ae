/* What generic/vector.h asks of AVX-512 with VNNI. */
#ifndef PARE_KERNELS_AVX512_PRIMITIVES_H
#define PARE_KERNELS_AVX512_PRIMITIVES_H

#include <immintrin.h>

/* At most 24 of the 32 registers hold sums. Each row also takes an address register. */
#define LANES 16
#define PANEL_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define HAS_MASKED_STORES true
#define HAS_BYTE_PRODUCTS
#define LOOKUP_PIXELS 8
#define POPCOUNT_PIXELS 6
#define PAIRED_QUADS 2
#define GROUP_RUNS(kind) 3

#include "kernels/generic/vector.h"

INLINE words multiply_add(product_kind kind, words sum, words input, words weights) {
    /* As intrinsics, GCC 12 copies each sum to another register and back. */
    if (kind == PRODUCT_FLOAT) {
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
    } else if (kind == PRODUCT_BFLOAT16) {
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
    } else if (kind == PRODUCT_INT16) {
        __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
    } else {
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
    }
    return sum;
}

INLINE floats larger(floats a, floats b) {
    return _mm512_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm512_min_ps(a, b);
}

INLINE words larger_bytes(words a, words b) {
    return (words)_mm512_max_epu8((__m512i)a, (__m512i)b);
}

INLINE words smaller_bytes(words a, words b) {
    return (words)_mm512_min_epu8((__m512i)a, (__m512i)b);
}

INLINE ints round_to_ints(floats vector) {
    return (ints)_mm512_cvtps_epi32(vector);
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)source));
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    return (shorts)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i_u *)source));
}

/* Transposes the 4 x 4 words of a vector. */
INLINE __m512i transpose_words(__m512i vector) {
    return _mm512_permutexvar_epi32(
        (__m512i)(ints){0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}, vector);
}

INLINE __m512i pack_pair(const ints *vectors, int count, shorts zero_point) {
    __m512i both = _mm512_packs_epi32((__m512i)vectors[0], (__m512i)vectors[count > 1]);
    return __builtin_constant_p(zero_point[0]) && zero_point[0] == 0
               ? both
               : _mm512_adds_epi16(both, (__m512i)zero_point);
}

INLINE words pack(const ints *vectors, int count, shorts zero_point) {
    __m512i low = pack_pair(vectors, count, zero_point);
    __m512i high = count > 2 ? pack_pair(vectors + 2, count - 2, zero_point) : low;
    return (words)transpose_words(_mm512_packus_epi16(low, high));
}

/* Byte permutations came later than VNNI, so this takes the table as 128 pairs. */
INLINE __m512i look_up_pairs(const uint8_t table[256], __m512i indices) {
    __m512i low =
        _mm512_permutex2var_epi16((__m512i)load(table), indices, (__m512i)load(table + 64));
    __m512i high =
        _mm512_permutex2var_epi16((__m512i)load(table + 128), indices, (__m512i)load(table + 192));
    return _mm512_mask_mov_epi16(low, _mm512_test_epi16_mask(indices, _mm512_set1_epi16(64)), high);
}

INLINE words translate(const uint8_t table[256], words bytes) {
    __m512i all = (__m512i)bytes;
    __m512i even = look_up_pairs(table, _mm512_srli_epi16(all, 1));
    __m512i odd = look_up_pairs(table, _mm512_srli_epi16(all, 9));
    even = _mm512_mask_srli_epi16(even, _mm512_test_epi16_mask(all, _mm512_set1_epi16(1)), even, 8);
    odd = _mm512_mask_slli_epi16(odd, _mm512_testn_epi16_mask(all, _mm512_set1_epi16(256)), odd, 8);
    return choose(0x00FF00FF + (words){0}, (words)even, (words)odd);
}

INLINE words load_table(const uint8_t *table) {
    return (words)_mm512_broadcast_i32x4(_mm_load_si128((const __m128i *)table));
}

INLINE octets add_looked_up(octets sums, words table, words indices) {
    words entries;
    __asm__("vpshufb %3, %2, %1\n\tvpaddb %1, %0, %0"
            : "+v"(sums), "=&v"(entries)
            : "v"(table), "v"(indices));
    return sums;
}

/* As assembly, so that the compiler assumes VPOPCNTDQ nowhere else. */
INLINE words add_bit_counts(words sums, words bits) {
    __asm__("vpopcntd %1, %1\n\tvpaddd %1, %0, %0" : "+v"(sums), "+&v"(bits));
    return sums;
}

INLINE uint64_t mask_of(size_t count) {
    return UINT64_MAX >> (64 - count);
}

INLINE void store_narrowed(uint8_t *target, ints vector, size_t count) {
    _mm_mask_storeu_epi8(target, (__mmask16)mask_of(count), _mm512_cvtepi32_epi8((__m512i)vector));
}

INLINE void store_packed(void *target, words bytes, int first, int vector_count, size_t count) {
    __m512i all = (__m512i)bytes;
    if (vector_count > 2) {
        _mm512_mask_storeu_epi8(target, mask_of(count), all);
    } else if (vector_count == 2) {
        _mm256_mask_storeu_epi8(target, (__mmask32)mask_of(count), _mm512_castsi512_si256(all));
    } else {
        __m128i quarter = first == 0   ? _mm512_castsi512_si128(all)
                          : first == 1 ? _mm512_extracti32x4_epi32(all, 1)
                          : first == 2 ? _mm512_extracti32x4_epi32(all, 2)
                                       : _mm512_extracti32x4_epi32(all, 3);
        _mm_mask_storeu_epi8(target, (__mmask16)mask_of(count), quarter);
    }
}

INLINE void store_part(void *target, words vector, size_t count) {
    if (__builtin_constant_p(count) && count == VECTOR_BYTES) {
        store(target, vector);
    } else {
        _mm512_mask_storeu_epi8(target, mask_of(count), (__m512i)vector);
    }
}

#endif
