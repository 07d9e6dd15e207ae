/* Kernels for any CPU, on whatever 128-bit vectors the compiler has. */
#include "base/cpu.h"

#define LANES 4
#define PANEL_VECTORS 2
#define TILE_ROWS(vectors) 4
#define HAS_MASKED_STORES false
#define POPCOUNT_PIXELS 2

#include "kernels/portable/primitives.h"

#include "kernels/generic/all.h"

const kernel_set kernels_portable = {
    .name = "portable", .needs = CPU_BASELINE, POPCOUNT_KERNELS(CPU_BASELINE), GENERIC_KERNELS};
