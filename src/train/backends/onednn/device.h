/* What the files of the CPU back end share. */
#ifndef PARE_TRAIN_ONEDNN_DEVICE_H
#define PARE_TRAIN_ONEDNN_DEVICE_H

#include "train/backends/onednn/loops.h"

#include <dnnl.h>

/* Below this many elements, waking a second thread costs more than it saves. */
#define PARALLEL_ELEMENT_COUNT 8192

struct device {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    int thread_count;
    unsigned cpu_features;
    const loop_table *f32_loops;
    const loop_table *bf16_loops;

    /* One kernel runs at a time, so all share this. It moves when it grows. */
    char *scratch;
    size_t scratch_bytes;
};

pare_status device_reserve_scratch(device *self, size_t bytes, pare_error *error);

/* Turns oneDNN's status into ours. */
pare_status dnnl_check(dnnl_status_t status, const char *action, pare_error *error);

/* NULL for an operand that is left out. */
static inline void *tensor_memory(const device_tensor *array) {
    return array->buffer == NULL ? NULL : (char *)array->buffer + array->offset_bytes;
}

static inline void *operand_memory(const kernel_call *call, operand_role role) {
    return tensor_memory(&call->operands[role]);
}

static inline const loop_table *loops_for(const device *self, const device_tensor *array) {
    return array->format.type == PARE_BFLOAT16 ? self->bf16_loops : self->f32_loops;
}

/* Filters are held as [M / b][C / b][KH][KW][b of C][b of M], or row-major where this gives 1. */
int64_t filter_block(const device *self, const device_tensor *filters);

void device_upload(device *self, const device_tensor *to, const float *from);
void device_download(device *self, const device_tensor *from, float *to);

typedef pare_status kernel_prepare(device *self, kernel_call *call, pare_error *error);
typedef pare_status kernel_run(device *self, const kernel_call *call, pare_error *error);

kernel_prepare conv_prepare, channels_prepare, pool_prepare;
kernel_run convert_run, conv_run, gemm_run, statistics_run, normalize_run, gate_and_sum_run,
    normalize_gradient_run, pool_run, update_run, map_run, observe_run, multiply_run,
    copy_channels_run, move_blocks_run;
void conv_release(void *memory);

#endif
