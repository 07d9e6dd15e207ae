/* Kernels for any CPU, on whatever 128-bit vectors the compiler has. */
#include "base/cpu.h"

#define LANES 4
#define PANEL_VECTORS 2
#define TILE_ROWS(vectors) 4

#include "kernels/generic/vector.h"

typedef uint8_t octets __attribute__((vector_size(VECTOR_BYTES)));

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
    return sum + low_shorts(input) * low_shorts(weights) +
           high_shorts(input) * high_shorts(weights);
}

INLINE words choose(words mask, words when_set, words otherwise) {
    return (mask & when_set) | (~mask & otherwise);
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

/* Adding 1.5 * 2^23 leaves no bits for a fraction, so the addition itself rounds. */
INLINE ints round_to_ints(floats vector) {
    return (ints)(vector + 0x1.8p23F) - 0x4B400000;
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    return (ints){source[0], source[1], source[2], source[3]};
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    return (shorts){source[0], source[1], source[2], source[3],
                    source[4], source[5], source[6], source[7]};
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

#include "kernels/generic/all.h"

const kernel_set kernels_portable = {.name = "portable", .needs = CPU_BASELINE, GENERIC_KERNELS};
