/* Calls that work channel by channel. */
#include "device/cuda/device.h"

/* A lane with fewer rows would spend more on its constants and sums than on them. */
#define LEAST_LANE_ROWS 4

typedef struct channel_plan {
    packing form;
    column_walk walk;
    int team_count;
} channel_plan;

static channel_plan plan_columns(const device *self, const device_tensor *data, int64_t count,
                                 int64_t channels) {
    const packing form = packing_for(data, channels);
    const int column_count = (int)MAX(channels / form.length, 1);
    const int tile_count = (int)divide_up(column_count, TEAM_SIZE / form.length);
    const int width = (int)divide_up(column_count, tile_count);
    const int64_t row_count = count / MAX(channels, 1);
    const int64_t wanted = divide_up(row_count, TEAM_SIZE / width * LEAST_LANE_ROWS);
    const int part_count = (int)MIN(wanted, MAX(full_team_count(self) / tile_count, 1));
    return (channel_plan){form,
                          {(unsigned)row_count, column_count, width, tile_count, part_count},
                          tile_count * part_count};
}

/* Without vectors the channels mean nothing, and the tensor is one column of packs. */
static channel_plan plan_of(const device *self, const kernel_call *call) {
    const device_tensor *operands = call->operands;
    const device_tensor *data = &operands[operands[ROLE_DY].buffer != NULL ? ROLE_DY : ROLE_X];
    const int64_t count = shape_count(&data->shape);
    const bool has_vectors = operands[ROLE_MEAN].buffer != NULL ||
                             operands[ROLE_BIAS].buffer != NULL ||
                             operands[ROLE_DBIAS].buffer != NULL;
    return plan_columns(self, data, count,
                        has_vectors ? data->shape.dims[1] : packing_for(data, count).length);
}

pare_status channels_prepare(device *self, kernel_call *call, pare_error *error) {
    (void)error;
    const channel_plan plan = plan_of(self, call);
    call->scratch_bytes = (size_t)plan.walk.part_count * 2 * plan.walk.column_count *
                          plan.form.length * sizeof(float);
    return PARE_OK;
}

static void launch_totals(device *self, const kernel_call *call, const channel_plan *plan,
                          int64_t centre_row) {
    const int channel_count = plan->walk.column_count * plan->form.length;
    const totals_job job = {.parts = (float *)call->scratch,
                            .part_count = plan->walk.part_count,
                            .channel_count = channel_count,
                            .centres =
                                array_from(&call->operands[ROLE_X], centre_row * channel_count),
                            .share = 1 / (float)plan->walk.row_count,
                            .mean = operand_memory(call, ROLE_MEAN),
                            .variance = operand_memory(call, ROLE_VARIANCE),
                            .epsilon = call->epsilon,
                            .dbias = operand_memory(call, ROLE_DBIAS),
                            .dscale = operand_memory(call, ROLE_DSCALE)};
    LAUNCH(self, totals, divide_up(channel_count, TOTAL_CHANNELS), &job);
}

pare_status statistics_run(device *self, const kernel_call *call, pare_error *error) {
    const channel_plan plan = plan_of(self, call);
    const moments_job job = {plan.walk, operand_memory(call, ROLE_X),
                             (unsigned)central_pixel(&call->operands[ROLE_X].shape),
                             (float *)call->scratch};
    LAUNCH_PACKED(self, moments, plan.form, plan.team_count, &job);
    launch_totals(self, call, &plan, job.centre_row);
    return gpu_check(self->gpu, error);
}

/* And its gradient. */
pare_status normalize_run(device *self, const kernel_call *call, pare_error *error) {
    const channel_plan plan = plan_of(self, call);
    const bool is_gradient = call->kind == KERNEL_NORMALIZE_GRADIENT;
    const blend_job job = {.walk = plan.walk,
                           .x = operand_memory(call, is_gradient ? ROLE_DY : ROLE_X),
                           .addend = operand_memory(call, is_gradient ? ROLE_X : ROLE_ADDEND),
                           .y = operand_memory(call, is_gradient ? ROLE_DX : ROLE_Y),
                           .scale = operand_memory(call, ROLE_SCALE),
                           .bias = operand_memory(call, ROLE_BIAS),
                           .mean = operand_memory(call, ROLE_MEAN),
                           .variance = operand_memory(call, ROLE_VARIANCE),
                           .dscale = operand_memory(call, ROLE_DSCALE),
                           .dbias = operand_memory(call, ROLE_DBIAS),
                           .is_gradient = is_gradient,
                           .epsilon = call->epsilon,
                           .low = call->low,
                           .high = call->high};
    LAUNCH_PACKED(self, blend, plan.form, plan.team_count, &job);
    return gpu_check(self->gpu, error);
}

/* A clamped Y holds the bound as it was rounded. */
static float bound_in(packing form, float bound) {
    return form.is_bf16 ? bfloat16_widen(bfloat16_narrow(bound)) : bound;
}

pare_status gate_and_sum_run(device *self, const kernel_call *call, pare_error *error) {
    const channel_plan plan = plan_of(self, call);
    const void *y = operand_memory(call, ROLE_Y);
    const gate_job job = {
        .walk = plan.walk,
        .dy = operand_memory(call, ROLE_DY),
        .addend = operand_memory(call, ROLE_ADDEND),
        .y = y,
        .x = operand_memory(call, ROLE_X),
        .mean = operand_memory(call, ROLE_MEAN),
        .dx = operand_memory(call, ROLE_DX),
        .low = y == NULL ? -INFINITY : bound_in(plan.form, call->low),
        .high = y == NULL ? INFINITY : bound_in(plan.form, call->high),
        .parts = operand_memory(call, ROLE_DBIAS) == NULL ? NULL : (float *)call->scratch};
    LAUNCH_PACKED(self, gate, plan.form, plan.team_count, &job);
    if (job.parts != NULL) {
        launch_totals(self, call, &plan, 0);
    }
    return gpu_check(self->gpu, error);
}

void launch_image_sum(device *self, const kernel_call *call) {
    const device_tensor *x = &call->operands[ROLE_X];
    channel_plan plan = plan_columns(self, x, shape_product(&x->shape, 1, 4), x->shape.dims[1]);
    plan.walk.part_count = 1;
    const image_sum_job job = {plan.walk, tensor_memory(x), operand_memory(call, ROLE_Y),
                               call->is_sum ? 1 : 1 / (float)plan.walk.row_count};
    LAUNCH_PACKED(self, image_sum, plan.form, x->shape.dims[0] * plan.walk.tile_count, &job);
}
