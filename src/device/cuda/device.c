/* The CUDA back end: its device, its memory and its table. Filters are channels last, as images
 * are. */
#include "device/cuda/device.h"

#include <stdlib.h>

static void device_close(device *self) {
    if (self->gpu != NULL) {
        gpu_free(self->gpu, self->passing.region.buffer);
        gpu_free(self->gpu, self->ahead.region.buffer);
        gpu_close(self->gpu);
    }
    free(self);
}

static pare_status device_open(const device_options *options, device **out, pare_error *error) {
    *out = NULL;
    device *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    const pare_status status = gpu_open(options->number, &self->gpu, &self->traits, error);
    if (status != PARE_OK) {
        device_close(self);
        return status;
    }
    *out = self;
    return PARE_OK;
}

static bool has_fast_bf16(const device *self) {
    return self->traits.has_bf16;
}

static pare_status check(device *self, pare_error *error) {
    return gpu_check(self->gpu, error);
}

static device_buffer *buffer_allocate(device *self, size_t bytes) {
    return gpu_allocate(self->gpu, bytes);
}

static void buffer_free(device *self, device_buffer *buffer) {
    gpu_free(self->gpu, buffer);
}

static pare_status reserve(device *self, transit *room, size_t count, pare_error *error) {
    if (count > room->count) {
        gpu_free(self->gpu, room->region.buffer);
        room->region.buffer = gpu_allocate(self->gpu, count * sizeof(float));
        room->count = room->region.buffer == NULL ? 0 : count;
    }
    TRY(gpu_check(self->gpu, error));
    return count <= room->count ? PARE_OK
                                : error_set(error, PARE_OUT_OF_MEMORY,
                                            "the GPU is out of memory: it has no room to take in a "
                                            "tensor; lower --batch-size");
}

static device_tensor plain_like(const device_tensor *array, transit *room) {
    return (device_tensor){&room->region, array->shape, FORMAT_PLAIN};
}

static pare_status upload(device *self, const device_tensor *to, const float *from,
                          pare_error *error) {
    const size_t count = (size_t)shape_count(&to->shape);
    if (from == NULL) {
        const device_tensor sent = plain_like(to, &self->ahead);
        launch_convert(self, &sent, to);
        gpu_mark(self->gpu);
    } else if (to->format.layout == DEVICE_LAYOUT_PLAIN) {
        gpu_send(self->gpu, tensor_memory(to), from, count * sizeof *from);
    } else {
        TRY(reserve(self, &self->passing, count, error));
        const device_tensor sent = plain_like(to, &self->passing);
        gpu_send(self->gpu, tensor_memory(&sent), from, count * sizeof *from);
        launch_convert(self, &sent, to);
    }
    return gpu_check(self->gpu, error);
}

static pare_status upload_ahead(device *self, const float *from, size_t count, pare_error *error) {
    TRY(reserve(self, &self->ahead, count, error));
    gpu_send_ahead(self->gpu, self->ahead.region.buffer, from, count * sizeof *from);
    return gpu_check(self->gpu, error);
}

static pare_status download(device *self, const device_tensor *from, float *to, pare_error *error) {
    const size_t count = (size_t)shape_count(&from->shape);
    device_tensor plain = *from;
    if (from->format.layout != DEVICE_LAYOUT_PLAIN) {
        TRY(reserve(self, &self->passing, count, error));
        plain = plain_like(from, &self->passing);
        launch_convert(self, from, &plain);
    }
    gpu_receive(self->gpu, to, tensor_memory(&plain), count * sizeof *to);
    return gpu_check(self->gpu, error);
}

static void begin_recording(device *self) {
    gpu_begin_recording(self->gpu);
}

static pare_status end_recording(device *self, device_recording **out, pare_error *error) {
    *out = gpu_end_recording(self->gpu);
    return gpu_check(self->gpu, error);
}

static pare_status replay(device *self, device_recording *calls, pare_error *error) {
    gpu_replay(self->gpu, calls);
    return gpu_check(self->gpu, error);
}

const backend pare_backend = {
    .pare_version = PARE_VERSION,
    .device_title = "the GPU",
    .emulation_warning =
        "cuDNN does not take some of these convolutions in this precision, so plain kernels "
        "do those, which is slow",
    .has_bare_convolutions = true,
    .describe = gpu_describe,
    .open = device_open,
    .close = device_close,
    .has_fast_bf16 = has_fast_bf16,
    .check = check,
    .allocate = buffer_allocate,
    .free = buffer_free,
    .upload = upload,
    .download = download,
    .upload_ahead = upload_ahead,
    .begin_recording = begin_recording,
    .end_recording = end_recording,
    .replay = replay,
    .free_recording = gpu_free_recording,
    .kernels =
        {
            [KERNEL_CONVERT] = {.run = convert_run},
            [KERNEL_CONV] = {conv_run, conv_prepare, gpu_convolution_free},
            [KERNEL_CONV_INPUT_GRADIENT] = {conv_run, conv_prepare, gpu_convolution_free},
            [KERNEL_CONV_WEIGHT_GRADIENT] = {conv_run, conv_prepare, gpu_convolution_free},
            [KERNEL_GEMM] = {.run = gemm_run},
            [KERNEL_STATISTICS] = {statistics_run, .prepare = channels_prepare},
            [KERNEL_NORMALIZE] = {.run = normalize_run},
            [KERNEL_GATE_AND_SUM] = {gate_and_sum_run, .prepare = channels_prepare},
            [KERNEL_NORMALIZE_GRADIENT] = {.run = normalize_run},
            [KERNEL_ACTIVATE] = {.run = map_run},
            [KERNEL_FAKE_QUANTIZE] = {.run = map_run},
            [KERNEL_OBSERVE_RANGE] = {observe_run, .prepare = observe_prepare},
            [KERNEL_MULTIPLY] = {.run = multiply_run},
            [KERNEL_COPY] = {.run = combine_run},
            [KERNEL_MAX_POOL] = {.run = pool_run},
            [KERNEL_MAX_POOL_GRADIENT] = {.run = pool_run},
            [KERNEL_AVERAGE_POOL] = {.run = pool_run},
            [KERNEL_AVERAGE_POOL_GRADIENT] = {.run = pool_run},
            [KERNEL_SGD] = {.run = update_run},
            [KERNEL_ADAMW] = {.run = update_run},
            [KERNEL_COMBINE] = {.run = combine_run},
            [KERNEL_RESAMPLE] = {.run = resample_run},
            [KERNEL_MOVING_AVERAGE] = {.run = moving_average_run},
            [KERNEL_DROPOUT_MASK] = {.run = dropout_mask_run},
            [KERNEL_SOFTMAX] = {.run = softmax_run},
            [KERNEL_CROSS_ENTROPY] = {loss_run, .prepare = loss_prepare},
            [KERNEL_SMOOTH_L1] = {loss_run, .prepare = loss_prepare},
            [KERNEL_YOLO_LOSS] = {loss_run, .prepare = loss_prepare},
            [KERNEL_HARD_NEGATIVES] = {hard_negatives_run, .prepare = hard_negatives_prepare},
            [KERNEL_ROUND_FILTERS] = {.run = round_filters_run},
            [KERNEL_BINARIZE] = {.run = round_filters_run},
            [KERNEL_LAYER_NORM] = {.run = layer_norm_run},
            [KERNEL_LAYER_NORM_GRADIENT] = {.run = layer_norm_gradient_run},
            [KERNEL_COLUMN_STATISTICS] = {.run = column_statistics_run},
            [KERNEL_HISTOGRAM] = {.run = histogram_run},
        },
};
