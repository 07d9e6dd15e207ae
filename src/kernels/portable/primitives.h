/* What generic/vector.h asks for, in plain C and for vectors of any width. */
#ifndef PARE_KERNELS_PORTABLE_PRIMITIVES_H
#define PARE_KERNELS_PORTABLE_PRIMITIVES_H

#include "kernels/generic/vector.h"

/* Every x86-64 has these, and without them the integer kernels are five times as large. */
#if defined(__SSE2__) && LANES == 4
#include <emmintrin.h>
#define USES_SSE2
#endif

INLINE words low_shorts(words vector) {
    return (words)((ints)(vector << 16) >> 16);
}

INLINE words high_shorts(words vector) {
    return (words)((ints)vector >> 16);
}

INLINE words multiply_add(product_kind kind, words sum, words input, words weights) {
    if (kind == PRODUCT_FLOAT) {
        return (words)((floats)sum + (floats)input * (floats)weights);
    }
    if (kind == PRODUCT_BFLOAT16) {
        return (words)((floats)sum + (floats)(input << 16) * (floats)(weights << 16) +
                       (floats)(input & 0xFFFF0000) * (floats)(weights & 0xFFFF0000));
    }
    if (kind == PRODUCT_BYTES) {
        UNROLL for (int shift = 0; shift < 32; shift += 8) {
            sum += (input >> shift & UINT8_MAX) * (words)((ints)(weights << (24 - shift)) >> 24);
        }
        return sum;
    }
#ifdef USES_SSE2
    return sum + (words)_mm_madd_epi16((__m128i)input, (__m128i)weights);
#else
    return sum + low_shorts(input) * low_shorts(weights) +
           high_shorts(input) * high_shorts(weights);
#endif
}

INLINE floats larger(floats a, floats b) {
    return (floats)choose((words)(a > b), (words)a, (words)b);
}

INLINE floats smaller(floats a, floats b) {
    return (floats)choose((words)(a < b), (words)a, (words)b);
}

INLINE words larger_bytes(words a, words b) {
    return choose((words)((octets)a > (octets)b), a, b);
}

INLINE words smaller_bytes(words a, words b) {
    return choose((words)((octets)a < (octets)b), a, b);
}

/* Adding 1.5 * 2^23 leaves no bits for a fraction, so the addition itself rounds. */
INLINE ints round_to_ints(floats vector) {
    return (ints)(vector + 0x1.8p23F) - 0x4B400000;
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    ints vector = {0};
    UNROLL for (int i = 0; i < LANES; i++) {
        vector[i] = source[i];
    }
    return vector;
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    typedef uint8_t half_octets __attribute__((vector_size(VECTOR_BYTES / 2)));
    half_octets bytes;
    memcpy(&bytes, source, sizeof bytes);
    return __builtin_convertvector(bytes, shorts);
}

INLINE words pack(const ints *vectors, int count, shorts zero_point) {
#ifdef USES_SSE2
    __m128i halves[2];
    UNROLL for (int i = 0; i < 2; i++) {
        const __m128i both = _mm_packs_epi32((__m128i)vectors[MIN(2 * i, count - 1)],
                                             (__m128i)vectors[MIN(2 * i + 1, count - 1)]);
        halves[i] = _mm_adds_epi16(both, (__m128i)zero_point);
    }
    return (words)_mm_packus_epi16(halves[0], halves[1]);
#else
    octets bytes = {0};
    for (int i = 0; i < count * LANES; i++) {
        int32_t value = vectors[i / LANES][i % LANES] + zero_point[0];
        bytes[i] = (uint8_t)CLAMP(value, 0, UINT8_MAX);
    }
    return (words)bytes;
#endif
}

INLINE words translate(const uint8_t table[256], words bytes) {
    octets result = {0};
    for (size_t i = 0; i < VECTOR_BYTES; i++) {
        result[i] = table[((octets)bytes)[i]];
    }
    return (words)result;
}

/* Sums ever wider fields of each word. */
INLINE words add_bit_counts(words sums, words bits) {
    bits -= bits >> 1 & 0x55555555;
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333);
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F;
    bits += bits >> 8;
    return sums + ((bits + (bits >> 16)) & UINT8_MAX);
}

INLINE void store_packed(void *target, words bytes, int first, int vector_count, size_t count) {
    (void)vector_count;
    memcpy(target, (const char *)&bytes + (ptrdiff_t)first * LANES, count);
}

INLINE void store_narrowed(uint8_t *target, ints vector, size_t count) {
    for (size_t i = 0; i < count; i++) {
        target[i] = (uint8_t)vector[i];
    }
}

INLINE void store_part(void *target, words vector, size_t count) {
    if (count == VECTOR_BYTES) {
        store(target, vector);
    } else {
        memcpy(target, &vector, count);
    }
}

#endif
