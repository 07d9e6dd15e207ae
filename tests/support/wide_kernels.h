/* Kernels with AVX-512's shapes, byte products and bf16, in plain C. With them, any machine tests
 * what the generic kernels and the layers do on such a CPU. */
#ifndef PARE_TESTS_SUPPORT_WIDE_KERNELS_H
#define PARE_TESTS_SUPPORT_WIDE_KERNELS_H

#include "kernels/kernels.h"

extern const kernel_set kernels_wide;

/* The sets that this CPU can run, and then that one. NULL past the last. */
const kernel_set *testable_kernels(size_t index);

#endif
