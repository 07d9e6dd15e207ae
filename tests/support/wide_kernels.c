/* The generic kernels on 16 lanes of plain C. */
#include "support/wide_kernels.h"

#include "base/cpu.h"
#include "ops/half.h"
#include "support/check.h"

/* Without forced inlining, this compiles in seconds. */
#ifndef PARE_SANITIZE
#define PARE_SANITIZE
#endif

#define LANES 16
#define PANEL_VECTORS 4
#define TILE_ROWS(vectors) ((vectors) == 4 ? 6 : 8)
#define HAS_MASKED_STORES true
#define HAS_BYTE_PRODUCTS
#define POPCOUNT_PIXELS 6
#define PAIRED_QUADS 2
#define GROUP_RUNS(kind) 3

#include "kernels/portable/primitives.h"

#include "kernels/generic/all.h"

#include "kernels/generic/paired.h"

DEFINE_MULTIPLY(multiply_bfloat16, PRODUCT_BFLOAT16)

static void narrow_to_bfloat16(const void *input, size_t count, void *output) {
    for (size_t i = 0; i < count; i++) {
        ((uint16_t *)output)[i] = bfloat16_narrow(((const float *)input)[i]);
    }
}

extern const sparse_kernels sparse_wide;

const kernel_set kernels_wide = {.name = "wide",
                                 .sparse = &sparse_wide,
                                 BYTE_KERNELS(CPU_BASELINE, 0),
                                 PAIRED_KERNELS(float, PRODUCT_FLOAT),
                                 PAIRED_KERNELS(short, PRODUCT_INT16),
                                 PAIRED_KERNELS(byte, PRODUCT_BYTES),
                                 .products[PRODUCT_BFLOAT16] = {CPU_BASELINE, GENERIC_TILE,
                                                                .multiply = multiply_bfloat16,
                                                                .convert = narrow_to_bfloat16},
                                 POPCOUNT_KERNELS(CPU_BASELINE),
                                 GENERIC_KERNELS};

const kernel_set *testable_kernels(size_t index) {
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    for (size_t i = 0; i < kernel_set_count; i++) {
        if ((kernel_sets[i]->needs & ~features) == 0 && index-- == 0) {
            return kernel_sets[i];
        }
    }
    return index == 0 ? &kernels_wide : NULL;
}
