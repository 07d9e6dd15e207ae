/* Copies between row-major floats and the back end's layouts. */
#include "device/onednn/device.h"

#include "base/cpu.h"

#include <string.h>

/* The order in which oneDNN's direct convolutions give weight gradients. With the weights and the
 * optimizer's state in it too, an update reorders nothing. */
int64_t filter_block(const device *self, const device_tensor *filters) {
    int64_t block = (self->cpu_features & CPU_AVX512) != 0 ? 16 : 8;
    int64_t group_outputs = filters->shape.dims[0] / filters->format.group_count;
    return group_outputs % block == 0 && filters->shape.dims[1] % block == 0 ? block : 1;
}

static void copy_filters(const device *self, const device_tensor *filters, float *plain,
                         bool is_upload) {
    const int64_t block = filter_block(self, filters);
    const int64_t inputs = filters->shape.dims[1];
    const int64_t taps = filters->shape.dims[2] * filters->shape.dims[3];
    const int64_t tiles_across = inputs / block;
    const int64_t tile_count = filters->shape.dims[0] / block * tiles_across;
#pragma omp parallel for schedule(static)
    for (int64_t tile = 0; tile < tile_count; tile++) {
        float *blocked = (float *)tensor_memory(filters) + tile * taps * block * block;
        float *corner = plain + (tile / tiles_across * inputs + tile % tiles_across) * block * taps;
        for (int64_t tap = 0; tap < taps; tap++) {
            for (int64_t i = 0; i < block; i++) {
                for (int64_t o = 0; o < block; o++, blocked++) {
                    float *weight = &corner[(o * inputs + i) * taps + tap];
                    *(is_upload ? blocked : weight) = *(is_upload ? weight : blocked);
                }
            }
        }
    }
}

static void copy_images(const device *self, const device_tensor *images, float *plain,
                        bool is_upload) {
    const loop_table *loops = loops_for(self, images);
    const int64_t channels = images->shape.dims[1];
    const int64_t plane = images->shape.dims[2] * images->shape.dims[3];
#pragma omp parallel for schedule(static)
    for (int64_t n = 0; n < images->shape.dims[0]; n++) {
        void *interleaved = tensor_element(images, n * channels * plane);
        float *planes = plain + n * channels * plane;
        if (is_upload) {
            loops->interleave(planes, plane, channels, interleaved);
        } else {
            loops->separate(interleaved, plane, channels, planes);
        }
    }
}

static void copy(const device *self, const device_tensor *array, float *plain, bool is_upload) {
    if (array->format.layout == DEVICE_LAYOUT_CHANNELS_LAST) {
        copy_images(self, array, plain, is_upload);
    } else if (array->format.layout == DEVICE_LAYOUT_FILTERS) {
        copy_filters(self, array, plain, is_upload);
    } else {
        float *own = tensor_memory(array);
        memcpy(is_upload ? own : plain, is_upload ? plain : own,
               (size_t)shape_count(&array->shape) * sizeof(float));
    }
}

pare_status device_upload(device *self, const device_tensor *to, const float *from,
                          pare_error *error) {
    (void)error;
    copy(self, to, (float *)from, true);
    return PARE_OK;
}

pare_status device_download(device *self, const device_tensor *from, float *to, pare_error *error) {
    (void)error;
    copy(self, from, to, false);
    return PARE_OK;
}

void convert_run(device *self, const kernel_call *call) {
    const convert_params *convert = call->params;
    if (convert->x.format.layout == DEVICE_LAYOUT_PLAIN) {
        copy(self, &convert->y, tensor_memory(&convert->x), true);
    } else {
        copy(self, &convert->x, tensor_memory(&convert->y), false);
    }
}
