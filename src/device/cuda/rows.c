/* Calls that work along one axis of plain tensors. */
#include "device/cuda/device.h"

static int64_t place_count(const kernel_call *call) {
    return call->operands[ROLE_X].shape.dims[0] * call->operands[ROLE_X].shape.dims[2];
}

static int64_t item_count(const kernel_call *call) {
    return call->kind == KERNEL_SMOOTH_L1 ? shape_count(&call->operands[ROLE_X].shape)
                                          : place_count(call);
}

static int64_t loss_team_count(const kernel_call *call) {
    const bool is_over_classes = call->kind == KERNEL_CROSS_ENTROPY || call->kind == KERNEL_SOFTMAX;
    return is_over_classes && call->operands[ROLE_X].shape.dims[2] == 1
               ? place_count(call)
               : teams_for(item_count(call));
}

pare_status loss_prepare(device *self, kernel_call *call, pare_error *error) {
    (void)self;
    (void)error;
    call->scratch_bytes =
        (size_t)(call->kind == KERNEL_HARD_NEGATIVES ? place_count(call) : loss_team_count(call)) *
        sizeof(float);
    return PARE_OK;
}

static loss_job loss_job_of(const kernel_call *call) {
    const int64_t *dims = call->operands[ROLE_X].shape.dims;
    const float *dloss = operand_memory(call, ROLE_DY);
    return (loss_job){
        .count = (unsigned)item_count(call),
        .class_count = (int)dims[1],
        .inner = (int)dims[2],
        .x = operand_memory(call, ROLE_X),
        .targets = operand_memory(call, ROLE_TARGETS),
        .weights = operand_memory(call, ROLE_WEIGHTS),
        .dloss = dloss,
        .output = operand_memory(call, dloss == NULL ? ROLE_Y : ROLE_DX),
        .parts = dloss == NULL && call->kind != KERNEL_SOFTMAX ? (float *)call->scratch : NULL,
        .weight = call->alpha,
        .sharpness = call->kind == KERNEL_CROSS_ENTROPY ? 1 / call->beta : 1,
        .is_relative = call->is_relative};
}

static void launch_yolo(device *self, const kernel_call *call, const loss_job *common) {
    const yolo_job job = {common->count,
                          {.x = common->x,
                           .truths = common->targets,
                           .anchors = common->weights,
                           .prior_weight = operand_memory(call, ROLE_SCALE),
                           .dloss = common->dloss,
                           .dx = operand_memory(call, ROLE_DX),
                           .row_count = common->class_count,
                           .box_count = common->inner,
                           .truth_limit = call->operands[ROLE_TARGETS].shape.dims[1],
                           .weight = common->weight},
                          common->parts};
    if (job.images.dx != NULL) {
        gpu_clear(self->gpu, job.images.dx,
                  (size_t)common->count * common->class_count * sizeof(float));
    }
    LAUNCH(self, yolo, loss_team_count(call), &job);
}

/* Softmax too. */
pare_status loss_run(device *self, const kernel_call *call, pare_error *error) {
    const loss_job job = loss_job_of(call);
    const int64_t team_count = loss_team_count(call);
    if (call->kind == KERNEL_YOLO_LOSS) {
        launch_yolo(self, call, &job);
    } else if (call->kind == KERNEL_SMOOTH_L1) {
        LAUNCH(self, smooth_l1, team_count, &job);
    } else {
        LAUNCH(self, cross_entropy, team_count, &job);
    }
    if (job.parts != NULL) {
        const sum_job total = {job.parts, (int)team_count, job.weight, job.output};
        LAUNCH(self, sum, 1, &total);
    }
    return gpu_check(self->gpu, error);
}

pare_status hard_negatives_run(device *self, const kernel_call *call, pare_error *error) {
    const int64_t image_count = call->operands[ROLE_X].shape.dims[0];
    loss_job job = loss_job_of(call);
    job.weight = 1 / (float)image_count;
    job.smoothing = call->beta;
    LAUNCH(self, background, teams_for(job.count), &job);
    LAUNCH(self, mining, image_count, &job);
    return gpu_check(self->gpu, error);
}

/* Of the last three axes, the middle one counts the filters. */
static filter_layout filters_in(const shape *dims) {
    const int64_t *last = dims->dims + dims->rank - 3;
    return (filter_layout){last[1], last[0] * last[2], last[2]};
}

pare_status round_filters_run(device *self, const kernel_call *call, pare_error *error) {
    const round_filter_job job = {filters_in(&call->operands[ROLE_X].shape),
                                  operand_memory(call, ROLE_X), operand_memory(call, ROLE_Y),
                                  call->kind == KERNEL_BINARIZE};
    LAUNCH(self, round_filter, job.filters.count, &job);
    return gpu_check(self->gpu, error);
}

pare_status normalize_rows_run(device *self, const kernel_call *call, pare_error *error) {
    const int64_t *dims = call->operands[ROLE_X].shape.dims;
    const normalize_row_job job = {.length = (int)dims[1],
                                   .epsilon = call->epsilon,
                                   .x = operand_memory(call, ROLE_X),
                                   .scale = operand_memory(call, ROLE_SCALE),
                                   .bias = operand_memory(call, ROLE_BIAS),
                                   .dy = operand_memory(call, ROLE_DY),
                                   .y = operand_memory(call, ROLE_Y),
                                   .dx = operand_memory(call, ROLE_DX)};
    LAUNCH(self, normalize_row, dims[0], &job);
    return gpu_check(self->gpu, error);
}

pare_status column_statistics_run(device *self, const kernel_call *call, pare_error *error) {
    const shape *dims = &call->operands[ROLE_X].shape;
    const column_statistics_job job = {filters_in(dims), operand_memory(call, ROLE_X),
                                       operand_memory(call, ROLE_Y)};
    LAUNCH(self, column_statistics, dims->dims[0] * job.channels.count, &job);
    return gpu_check(self->gpu, error);
}

pare_status histogram_run(device *self, const kernel_call *call, pare_error *error) {
    const shape *dims = &call->operands[ROLE_X].shape;
    const int size = (int)shape_product(dims, 1, dims->rank);
    const histogram_job job = {size, (int)divide_up(size, HISTOGRAM_PART_SIZE), call->alpha,
                               operand_memory(call, ROLE_X), operand_memory(call, ROLE_Y)};
    gpu_clear(self->gpu, job.counts, (size_t)dims->dims[0] * HISTOGRAM_BINS * sizeof(float));
    LAUNCH(self, histogram, dims->dims[0] * job.part_count, &job);
    return gpu_check(self->gpu, error);
}
