/* The vectors that the generic kernels are written in.
 *
 * An instruction set's file defines the following, includes this, defines the functions declared at
 * the end, and then includes generic/all.h. Arithmetic is the compiler's vector extension.
 *
 *     LANES                32-bit elements in a vector: 4, 8 or 16
 *     PANEL_VECTORS        2 or 4
 *     TILE_ROWS(vectors)   how many rows of so many sums fit the registers
 *     HAS_MASKED_STORES    whether storing part of a vector costs no more than storing all of it
 *     HAS_BYTE_PRODUCTS    defined if an instruction does PRODUCT_BYTES without saturating
 *     LOOKUP_PIXELS        defined for BINARY_LOOKUP: how many pixels' tallies fit the registers
 *     POPCOUNT_PIXELS      the same for BINARY_POPCOUNT */
#ifndef PARE_KERNELS_GENERIC_VECTOR_H
#define PARE_KERNELS_GENERIC_VECTOR_H

#include "kernels/kernels.h"
#include "kernels/selection.h"

#include <string.h>

#define VECTOR_BYTES ((size_t)LANES * WORD_BYTES)

/* Functions whose arguments select a variant rely on being inlined. Instrumenting every variant
 * takes many minutes, and finds nothing more. */
#ifdef PARE_SANITIZE
#define INLINE __attribute__((unused)) static inline
#define UNROLL
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
/* Given a count, Clang unrolls too late to keep the sums in registers. */
#pragma clang diagnostic ignored "-Wpass-failed"
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#endif
#define OUT_OF_LINE static __attribute__((noinline))

#define FOUR_OTHERS(n) (n), (n) + 2, (n) + 4, (n) + 6

#if LANES == 4
#define LANE_NUMBERS 0, 1, 2, 3
#define EVEN_LANES 0, 2
#define EVERY_OTHER(n) FOUR_OTHERS(n)
#define LOW_PAIRS 0, 4, 1, 5
#define HIGH_PAIRS 2, 6, 3, 7
#elif LANES == 8
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7
#define EVEN_LANES 0, 2, 4, 6
#define EVERY_OTHER(n) FOUR_OTHERS(n), FOUR_OTHERS((n) + 8)
#define LOW_PAIRS 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_PAIRS 4, 12, 5, 13, 6, 14, 7, 15
#else
#define LANE_NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define EVEN_LANES 0, 2, 4, 6, 8, 10, 12, 14
#define EVERY_OTHER(n)                                                                             \
    FOUR_OTHERS(n), FOUR_OTHERS((n) + 8), FOUR_OTHERS((n) + 16), FOUR_OTHERS((n) + 24)
#define LOW_PAIRS 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_PAIRS 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#endif

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES))); /* Any bits; wraps around. */
typedef uint64_t word_pairs __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t octets __attribute__((vector_size(VECTOR_BYTES)));

INLINE words load(const void *source) {
    words vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

INLINE void store(void *target, words vector) {
    memcpy(target, &vector, sizeof vector);
}

/* For work in place, where another thread may be writing what follows the `count` bytes. It goes
 * piece by piece, since a call would cost the caller its registers. */
INLINE words load_part(const void *source, size_t count) {
    if (__builtin_expect(count == VECTOR_BYTES, true)) {
        return load(source);
    }
    char bytes[VECTOR_BYTES] = {0};
    size_t done = 0;
    UNROLL for (size_t piece = VECTOR_BYTES / 2; piece > 0; piece /= 2) {
        if (count & piece) {
            memcpy(bytes + done, (const char *)source + done, piece);
            done += piece;
        }
    }
    return load(bytes);
}

INLINE floats broadcast_float(float value) {
    return value - (floats){0};
}

INLINE words broadcast_word(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return word + (words){0};
}

INLINE words broadcast_byte(int value) {
    return (words)((uint8_t)value + (octets){0});
}

INLINE floats to_floats(ints vector) {
    return __builtin_convertvector(vector, floats);
}

INLINE words choose(words mask, words when_set, words otherwise) {
    return (mask & when_set) | (~mask & otherwise);
}

/* The first or the second halves of two vectors, with their elements taking turns. */
INLINE words zip(words a, words b, bool takes_high) {
    return takes_high ? __builtin_shufflevector(a, b, HIGH_PAIRS)
                      : __builtin_shufflevector(a, b, LOW_PAIRS);
}

/* Zeros past the first `count` lanes. */
INLINE floats first_lanes(floats vector, size_t count) {
    return (floats)((words)vector & (words)((ints){LANE_NUMBERS} < (int32_t)MIN(count, LANES)));
}

INLINE float sum_of_lanes(floats vector) {
    UNROLL for (int width = LANES; width > 1; width /= 2) {
        vector = (floats)zip((words)vector, (words)vector, false) +
                 (floats)zip((words)vector, (words)vector, true);
    }
    return vector[0];
}

/* sum + the products of the input's and the weights' elements, within each lane. */
INLINE words multiply_add(product_kind kind, words sum, words input, words weights);

/* a > b ? a : b, and a < b ? a : b. So a NaN in b comes through. */
INLINE floats larger(floats a, floats b);
INLINE floats smaller(floats a, floats b);
INLINE words larger_bytes(words a, words b);
INLINE words smaller_bytes(words a, words b);

INLINE floats clamp_floats(floats vector, float low, float high) {
    return smaller(broadcast_float(high), larger(broadcast_float(low), vector));
}

/* Half to even, for magnitudes below ROUNDING_LIMIT. */
INLINE ints round_to_ints(floats vector);

/* One byte for each element. */
INLINE ints load_bytes_as_ints(const uint8_t *source);
INLINE shorts load_bytes_as_shorts(const uint8_t *source);

/* The elements of the first `count` vectors, in order, plus the zero point, saturated to uint8. */
INLINE words pack(const ints *vectors, int count, shorts zero_point);

/* Each byte's entry in the table. */
INLINE words translate(const uint8_t table[256], words bytes);

#ifdef LOOKUP_PIXELS
/* sums + each index's entry in a table of 16 bytes, which is loaded into every 16 of a vector. */
INLINE words load_table(const uint8_t *table);
INLINE octets add_looked_up(octets sums, words table, words indices);
#endif

#ifdef POPCOUNT_PIXELS
INLINE words add_bit_counts(words sums, words bits);
#endif

/* Each of these writes `count` bytes. The elements to narrow are 0 to 255. store_packed takes them
 * from what `pack` made of its vectors first .. first + vector_count - 1. */
INLINE void store_narrowed(uint8_t *target, ints vector, size_t count);
INLINE void store_packed(void *target, words bytes, int first, int vector_count, size_t count);
INLINE void store_part(void *target, words vector, size_t count);

#endif
