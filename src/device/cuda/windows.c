/* Calls that slide a window over images: convolution, pooling and resampling. */
#include "device/cuda/device.h"

static image_size size_of(const device_tensor *images, int pack_length) {
    const int64_t *dims = images->shape.dims;
    return (image_size){(int)dims[2], (int)dims[3], (int)dims[1] / pack_length};
}

pare_status conv_prepare(device *self, kernel_call *call, pare_error *error) {
    call->state = gpu_convolution_create(self->gpu, call);
    call->is_emulated = call->state == NULL;
    return gpu_check(self->gpu, error);
}

static void launch_plain_convolution(device *self, const kernel_call *call) {
    const convolution_tensors arrays = convolution_tensors_of(call);
    const device_tensor *written = call->kind == KERNEL_CONV ? arrays.output : arrays.input;
    const convolution_job job = {.count = (unsigned)shape_count(&written->shape),
                                 .image_count = (int)written->shape.dims[0],
                                 .group_filters = (int)arrays.filters->shape.dims[0] /
                                                  arrays.filters->format.group_count,
                                 .frame = call->window,
                                 .input_size = size_of(arrays.input, 1),
                                 .filter_size = size_of(arrays.filters, 1),
                                 .output_size = size_of(arrays.output, 1),
                                 .input = array_from(arrays.input, 0),
                                 .filters = array_from(arrays.filters, 0),
                                 .output = array_from(arrays.output, 0)};
    if (call->kind == KERNEL_CONV) {
        LAUNCH(self, convolution, teams_for(job.count), &job);
    } else if (call->kind == KERNEL_CONV_INPUT_GRADIENT) {
        LAUNCH(self, input_gradient, teams_for(job.count), &job);
    } else {
        LAUNCH(self, filter_gradient, shape_count(&arrays.filters->shape), &job);
    }
}

pare_status conv_run(device *self, const kernel_call *call, pare_error *error) {
    if (call->state == NULL) {
        launch_plain_convolution(self, call);
    } else {
        gpu_convolve(self->gpu, call->state, call);
    }
    return gpu_check(self->gpu, error);
}

static bool is_whole(const window_axis *axis) {
    return axis->kernel == axis->input && axis->dilation == 1 && axis->pad_begin == 0 &&
           axis->output == 1;
}

pare_status pool_run(device *self, const kernel_call *call, pare_error *error) {
    const bool is_gradient = operand_memory(call, ROLE_DY) != NULL;
    const bool covers_images = is_whole(&call->window.y) && is_whole(&call->window.x);
    const device_tensor *input = &call->operands[is_gradient ? ROLE_DX : ROLE_X];
    const device_tensor *output = &call->operands[is_gradient ? ROLE_DY : ROLE_Y];
    const packing form = packing_for(input, input->shape.dims[1]);
    const pool_job job = {.count = pack_count(is_gradient ? input : output, form),
                          .frame = call->window,
                          .input_size = size_of(input, form.length),
                          .output_size = size_of(output, form.length),
                          .counts_padding = call->counts_padding,
                          .factor = call->is_sum || operand_memory(call, ROLE_TAPS) != NULL ? 1
                                    : covers_images ? 1 / (float)shape_product(&input->shape, 2, 4)
                                                    : 0,
                          .input = tensor_memory(input),
                          .output = tensor_memory(output),
                          .taps = operand_memory(call, ROLE_TAPS)};
    if (is_gradient) {
        LAUNCH_PACKED(self, unpool, form, teams_for(job.count), &job);
    } else if (call->kind == KERNEL_AVERAGE_POOL && covers_images) {
        launch_image_sum(self, call);
    } else {
        LAUNCH_PACKED(self, pool, form, teams_for(job.count), &job);
    }
    return gpu_check(self->gpu, error);
}

pare_status resample_run(device *self, const kernel_call *call, pare_error *error) {
    const device_tensor *x = &call->operands[ROLE_X];
    const device_tensor *y = &call->operands[ROLE_Y];
    const packing form = packing_for(x, x->shape.dims[1]);
    const resample_job job = {.count = pack_count(y, form),
                              .input_size = size_of(x, form.length),
                              .output_size = size_of(y, form.length),
                              .row_taps = operand_memory(call, ROLE_WEIGHTS),
                              .column_taps = operand_memory(call, ROLE_SCALE),
                              .row_entries = (int)call->operands[ROLE_WEIGHTS].shape.dims[1],
                              .column_entries = (int)call->operands[ROLE_SCALE].shape.dims[1],
                              .x = tensor_memory(x),
                              .y = tensor_memory(y)};
    LAUNCH_PACKED(self, resample, form, teams_for(job.count), &job);
    return gpu_check(self->gpu, error);
}
