/* Calls that slide a window over images: convolution, pooling and resampling. */
#include "device/cuda/device.h"

static image_size size_of(const device_tensor *images, int pack_length) {
    const int64_t *dims = images->shape.dims;
    return (image_size){(int)dims[2], (int)dims[3], (int)dims[1] / pack_length};
}

void conv_prepare(device *self, kernel_call *call) {
    call->state = gpu_convolution_create(self->gpu, call);
    call->is_emulated = call->state == NULL;
}

static void launch_plain_convolution(device *self, const kernel_call *call) {
    const conv_params *conv = call->params;
    const device_tensor *written = call->kind == KERNEL_CONV ? &conv->output : &conv->input;
    const convolution_job job = {.count = element_count(written),
                                 .image_count = (int)written->shape.dims[0],
                                 .group_filters = (int)conv->filters.shape.dims[0] /
                                                  conv->filters.format.group_count,
                                 .frame = conv->window,
                                 .input_size = size_of(&conv->input, 1),
                                 .filter_size = size_of(&conv->filters, 1),
                                 .output_size = size_of(&conv->output, 1),
                                 .input = array_from(&conv->input, 0),
                                 .filters = array_from(&conv->filters, 0),
                                 .output = array_from(&conv->output, 0)};
    if (call->kind == KERNEL_CONV) {
        LAUNCH(self, convolution, teams_for(job.count), &job);
    } else if (call->kind == KERNEL_CONV_INPUT_GRADIENT) {
        LAUNCH(self, input_gradient, teams_for(job.count), &job);
    } else {
        LAUNCH(self, filter_gradient, shape_count(&conv->filters.shape), &job);
    }
}

void conv_run(device *self, const kernel_call *call) {
    if (call->state == NULL) {
        launch_plain_convolution(self, call);
    } else {
        gpu_convolve(self->gpu, call->state, call);
    }
}

static bool is_whole(const window_axis *axis) {
    return axis->kernel == axis->input && axis->dilation == 1 && axis->pad_begin == 0 &&
           axis->output == 1;
}

void pool_run(device *self, const kernel_call *call) {
    const pool_params *pool = call->params;
    const bool covers_images = is_whole(&pool->window.y) && is_whole(&pool->window.x);
    const device_tensor *input = &pool->input;
    const device_tensor *output = &pool->output;
    const packing form = packing_for(input, input->shape.dims[1]);
    const pool_job job = {.count = pack_count(pool->is_gradient ? input : output, form),
                          .frame = pool->window,
                          .input_size = size_of(input, form.length),
                          .output_size = size_of(output, form.length),
                          .counts_padding = pool->counts_padding,
                          .factor = pool->is_sum || pool->taps.region != NULL ? 1
                                    : covers_images ? 1 / (float)shape_product(&input->shape, 2, 4)
                                                    : 0,
                          .input = tensor_memory(input),
                          .output = tensor_memory(output),
                          .taps = tensor_memory(&pool->taps)};
    if (pool->is_gradient) {
        LAUNCH_PACKED(self, unpool, form, teams_for(job.count), &job);
    } else if (call->kind == KERNEL_AVERAGE_POOL && covers_images) {
        launch_image_sum(self, pool);
    } else {
        LAUNCH_PACKED(self, pool, form, teams_for(job.count), &job);
    }
}

void resample_run(device *self, const kernel_call *call) {
    const resample_params *resample = call->params;
    const device_tensor *x = &resample->x;
    const device_tensor *y = &resample->y;
    const packing form = packing_for(x, x->shape.dims[1]);
    const resample_job job = {.count = pack_count(y, form),
                              .input_size = size_of(x, form.length),
                              .output_size = size_of(y, form.length),
                              .row_taps = tensor_memory(&resample->row_taps),
                              .column_taps = tensor_memory(&resample->column_taps),
                              .row_entries = (int)resample->row_taps.shape.dims[1],
                              .column_entries = (int)resample->column_taps.shape.dims[1],
                              .x = tensor_memory(x),
                              .y = tensor_memory(y)};
    LAUNCH_PACKED(self, resample, form, teams_for(job.count), &job);
}
