/* Kernels that work element by element, and copies. */
#include "device/onednn/device.h"

#include <string.h>

void map_run(device *self, const kernel_call *call) {
    const map_params *map = call->params;
    const map_operands job = map_operands_of(map);
    const loop_table *loops = loops_for(self, &map->x);
    const int64_t count = shape_count(&map->x.shape);
#pragma omp parallel for schedule(static) if (count > PARALLEL_ELEMENT_COUNT)
    for (int64_t begin = 0; begin < count; begin += PARALLEL_ELEMENT_COUNT) {
        loops->map(&job, begin, MIN(begin + PARALLEL_ELEMENT_COUNT, count));
    }
}

void observe_run(device *self, const kernel_call *call) {
    const observe_params *observe = call->params;
    const loop_table *loops = loops_for(self, &observe->x);
    const int64_t count = shape_count(&observe->x.shape);
    float low = 0;
    float high = 0;
#pragma omp parallel for schedule(static) reduction(min : low) reduction(max : high)
    for (int64_t begin = 0; begin < count; begin += PARALLEL_ELEMENT_COUNT) {
        float range[2] = {0, 0};
        loops->extremes(tensor_element(&observe->x, begin),
                        MIN(PARALLEL_ELEMENT_COUNT, count - begin), range);
        low = MIN(low, range[0]);
        high = MAX(high, range[1]);
    }
    range_observe(tensor_memory(&observe->range), low, high, observe->is_symmetric);
}

void multiply_run(device *self, const kernel_call *call) {
    const multiply_params *product = call->params;
    const loop_table *loops = loops_for(self, &product->x);
    const shape *dims = &product->x.shape;
    const int64_t size = shape_product(dims, 1, dims->rank);
    const int64_t length = shape_product(&product->factors.shape, 1, dims->rank);
#pragma omp parallel for schedule(static) if (shape_count(dims) > PARALLEL_ELEMENT_COUNT)
    for (int64_t image = 0; image < dims->dims[0]; image++) {
        loops->multiply(tensor_element(&product->x, image * size),
                        tensor_element(&product->factors, image * length), size / length, length,
                        tensor_element(&product->y, image * size));
    }
}

void update_run(device *self, const kernel_call *call) {
    const update_job job = update_job_of(call->params);
    update_loop *loop = call->kind == KERNEL_SGD ? self->f32_loops->sgd : self->f32_loops->adamw;
#pragma omp parallel for schedule(static) if (job.count > PARALLEL_ELEMENT_COUNT)
    for (int64_t begin = 0; begin < job.count; begin += PARALLEL_ELEMENT_COUNT) {
        loop(&job, begin, MIN(begin + PARALLEL_ELEMENT_COUNT, job.count));
    }
}

void copy_run(device *self, const kernel_call *call) {
    (void)self;
    const walk_params *copy = call->params;
    const int64_t *sizes = copy->walk.dims;
    const int64_t *from = copy->x_path.steps;
    const int64_t *to = copy->y_path.steps;
    const int64_t bytes = (int64_t)type_bytes(copy->x.format.type);
    const char *x = tensor_element(&copy->x, copy->x_path.first);
    char *y = tensor_element(&copy->y, copy->y_path.first);
#pragma omp parallel for schedule(static)
    for (int64_t i = 0; i < sizes[0]; i++) {
        if (copy->clears_others) {
            memset(tensor_element(&copy->y, i * to[0]), 0, to[0] * bytes);
        }
        for (int64_t j = 0; j < sizes[1]; j++) {
            for (int64_t k = 0; k < sizes[2]; k++) {
                memcpy(y + (i * to[0] + j * to[1] + k * to[2]) * bytes,
                       x + (i * from[0] + j * from[1] + k * from[2]) * bytes, sizes[3] * bytes);
            }
        }
    }
}
