/* Makes a kernel of each body. */
#include "device/cuda/bodies/all.h"

#define KERNEL static __global__ void __launch_bounds__(TEAM_SIZE, RESIDENT_TEAMS)

#define PACKED_KERNEL(name)                                                                        \
    template <bool is_bf16, int length>                                                            \
    KERNEL name##_kernel(const __grid_constant__ name##_job job) {                                 \
        name##_body(&job, (int)blockIdx.x, packing{is_bf16, length});                              \
    }

#define PLAIN_KERNEL(name)                                                                         \
    KERNEL name##_kernel(const __grid_constant__ name##_job job) {                                 \
        name##_body(&job, (int)blockIdx.x);                                                        \
    }

EACH_BODY(PACKED_KERNEL, PLAIN_KERNEL)

#define PACKED_ROW(name)                                                                           \
    {{(const void *)name##_kernel<false, 1>, (const void *)name##_kernel<false, PACK_LIMIT>},      \
     {(const void *)name##_kernel<true, 1>, (const void *)name##_kernel<true, PACK_LIMIT>}},

#define PLAIN_ROW(name) {{(const void *)name##_kernel}},

const void *body_kernel(body_number body, packing form) {
    static const void *const kernels[BODY_COUNT][2][2] = {EACH_BODY(PACKED_ROW, PLAIN_ROW)};
    return kernels[body][form.is_bf16][form.length == PACK_LIMIT];
}
