/* Chooses the kernels for this CPU. */
#include "base/cpu.h"
#include "kernels/kernels.h"

extern const kernel_set kernels_avx512, kernels_avxvnni, kernels_avx2, kernels_neon,
    kernels_portable;

const kernel_set *const kernel_sets[] = {
#if defined(__x86_64__)
    &kernels_avx512,
    &kernels_avxvnni,
    &kernels_avx2,
#elif defined(__aarch64__)
    &kernels_neon,
#endif
    &kernels_portable,
};

const size_t kernel_set_count = ARRAY_COUNT(kernel_sets);

pare_status kernel_set_select(const kernel_set **out, pare_error *error) {
    unsigned features;
    TRY(cpu_features(&features, error));
    size_t row = 0;
    while (row + 1 < kernel_set_count && (kernel_sets[row]->needs & ~features) != 0) {
        row++;
    }
    *out = kernel_sets[row];
    return PARE_OK;
}
