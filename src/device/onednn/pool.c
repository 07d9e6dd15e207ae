/* Pooling and its gradients, a row at a time. */
#include "device/onednn/device.h"

#include <omp.h>

static bool is_gradient(const kernel_call *call) {
    return call->operands[ROLE_DY].buffer != NULL;
}

static const device_tensor *written_by(const kernel_call *call) {
    return &call->operands[is_gradient(call) ? ROLE_DX : ROLE_Y];
}

static size_t thread_scratch_bytes(const kernel_call *call) {
    const int64_t *dims = written_by(call)->shape.dims;
    return (size_t)round_up(2 * dims[1] * dims[3] * (int64_t)sizeof(float), MEMORY_ALIGNMENT);
}

pare_status pool_prepare(device *self, kernel_call *call, pare_error *error) {
    (void)error;
    call->scratch_bytes = thread_scratch_bytes(call) * (size_t)self->thread_count;
    return PARE_OK;
}

/* NULL for an operand that is left out. */
static void *image_memory(const device_tensor *images, int64_t index) {
    size_t bytes = (size_t)shape_product(&images->shape, 1, 4) * type_bytes(images->format.type);
    return images->buffer == NULL ? NULL : (char *)tensor_memory(images) + (size_t)index * bytes;
}

pare_status pool_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const loop_table *loops = loops_for(self, written_by(call));
    pool_loop *const kinds[KERNEL_COUNT] = {
        [KERNEL_MAX_POOL] = loops->max_pool,
        [KERNEL_MAX_POOL_GRADIENT] = loops->max_pool_gradient,
        [KERNEL_AVERAGE_POOL] = loops->average_pool,
        [KERNEL_AVERAGE_POOL_GRADIENT] = loops->average_pool_gradient,
    };
    const device_tensor *input = &call->operands[is_gradient(call) ? ROLE_DX : ROLE_X];
    const device_tensor *output = &call->operands[is_gradient(call) ? ROLE_DY : ROLE_Y];
    const int64_t *dims = written_by(call)->shape.dims;
    const size_t scratch_bytes = thread_scratch_bytes(call);
#pragma omp parallel for schedule(static) num_threads(self->thread_count)
    for (int64_t row = 0; row < dims[0] * dims[2]; row++) {
        int64_t index = row / dims[2];
        const pool_job job = {.window = call->window,
                              .channels = dims[1],
                              .counts_padding = call->counts_padding,
                              .is_sum = call->is_sum,
                              .input = image_memory(input, index),
                              .output = image_memory(output, index),
                              .taps = image_memory(&call->operands[ROLE_TAPS], index)};
        char *scratch = (char *)call->scratch + scratch_bytes * (size_t)omp_get_thread_num();
        kinds[call->kind](&job, (int)(row % dims[2]), (float *)scratch);
    }
    return PARE_OK;
}
