/* The optimizers' updates: one pass over a parameter, its gradient and its state. */
#include "device/onednn/device.h"

pare_status update_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const update_job job = {
        .rates = update_rates_for(operand_memory(call, ROLE_RATES), call->is_regularized,
                                  call->rate_factor),
        .gradient = operand_memory(call, ROLE_DWEIGHTS),
        .pruned = operand_memory(call, ROLE_PRUNED),
        .weights = operand_memory(call, ROLE_WEIGHTS),
        .momentum = operand_memory(call, ROLE_MOMENTUM),
        .squares = operand_memory(call, ROLE_SQUARES),
    };
    update_loop *loop = call->kind == KERNEL_SGD ? self->f32_loops->sgd : self->f32_loops->adamw;
    const int64_t count = shape_count(&call->operands[ROLE_WEIGHTS].shape);
#pragma omp parallel for schedule(static) if (count > PARALLEL_ELEMENT_COUNT)
    for (int64_t begin = 0; begin < count; begin += PARALLEL_ELEMENT_COUNT) {
        loop(&job, begin, MIN(begin + PARALLEL_ELEMENT_COUNT, count));
    }
    return PARE_OK;
}
