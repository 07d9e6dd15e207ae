/* Kernels for AVX2 with FMA. Integers are multiplied as int16: vpmaddubsw would saturate. */
#include "base/cpu.h"
#include "kernels/avx2/primitives.h"

#include "kernels/generic/all.h"

extern const sparse_kernels sparse_avx2;

const kernel_set kernels_avx2 = {
    .name = "avx2", .needs = CPU_AVX2, .sparse = &sparse_avx2, LOOKUP_KERNELS, GENERIC_KERNELS};
