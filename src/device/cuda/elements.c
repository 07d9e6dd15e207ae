/* Calls that work element by element. */
#include "device/cuda/device.h"

void map_run(device *self, const kernel_call *call) {
    const map_params *map = call->params;
    const packing form = packing_for(&map->x, element_count(&map->x));
    const map_job job = {pack_count(&map->x, form), map_operands_of(map)};
    LAUNCH_PACKED(self, map, form, teams_for(job.count), &job);
}

void multiply_run(device *self, const kernel_call *call) {
    const multiply_params *product = call->params;
    const unsigned image_count = (unsigned)product->x.shape.dims[0];
    const packing form = packing_for(&product->x, element_count(&product->factors) / image_count);
    const multiply_job job = {.count = pack_count(&product->x, form),
                              .image_size = pack_count(&product->x, form) / image_count,
                              .length = pack_count(&product->factors, form) / image_count,
                              .x = tensor_memory(&product->x),
                              .factors = tensor_memory(&product->factors),
                              .y = tensor_memory(&product->y)};
    LAUNCH_PACKED(self, multiply, form, teams_for(job.count), &job);
}

void observe_prepare(device *self, kernel_call *call) {
    call->scratch_bytes = (size_t)full_team_count(self) * 2 * sizeof(float);
}

void observe_run(device *self, const kernel_call *call) {
    const observe_params *observe = call->params;
    const packing form = packing_for(&observe->x, element_count(&observe->x));
    const unsigned count = pack_count(&observe->x, form);
    const extremes_job job = {.count = count,
                              .part_count = (int)MIN(teams_for(count), full_team_count(self)),
                              .x = tensor_memory(&observe->x),
                              .parts = (float *)call->scratch,
                              .range = tensor_memory(&observe->range),
                              .is_symmetric = observe->is_symmetric};
    LAUNCH_PACKED(self, extremes, form, job.part_count, &job);
    LAUNCH(self, observe, 1, &job);
}

void update_run(device *self, const kernel_call *call) {
    const update_job job = update_job_of(call->params);
    LAUNCH(self, update, teams_for(job.count), &job);
}

void moving_average_run(device *self, const kernel_call *call) {
    const moving_average_params *moving = call->params;
    const moving_average_job job = {element_count(&moving->x), tensor_memory(&moving->x),
                                    tensor_memory(&moving->average), moving->keep, moving->take};
    LAUNCH(self, moving_average, teams_for(job.count), &job);
}

void dropout_mask_run(device *self, const kernel_call *call) {
    const dropout_params *dropout = call->params;
    const dropout_job job = {element_count(&dropout->mask), tensor_memory(&dropout->rates),
                             dropout->random, dropout->ratio, tensor_memory(&dropout->mask)};
    LAUNCH(self, dropout, teams_for(job.count), &job);
}
