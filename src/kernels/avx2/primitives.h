/* What generic/vector.h asks of AVX2 with FMA; and of AVX-VNNI, if HAS_BYTE_PRODUCTS is defined. */
#ifndef PARE_KERNELS_AVX2_PRIMITIVES_H
#define PARE_KERNELS_AVX2_PRIMITIVES_H

#include <immintrin.h>

/* Of 16 registers: 12 sums, 2 of weights, an input and a product. */
#define LANES 8
#define PANEL_VECTORS 2
#define TILE_ROWS(vectors) ((vectors) == 2 ? 6 : 8)
#define HAS_MASKED_STORES false
#define LOOKUP_PIXELS 6
#define PAIRED_QUADS 1

/* Without VNNI, each product of integers is followed by an addition, so all words are paired. */
#ifdef HAS_BYTE_PRODUCTS
#define GROUP_RUNS(kind) 3
#else
#define GROUP_RUNS(kind) ((kind) == PRODUCT_FLOAT ? 3 : 2)
#endif

#include "kernels/generic/vector.h"

INLINE words multiply_add(product_kind kind, words sum, words input, words weights) {
    /* As intrinsics, GCC reorders the additions and runs out of registers. */
    if (kind == PRODUCT_FLOAT) {
        __asm__("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(input), "x"(weights));
        return sum;
    }
#ifdef HAS_BYTE_PRODUCTS
    /* Without the prefix, these are AVX-512's. */
    if (kind == PRODUCT_INT16) {
        __asm__("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum) : "x"(input), "x"(weights));
    } else {
        __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(input), "x"(weights));
    }
#else
    words pairs;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+&x"(sum), "=x"(pairs)
            : "x"(input), "x"(weights));
#endif
    return sum;
}

INLINE floats larger(floats a, floats b) {
    return _mm256_max_ps(a, b);
}

INLINE floats smaller(floats a, floats b) {
    return _mm256_min_ps(a, b);
}

INLINE words larger_bytes(words a, words b) {
    return (words)_mm256_max_epu8((__m256i)a, (__m256i)b);
}

INLINE words smaller_bytes(words a, words b) {
    return (words)_mm256_min_epu8((__m256i)a, (__m256i)b);
}

INLINE ints round_to_ints(floats vector) {
    return (ints)_mm256_cvtps_epi32(vector);
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    return (ints)_mm256_cvtepu8_epi32(_mm_loadu_si64(source));
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    return (shorts)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i_u *)source));
}

INLINE __m256i pack_pair(const ints *vectors, int count, shorts zero_point) {
    __m256i both = _mm256_packs_epi32((__m256i)vectors[0], (__m256i)vectors[count > 1]);
    return __builtin_constant_p(zero_point[0]) && zero_point[0] == 0
               ? both
               : _mm256_adds_epi16(both, (__m256i)zero_point);
}

INLINE words pack(const ints *vectors, int count, shorts zero_point) {
    __m256i low = pack_pair(vectors, count, zero_point);
    __m256i high = count > 2 ? pack_pair(vectors + 2, count - 2, zero_point) : low;
    return (words)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(low, high),
                                              (__m256i)(ints){0, 4, 1, 5, 2, 6, 3, 7});
}

/* Sixteen entries at a time, in each half of the table. A shuffle gives zero once its index is
 * negative, so the differences from one row of entries to the next add up to the index's own row.
 * The compiler takes those differences out of the caller's loop. */
INLINE words translate(const uint8_t table[256], words bytes) {
    octets indices = (octets)bytes & 127;
    __m256i halves[2] = {0};
    UNROLL for (int first = 0; first < 128; first += 16, indices -= 16) {
        UNROLL for (int half = 0; half < 2; half++) {
            const __m128i_u *row = (const __m128i_u *)(table + half * 128 + first);
            const __m128i change =
                _mm_loadu_si128(row) ^ (first == 0 ? (__m128i){0} : _mm_loadu_si128(row - 1));
            halves[half] ^=
                _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(change), (__m256i)indices);
        }
    }
    return (words)_mm256_blendv_epi8(halves[0], halves[1], (__m256i)bytes);
}

INLINE words load_table(const uint8_t *table) {
    return (words)_mm256_broadcastsi128_si256(_mm_load_si128((const __m128i *)table));
}

INLINE octets add_looked_up(octets sums, words table, words indices) {
    words entries;
    __asm__("vpshufb %3, %2, %1\n\tvpaddb %1, %0, %0"
            : "+x"(sums), "=&x"(entries)
            : "x"(table), "x"(indices));
    return sums;
}

/* Writes count < 16 bytes, in as few pieces as there are bits in the count. */
INLINE void store_pieces(char *target, __m128i vector, size_t count) {
    if (count & 8) {
        _mm_storeu_si64(target, vector);
        vector = _mm_srli_si128(vector, 8);
        target += 8;
    }
    uint64_t rest = (uint64_t)_mm_cvtsi128_si64(vector);
    UNROLL for (size_t piece = 4; piece > 0; piece /= 2) {
        if (count & piece) {
            memcpy(target, &rest, piece);
            rest >>= 8 * piece;
            target += piece;
        }
    }
}

INLINE void store_narrowed(uint8_t *target, ints vector, size_t count) {
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)vector),
                                     _mm256_extracti128_si256((__m256i)vector, 1));
    store_pieces((char *)target, _mm_packus_epi16(halves, halves), count);
}

INLINE void store_packed(void *target, words bytes, int first, int vector_count, size_t count) {
    __m128i half = first < 2 ? _mm256_castsi256_si128((__m256i)bytes)
                             : _mm256_extracti128_si256((__m256i)bytes, 1);
    if (vector_count == 2 && count == 16) {
        _mm_storeu_si128(target, half);
    } else {
        store_pieces(target, first % 2 == 0 ? half : _mm_srli_si128(half, 8), count);
    }
}

INLINE void store_part(void *target, words vector, size_t count) {
    __m128i low = _mm256_castsi256_si128((__m256i)vector);
    if (count == VECTOR_BYTES) {
        store(target, vector);
    } else if (count < 16) {
        store_pieces(target, low, count);
    } else {
        _mm_storeu_si128(target, low);
        store_pieces((char *)target + 16, _mm256_extracti128_si256((__m256i)vector, 1), count - 16);
    }
}

#endif
