/* What the files of the CPU back end share. */
#ifndef PARE_DEVICE_ONEDNN_DEVICE_H
#define PARE_DEVICE_ONEDNN_DEVICE_H

#include "device/onednn/loops.h"
#include "device/operands.h"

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

    pare_status status; /* Of the last kernel, until `check` has reported it. */
    pare_error failure;
};

/* Turns oneDNN's status into ours. */
pare_status dnnl_check(dnnl_status_t status, const char *action, pare_error *error);

static inline const loop_table *loops_for(const device *self, const device_tensor *array) {
    return array->format.type == PARE_BFLOAT16 ? self->bf16_loops : self->f32_loops;
}

/* Filters are held as [M / b][C / b][KH][KW][b of C][b of M], or row-major where this gives 1. */
int64_t filter_block(const device *self, const device_tensor *filters);

pare_status device_upload(device *self, const device_tensor *to, const float *from,
                          pare_error *error);
pare_status device_download(device *self, const device_tensor *from, float *to, pare_error *error);

kernel_prepare conv_prepare, channels_prepare, pool_prepare;
kernel_run convert_run, conv_run, gemm_run, statistics_run, normalize_run, gate_and_sum_run,
    pool_run, update_run, map_run, observe_run, multiply_run, copy_run;
void conv_release(void *memory);

#endif
