/* Calls that work element by element. */
#include "device/cuda/device.h"

static unsigned count_of(const kernel_call *call, operand_role role) {
    return (unsigned)shape_count(&call->operands[role].shape);
}

pare_status map_run(device *self, const kernel_call *call, pare_error *error) {
    const device_tensor *x = &call->operands[ROLE_X];
    const packing form = packing_for(x, count_of(call, ROLE_X));
    const void *dy = operand_memory(call, ROLE_DY);
    const map_job job = {pack_count(x, form),
                         tensor_memory(x),
                         dy,
                         operand_memory(call, dy == NULL ? ROLE_Y : ROLE_DX),
                         call->activation,
                         operand_memory(call, ROLE_RANGE)};
    LAUNCH_PACKED(self, map, form, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}

pare_status multiply_run(device *self, const kernel_call *call, pare_error *error) {
    const device_tensor *x = &call->operands[ROLE_X];
    const device_tensor *factors = &call->operands[ROLE_ADDEND];
    const unsigned image_count = (unsigned)x->shape.dims[0];
    const packing form = packing_for(x, count_of(call, ROLE_ADDEND) / image_count);
    const multiply_job job = {pack_count(x, form),
                              pack_count(x, form) / image_count,
                              pack_count(factors, form) / image_count,
                              tensor_memory(x),
                              tensor_memory(factors),
                              operand_memory(call, ROLE_Y)};
    LAUNCH_PACKED(self, multiply, form, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}

pare_status observe_prepare(device *self, kernel_call *call, pare_error *error) {
    (void)error;
    call->scratch_bytes = (size_t)full_team_count(self) * 2 * sizeof(float);
    return PARE_OK;
}

pare_status observe_run(device *self, const kernel_call *call, pare_error *error) {
    const device_tensor *x = &call->operands[ROLE_X];
    const packing form = packing_for(x, count_of(call, ROLE_X));
    const extremes_job job = {pack_count(x, form),
                              (int)MIN(teams_for(pack_count(x, form)), full_team_count(self)),
                              tensor_memory(x),
                              (float *)call->scratch,
                              operand_memory(call, ROLE_RANGE),
                              call->is_symmetric};
    LAUNCH_PACKED(self, extremes, form, job.part_count, &job);
    LAUNCH(self, observe, 1, &job);
    return gpu_check(self->gpu, error);
}

pare_status update_run(device *self, const kernel_call *call, pare_error *error) {
    const update_job job = {.count = count_of(call, ROLE_WEIGHTS),
                            .rates = operand_memory(call, ROLE_RATES),
                            .is_regularized = call->is_regularized,
                            .rate_factor = call->rate_factor,
                            .gradient = operand_memory(call, ROLE_DWEIGHTS),
                            .pruned = operand_memory(call, ROLE_PRUNED),
                            .weights = operand_memory(call, ROLE_WEIGHTS),
                            .momentum = operand_memory(call, ROLE_MOMENTUM),
                            .squares = operand_memory(call, ROLE_SQUARES)};
    LAUNCH(self, update, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}

pare_status moving_average_run(device *self, const kernel_call *call, pare_error *error) {
    const moving_average_job job = {count_of(call, ROLE_X), operand_memory(call, ROLE_X),
                                    operand_memory(call, ROLE_MEAN), call->alpha, call->beta};
    LAUNCH(self, moving_average, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}

pare_status dropout_mask_run(device *self, const kernel_call *call, pare_error *error) {
    const dropout_job job = {count_of(call, ROLE_Y), operand_memory(call, ROLE_RATES), call->random,
                             call->alpha, operand_memory(call, ROLE_Y)};
    LAUNCH(self, dropout, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}
