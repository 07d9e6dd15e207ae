/* The vectors that the generic kernels are written in.
 *
 * An instruction set's file defines LANES, includes this, defines the functions declared at the
 * end, and then includes generic/all.h. Arithmetic is the compiler's vector extension. */
#ifndef PARE_KERNELS_GENERIC_VECTOR_H
#define PARE_KERNELS_GENERIC_VECTOR_H

#include "kernels/kernels.h"

#include <string.h>

#define VECTOR_BYTES ((size_t)LANES * WORD_BYTES)

/* Functions whose arguments select a variant rely on being inlined. */
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 16")

typedef float floats __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t ints __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES))); /* Any bits; wraps around. */
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));

INLINE words load(const void *source) {
    words vector;
    memcpy(&vector, source, sizeof vector);
    return vector;
}

INLINE void store(void *target, words vector) {
    memcpy(target, &vector, sizeof vector);
}

INLINE floats broadcast_float(float value) {
    return value - (floats){0};
}

INLINE words broadcast_word(const void *source) {
    uint32_t word;
    memcpy(&word, source, sizeof word);
    return word + (words){0};
}

INLINE floats to_floats(ints vector) {
    return __builtin_convertvector(vector, floats);
}

/* sum + the products of the input's and the weights' elements, within each lane. */
INLINE words multiply_add(product_kind kind, words sum, words input, words weights);

/* a > b ? a : b, and a < b ? a : b. So a NaN in b comes through. */
INLINE floats larger(floats a, floats b);
INLINE floats smaller(floats a, floats b);
INLINE words larger_bytes(words a, words b);

/* Half to even, for magnitudes below 2^22. */
INLINE ints round_to_ints(floats vector);

/* One byte for each element. */
INLINE ints load_bytes_as_ints(const uint8_t *source);
INLINE shorts load_bytes_as_shorts(const uint8_t *source);

/* Each of these writes the first `count` bytes; the elements to narrow are 0 to 255. */
INLINE void store_narrowed(uint8_t *target, ints vector, size_t count);
INLINE void store_part(void *target, words vector, size_t count);

#endif
