/* What the files of the CUDA back end share. They turn kernel calls into jobs for the bodies. */
#ifndef PARE_CUDA_DEVICE_H
#define PARE_CUDA_DEVICE_H

#include "device/cuda/gpu.h"
#include "device/operands.h"

/* Floats on the GPU, in the host's order. It grows, and so is in no recording. */
typedef struct transit {
    device_region region;
    size_t count;
} transit;

struct device {
    gpu *gpu;
    gpu_traits traits;
    transit passing;
    transit ahead;
};

/* LAUNCH(self, update, team_count, &job), where the job is an update_job. */
#define LAUNCH_PACKED(self, name, form, team_count, job)                                           \
    gpu_launch((self)->gpu, BODY_##name, form, team_count, (const name##_job *){job},              \
               sizeof(name##_job))
#define LAUNCH(self, name, team_count, job) LAUNCH_PACKED(self, name, (packing){0}, team_count, job)

/* With a lane for each item. */
static inline int64_t teams_for(int64_t item_count) {
    return divide_up(item_count, TEAM_SIZE);
}

/* Enough to fill the GPU once. */
static inline int full_team_count(const device *self) {
    return self->traits.multiprocessor_count * RESIDENT_TEAMS;
}

/* For a tensor in which no pack may span two runs of this length. */
static inline packing packing_for(const device_tensor *array, int64_t length) {
    return (packing){array->format.type == PARE_BFLOAT16,
                     length % PACK_LIMIT == 0 ? PACK_LIMIT : 1};
}

static inline unsigned element_count(const device_tensor *array) {
    return (unsigned)shape_count(&array->shape);
}

static inline unsigned pack_count(const device_tensor *array, packing form) {
    return (unsigned)(shape_count(&array->shape) / form.length);
}

static inline any_array array_from(const device_tensor *array, int64_t first) {
    return (any_array){tensor_element(array, first), array->format.type == PARE_BFLOAT16};
}

/* As KERNEL_CONVERT. */
void launch_convert(device *self, const device_tensor *x, const device_tensor *y);

/* An average or a sum over the whole of each image. */
void launch_image_sum(device *self, const pool_params *pool);

kernel_prepare channels_prepare, observe_prepare, conv_prepare, loss_prepare,
    hard_negatives_prepare;
kernel_run convert_run, combine_run, gemm_run, statistics_run, normalize_run, gate_and_sum_run,
    map_run, multiply_run, observe_run, update_run, moving_average_run, dropout_mask_run, conv_run,
    pool_run, resample_run, softmax_run, loss_run, hard_negatives_run, round_filters_run,
    layer_norm_run, layer_norm_gradient_run, column_statistics_run, histogram_run;

#endif
