/* Kernels for AVX-VNNI: AVX2's vectors, with AVX-512's products of integers. */
#include "base/cpu.h"

#define HAS_BYTE_PRODUCTS

#include "kernels/avx2/primitives.h"

#include "kernels/generic/all.h"

#include "kernels/generic/paired.h"

extern const sparse_kernels sparse_avxvnni;

const kernel_set kernels_avxvnni = {.name = "avxvnni",
                                    .needs = CPU_AVX2 | CPU_AVX_VNNI,
                                    BYTE_KERNELS(CPU_BASELINE, 0),
                                    PAIRED_KERNELS(float, PRODUCT_FLOAT),
                                    PAIRED_KERNELS(short, PRODUCT_INT16),
                                    PAIRED_KERNELS(byte, PRODUCT_BYTES),
                                    .sparse = &sparse_avxvnni,
                                    LOOKUP_KERNELS,
                                    GENERIC_KERNELS};
