/* Kernels for AVX-512 with VNNI. */
#include "base/cpu.h"
#include "kernels/avx512/primitives.h"

#include "kernels/generic/all.h"

#include "kernels/generic/paired.h"

#include "kernels/avx512/depthwise_square.h"

DEFINE_MULTIPLY(multiply_bfloat16, PRODUCT_BFLOAT16)

static void narrow_to_bfloat16(const void *input, size_t count, void *output) {
    for (size_t i = 0; i < count; i += LANES) {
        __m256i halves;
        __asm__("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(load((const float *)input + i)));
        _mm256_mask_storeu_epi16((uint16_t *)output + i, (__mmask16)mask_of(MIN(count - i, LANES)),
                                 halves);
    }
}

extern const sparse_kernels sparse_avx512;

const kernel_set kernels_avx512 = {
    .name = "avx512",
    .needs = CPU_AVX2 | CPU_AVX512 | CPU_AVX512_VNNI,
    BYTE_KERNELS(CPU_BASELINE, 0),
    PAIRED_KERNELS(float, PRODUCT_FLOAT),
    PAIRED_KERNELS(short, PRODUCT_INT16),
    PAIRED_KERNELS(byte, PRODUCT_BYTES),
    .products[PRODUCT_BFLOAT16] = {CPU_AVX512_BF16, GENERIC_TILE, .multiply = multiply_bfloat16,
                                   .convert = narrow_to_bfloat16},
    .depthwise_square = IF_KEPT(GROUP_SQUARE, depthwise_square_bytes),
    .sparse = &sparse_avx512,
    LOOKUP_KERNELS,
    POPCOUNT_KERNELS(CPU_AVX512_POPCOUNT),
    GENERIC_KERNELS};
