/* The list of bodies. NAME stands for the function NAME_body, its NAME_job, and the number
 * BODY_NAME. */
#ifndef PARE_CUDA_BODIES_ALL_H
#define PARE_CUDA_BODIES_ALL_H

#include "device/cuda/bodies/channels.h"
#include "device/cuda/bodies/convolution.h"
#include "device/cuda/bodies/elements.h"
#include "device/cuda/bodies/losses.h"
#include "device/cuda/bodies/rows.h"
#include "device/cuda/bodies/windows.h"

/* clang-format off */
#define EACH_BODY(PACKED, PLAIN) \
    PLAIN(background) \
    PACKED(blend) \
    PLAIN(combine) \
    PLAIN(convolution) \
    PLAIN(cross_entropy) \
    PLAIN(dropout) \
    PACKED(extremes) \
    PLAIN(filter_gradient) \
    PACKED(gate) \
    PLAIN(histogram) \
    PACKED(image_sum) \
    PLAIN(input_gradient) \
    PACKED(map) \
    PLAIN(mining) \
    PACKED(moments) \
    PLAIN(moving_average) \
    PACKED(multiply) \
    PLAIN(normalize_row) \
    PLAIN(observe) \
    PACKED(pool) \
    PACKED(resample) \
    PLAIN(round_filter) \
    PLAIN(smooth_l1) \
    PLAIN(sum) \
    PLAIN(column_statistics) \
    PLAIN(totals) \
    PACKED(unpool) \
    PLAIN(update) \
    PLAIN(yolo)
/* clang-format on */

#define BODY_NUMBER(name) BODY_##name,

typedef enum body_number {
    EACH_BODY(BODY_NUMBER, BODY_NUMBER) BODY_COUNT
} body_number;

/* So many teams fit a multiprocessor at once, as the kernels are held to that many registers. */
#define RESIDENT_TEAMS 4

/* The kernel that runs a body, for cudaLaunchKernel. */
#ifdef __cplusplus
extern "C"
#endif
    const void *
    body_kernel(body_number body, packing form);

#endif
