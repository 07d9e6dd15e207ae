/* Pooling and its gradients, a row at a time. */
#include "device/onednn/device.h"

#include <omp.h>

static const device_tensor *written_by(const pool_params *pool) {
    return pool->is_gradient ? &pool->input : &pool->output;
}

static size_t thread_scratch_bytes(const pool_params *pool) {
    const int64_t *dims = written_by(pool)->shape.dims;
    return (size_t)round_up(2 * dims[1] * dims[3] * (int64_t)sizeof(float), MEMORY_ALIGNMENT);
}

void pool_prepare(device *self, kernel_call *call) {
    call->scratch_bytes = thread_scratch_bytes(call->params) * (size_t)self->thread_count;
}

/* NULL for a tensor that is left out. */
static void *image_memory(const device_tensor *images, int64_t index) {
    return tensor_element(images, index * shape_product(&images->shape, 1, 4));
}

void pool_run(device *self, const kernel_call *call) {
    const pool_params *pool = call->params;
    const loop_table *loops = loops_for(self, written_by(pool));
    pool_loop *const kinds[KERNEL_COUNT] = {
        [KERNEL_MAX_POOL] = loops->max_pool,
        [KERNEL_MAX_POOL_GRADIENT] = loops->max_pool_gradient,
        [KERNEL_AVERAGE_POOL] = loops->average_pool,
        [KERNEL_AVERAGE_POOL_GRADIENT] = loops->average_pool_gradient,
    };
    const int64_t *dims = written_by(pool)->shape.dims;
    const size_t scratch_bytes = thread_scratch_bytes(pool);
#pragma omp parallel for schedule(static) num_threads(self->thread_count)
    for (int64_t row = 0; row < dims[0] * dims[2]; row++) {
        int64_t index = row / dims[2];
        const pool_job job = {.window = pool->window,
                              .channels = dims[1],
                              .counts_padding = pool->counts_padding,
                              .is_sum = pool->is_sum,
                              .input = image_memory(&pool->input, index),
                              .output = image_memory(&pool->output, index),
                              .taps = image_memory(&pool->taps, index)};
        char *scratch = (char *)call->scratch + scratch_bytes * (size_t)omp_get_thread_num();
        kinds[call->kind](&job, (int)(row % dims[2]), (float *)scratch);
    }
}
