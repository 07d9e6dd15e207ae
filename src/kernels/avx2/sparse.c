/* Sparse kernels for AVX2. Here vpmaddubsw can be used: weights that could make it saturate are
 * spread over two entries. */
#include "kernels/avx2/sparse.h"

#define ADDS_BYTE_PAIRS

INLINE words multiply_quads(words sum, words input, words weights) {
    return multiply_add(PRODUCT_INT16, sum,
                        (words)_mm256_maddubs_epi16((__m256i)input, (__m256i)weights),
                        (words)_mm256_set1_epi16(1));
}

/* Three multiplications for two entries, in place of four. */
INLINE words multiply_two_quads(words sum, const words inputs[2], const words weights[2]) {
    const __m256i pairs =
        _mm256_add_epi16(_mm256_maddubs_epi16((__m256i)inputs[0], (__m256i)weights[0]),
                         _mm256_maddubs_epi16((__m256i)inputs[1], (__m256i)weights[1]));
    return multiply_add(PRODUCT_INT16, sum, (words)pairs, (words)_mm256_set1_epi16(1));
}

#include "kernels/generic/sparse.h"

const sparse_kernels sparse_avx2 = {GENERIC_SPARSE_KERNELS};
