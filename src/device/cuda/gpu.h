/* All that the CUDA back end asks of a GPU. nvidia/ has the real one, and the tests a simulated
 * one, so only that folder needs a GPU to be tested.
 *
 * Work is queued, and done in order. After a failure nothing more is done, and gpu_check tells. */
#ifndef PARE_CUDA_GPU_H
#define PARE_CUDA_GPU_H

#include "device/backend.h"
#include "device/cuda/bodies/all.h"

typedef struct gpu gpu;
typedef struct gpu_convolution gpu_convolution;

typedef struct gpu_traits {
    int multiprocessor_count;
    bool has_bf16;
} gpu_traits;

pare_status gpu_describe(device_description *out, pare_error *error);

/* Close a GPU that is not NULL, whether or not this succeeds. */
pare_status gpu_open(int number, gpu **out, gpu_traits *traits, pare_error *error);
void gpu_close(gpu *self);
pare_status gpu_check(const gpu *self, pare_error *error);

/* NULL when there is no memory, which is no failure, and which gpu_free accepts. */
void *gpu_allocate(gpu *self, size_t bytes);
void gpu_free(gpu *self, void *memory);
void gpu_clear(gpu *self, void *memory, size_t bytes);

/* The host's memory is its own again when these return. */
void gpu_send(gpu *self, void *to, const void *from, size_t bytes);
void gpu_receive(gpu *self, void *to, const void *from, size_t bytes);

/* Sends beside the queue: after the work up to the last mark, and before any that is queued later.
 */
void gpu_mark(gpu *self);
void gpu_send_ahead(gpu *self, void *to, const void *from, size_t bytes);

/* A body that takes no packing gets a zeroed one. */
void gpu_launch(gpu *self, body_number body, packing form, int64_t team_count, const void *job,
                size_t job_bytes);

/* KERNEL_GEMM, where y holds the bias already if there is one. The parameters outlive the work. */
void gpu_multiply(gpu *self, const gemm_params *gemm);

/* Any of the three calls, whose scratch_bytes it sets. NULL when the library has no way to do it.
 */
gpu_convolution *gpu_convolution_create(gpu *self, kernel_call *call);
void gpu_convolve(gpu *self, gpu_convolution *own, const kernel_call *call);
void gpu_convolution_free(void *state);

/* Between the first two, gpu_clear, gpu_launch, gpu_multiply and gpu_convolve are only noted. */
void gpu_begin_recording(gpu *self);
device_recording *gpu_end_recording(gpu *self);
void gpu_replay(gpu *self, device_recording *work);
void gpu_free_recording(device_recording *work);

#endif
