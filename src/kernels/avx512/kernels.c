/* Kernels for AVX-512 with VNNI. */
#include "base/cpu.h"

#include <immintrin.h>

/* At most 24 of the 32 registers hold sums. Each row also takes an address register. */
#define LANES 16
#define PANEL_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)

#include "kernels/generic/vector.h"

INLINE words multiply_add(product_kind kind, words sum, words input, words weights) {
    /* As intrinsics, GCC 12 copies each sum to another register and back. */
    if (kind == PRODUCT_FLOAT) {
        __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(input), "v"(weights));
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

INLINE ints round_to_ints(floats vector) {
    return (ints)_mm512_cvtps_epi32(vector);
}

INLINE ints load_bytes_as_ints(const uint8_t *source) {
    return (ints)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i_u *)source));
}

INLINE shorts load_bytes_as_shorts(const uint8_t *source) {
    return (shorts)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i_u *)source));
}

INLINE void store_narrowed(uint8_t *target, ints vector, size_t count) {
    __m128i narrowed = _mm512_cvtepi32_epi8((__m512i)vector);
    if (count == LANES) {
        _mm_storeu_si128((__m128i_u *)target, narrowed);
    } else {
        _mm_mask_storeu_epi8(target, (__mmask16)((1U << count) - 1), narrowed);
    }
}

INLINE void store_part(void *target, words vector, size_t count) {
    if (count == VECTOR_BYTES) {
        store(target, vector);
    } else {
        _mm512_mask_storeu_epi8(target, ((uint64_t)1 << count) - 1, (__m512i)vector);
    }
}

#include "kernels/generic/all.h"

static void multiply_bytes(const product *job) {
    multiply(PRODUCT_BYTES, job);
}

const kernel_set kernels_avx512 = {
    .name = "avx512",
    .needs = CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI,
    .multiply[PRODUCT_BYTES] = multiply_bytes,
    GENERIC_KERNELS,
};
