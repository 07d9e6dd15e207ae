/* Calls that work along one axis of plain tensors. */
#include "device/cuda/device.h"

/* What the bodies of losses.h need to walk x [outer, class_count, inner]. */
static loss_job job_over_classes(const device_tensor *x, const device_tensor *output) {
    const int64_t *dims = x->shape.dims;
    return (loss_job){.count = (unsigned)(dims[0] * dims[2]),
                      .class_count = (int)dims[1],
                      .inner = (int)dims[2],
                      .x = tensor_memory(x),
                      .output = tensor_memory(output),
                      .sharpness = 1};
}

static int64_t cross_entropy_team_count(const loss_job *job) {
    return job->inner == 1 ? job->count : teams_for(job->count);
}

void softmax_run(device *self, const kernel_call *call) {
    const axis_params *softmax = call->params;
    const loss_job job = job_over_classes(&softmax->x, &softmax->y);
    LAUNCH(self, cross_entropy, cross_entropy_team_count(&job), &job);
}

static loss_job loss_job_of(const kernel_call *call) {
    const loss_params *loss = call->params;
    loss_job job = job_over_classes(&loss->x, &loss->output);
    job.count = call->kind == KERNEL_SMOOTH_L1 ? element_count(&loss->x) : job.count;
    job.targets = tensor_memory(&loss->targets);
    job.weights = tensor_memory(&loss->place_weights);
    job.dloss = tensor_memory(&loss->dloss);
    job.parts = job.dloss == NULL ? (float *)call->scratch : NULL;
    job.weight = loss->weight;
    job.sharpness = 1 / loss->temperature;
    job.is_relative = loss->is_relative;
    return job;
}

static int64_t loss_team_count(kernel_kind kind, const loss_job *job) {
    return kind == KERNEL_CROSS_ENTROPY ? cross_entropy_team_count(job) : teams_for(job->count);
}

void loss_prepare(device *self, kernel_call *call) {
    (void)self;
    const loss_job job = loss_job_of(call);
    call->scratch_bytes = (size_t)loss_team_count(call->kind, &job) * sizeof(float);
}

static void launch_yolo(device *self, const loss_params *loss, const loss_job *common) {
    const yolo_job job = {common->count,
                          {.x = common->x,
                           .truths = common->targets,
                           .anchors = tensor_memory(&loss->anchors),
                           .prior_weight = tensor_memory(&loss->prior_weight),
                           .dloss = common->dloss,
                           .dx = common->dloss == NULL ? NULL : common->output,
                           .row_count = common->class_count,
                           .box_count = common->inner,
                           .truth_limit = loss->targets.shape.dims[1],
                           .weight = common->weight},
                          common->parts};
    if (job.images.dx != NULL) {
        gpu_clear(self->gpu, job.images.dx, element_count(&loss->x) * sizeof(float));
    }
    LAUNCH(self, yolo, teams_for(job.count), &job);
}

void loss_run(device *self, const kernel_call *call) {
    const loss_job job = loss_job_of(call);
    const int64_t team_count = loss_team_count(call->kind, &job);
    if (call->kind == KERNEL_YOLO_LOSS) {
        launch_yolo(self, call->params, &job);
    } else if (call->kind == KERNEL_SMOOTH_L1) {
        LAUNCH(self, smooth_l1, team_count, &job);
    } else {
        LAUNCH(self, cross_entropy, team_count, &job);
    }
    if (job.parts != NULL) {
        const sum_job total = {job.parts, (int)team_count, job.weight, job.output};
        LAUNCH(self, sum, 1, &total);
    }
}

void hard_negatives_prepare(device *self, kernel_call *call) {
    (void)self;
    const hard_negatives_params *mining = call->params;
    call->scratch_bytes = element_count(&mining->labels) * sizeof(float);
}

void hard_negatives_run(device *self, const kernel_call *call) {
    const hard_negatives_params *mining = call->params;
    const int64_t image_count = mining->logits.shape.dims[0];
    loss_job job = job_over_classes(&mining->logits, &mining->targets);
    job.targets = tensor_memory(&mining->labels);
    job.parts = (float *)call->scratch;
    job.weight = 1 / (float)image_count;
    job.smoothing = mining->smoothing;
    LAUNCH(self, background, teams_for(job.count), &job);
    LAUNCH(self, mining, image_count, &job);
}

/* Of the last three axes, the middle one counts the filters. */
static filter_layout filters_in(const shape *dims) {
    const int64_t *last = dims->dims + dims->rank - 3;
    return (filter_layout){last[1], last[0] * last[2], last[2]};
}

void round_filters_run(device *self, const kernel_call *call) {
    const axis_params *along = call->params;
    const round_filter_job job = {filters_in(&along->x.shape), tensor_memory(&along->x),
                                  tensor_memory(&along->y), call->kind == KERNEL_BINARIZE};
    LAUNCH(self, round_filter, job.filters.count, &job);
}

void layer_norm_run(device *self, const kernel_call *call) {
    const layer_norm_params *norm = call->params;
    const normalize_row_job job = {.length = (int)norm->x.shape.dims[1],
                                   .epsilon = norm->epsilon,
                                   .x = tensor_memory(&norm->x),
                                   .scale = tensor_memory(&norm->scale),
                                   .bias = tensor_memory(&norm->bias),
                                   .y = tensor_memory(&norm->y)};
    LAUNCH(self, normalize_row, norm->x.shape.dims[0], &job);
}

void layer_norm_gradient_run(device *self, const kernel_call *call) {
    const layer_norm_gradient_params *norm = call->params;
    const normalize_row_job job = {.length = (int)norm->x.shape.dims[1],
                                   .epsilon = norm->epsilon,
                                   .x = tensor_memory(&norm->x),
                                   .scale = tensor_memory(&norm->scale),
                                   .dy = tensor_memory(&norm->dy),
                                   .y = tensor_memory(&norm->dscale_terms),
                                   .dx = tensor_memory(&norm->dx)};
    LAUNCH(self, normalize_row, norm->x.shape.dims[0], &job);
}

void column_statistics_run(device *self, const kernel_call *call) {
    const figures_params *measure = call->params;
    const shape *dims = &measure->x.shape;
    const column_statistics_job job = {filters_in(dims), tensor_memory(&measure->x),
                                       tensor_memory(&measure->figures)};
    LAUNCH(self, column_statistics, dims->dims[0] * job.channels.count, &job);
}

void histogram_run(device *self, const kernel_call *call) {
    const figures_params *measure = call->params;
    const shape *dims = &measure->x.shape;
    const int size = (int)shape_product(dims, 1, dims->rank);
    const histogram_job job = {size, (int)divide_up(size, HISTOGRAM_PART_SIZE),
                               measure->bins_per_unit, tensor_memory(&measure->x),
                               tensor_memory(&measure->figures)};
    gpu_clear(self->gpu, job.counts, element_count(&measure->figures) * sizeof(float));
    LAUNCH(self, histogram, dims->dims[0] * job.part_count, &job);
}
