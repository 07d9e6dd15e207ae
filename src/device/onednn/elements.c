/* Kernels that work element by element. */
#include "device/onednn/device.h"

#include <string.h>

static char *element_at(const kernel_call *call, operand_role role, int64_t index) {
    return (char *)operand_memory(call, role) +
           (size_t)index * type_bytes(call->operands[role].format.type);
}

pare_status map_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const float *range = operand_memory(call, ROLE_RANGE);
    map_job job = {.x = operand_memory(call, ROLE_X),
                   .dy = operand_memory(call, ROLE_DY),
                   .activation = call->activation};
    job.output = operand_memory(call, job.dy == NULL ? ROLE_Y : ROLE_DX);
    if (range != NULL) {
        job.grid = byte_grid_of(range[0], range[1]);
    }
    const loop_table *loops = loops_for(self, &call->operands[ROLE_X]);
    const int64_t count = shape_count(&call->operands[ROLE_X].shape);
#pragma omp parallel for schedule(static) if (count > PARALLEL_ELEMENT_COUNT)
    for (int64_t begin = 0; begin < count; begin += PARALLEL_ELEMENT_COUNT) {
        loops->map(&job, begin, MIN(begin + PARALLEL_ELEMENT_COUNT, count));
    }
    return PARE_OK;
}

pare_status observe_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const loop_table *loops = loops_for(self, &call->operands[ROLE_X]);
    const int64_t count = shape_count(&call->operands[ROLE_X].shape);
    float low = 0;
    float high = 0;
#pragma omp parallel for schedule(static) reduction(min : low) reduction(max : high)
    for (int64_t begin = 0; begin < count; begin += PARALLEL_ELEMENT_COUNT) {
        float range[2] = {0, 0};
        loops->extremes(element_at(call, ROLE_X, begin), MIN(PARALLEL_ELEMENT_COUNT, count - begin),
                        range);
        low = MIN(low, range[0]);
        high = MAX(high, range[1]);
    }
    range_observe(operand_memory(call, ROLE_RANGE), low, high, call->is_symmetric);
    return PARE_OK;
}

pare_status multiply_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const loop_table *loops = loops_for(self, &call->operands[ROLE_X]);
    const shape *dims = &call->operands[ROLE_X].shape;
    const int64_t size = shape_product(dims, 1, dims->rank);
    const int64_t length = shape_product(&call->operands[ROLE_ADDEND].shape, 1, dims->rank);
#pragma omp parallel for schedule(static) if (shape_count(dims) > PARALLEL_ELEMENT_COUNT)
    for (int64_t image = 0; image < dims->dims[0]; image++) {
        loops->multiply(element_at(call, ROLE_X, image * size),
                        element_at(call, ROLE_ADDEND, image * length), size / length, length,
                        element_at(call, ROLE_Y, image * size));
    }
    return PARE_OK;
}

pare_status copy_channels_run(device *self, const kernel_call *call, pare_error *error) {
    (void)self;
    (void)error;
    const int64_t *from = call->operands[ROLE_X].shape.dims;
    const int64_t *to = call->operands[ROLE_Y].shape.dims;
    const size_t bytes = type_bytes(call->operands[ROLE_X].format.type);
    const char *source = element_at(call, ROLE_X, call->x_channel);
    char *target = element_at(call, ROLE_Y, call->y_channel);
#pragma omp parallel for schedule(static)
    for (int64_t pixel = 0; pixel < from[0] * from[2] * from[3]; pixel++) {
        if (call->clears_others) {
            memset(element_at(call, ROLE_Y, pixel * to[1]), 0, to[1] * bytes);
        }
        memcpy(target + pixel * to[1] * bytes, source + pixel * from[1] * bytes,
               call->channel_count * bytes);
    }
    return PARE_OK;
}

/* One row of a block is adjacent in both. */
pare_status move_blocks_run(device *self, const kernel_call *call, pare_error *error) {
    (void)self;
    (void)error;
    const bool deepens =
        call->operands[ROLE_X].shape.dims[2] > call->operands[ROLE_Y].shape.dims[2];
    const int64_t *wide = call->operands[deepens ? ROLE_X : ROLE_Y].shape.dims;
    const int64_t *deep = call->operands[deepens ? ROLE_Y : ROLE_X].shape.dims;
    const int64_t side = wide[2] / deep[2];
    const int64_t run = side * wide[1];
    const size_t bytes = (size_t)run * type_bytes(call->operands[ROLE_X].format.type);
    const char *source = operand_memory(call, ROLE_X);
    char *target = operand_memory(call, ROLE_Y);
#pragma omp parallel for schedule(static)
    for (int64_t row = 0; row < wide[0] * wide[2]; row++) {
        for (int64_t column = 0; column < deep[3]; column++) {
            const int64_t places[] = {row * deep[3] + column,
                                      (row / side * deep[3] + column) * side + row % side};
            memcpy(target + places[deepens] * bytes, source + places[!deepens] * bytes, bytes);
        }
    }
    return PARE_OK;
}
