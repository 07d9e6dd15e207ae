/* Kernels for AVX2 with FMA. Integers are multiplied as int16, unless they are narrow enough for
 * vpmaddubsw. */
#include "base/cpu.h"
#include "kernels/avx2/primitives.h"

#include "kernels/generic/all.h"

#include "kernels/avx2/narrow.h"
#include "kernels/generic/paired.h"

extern const sparse_kernels sparse_avx2;

const kernel_set kernels_avx2 = {.name = "avx2",
                                 .needs = CPU_AVX2,
                                 .sparse = &sparse_avx2,
                                 .multiply_narrow = IF_KEPT(GROUP_NARROW, multiply_narrow),
                                 PAIRED_KERNELS(float, PRODUCT_FLOAT),
                                 PAIRED_KERNELS(short, PRODUCT_INT16),
                                 LOOKUP_KERNELS,
                                 GENERIC_KERNELS};
