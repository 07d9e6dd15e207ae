/* What the files that call NVIDIA's libraries share. */
#ifndef PARE_CUDA_NVIDIA_DRIVER_H
#define PARE_CUDA_NVIDIA_DRIVER_H

#include "device/cuda/gpu.h"

#include <cublas_v2.h>
#include <cuda_runtime_api.h>
#include <cudnn.h>

/* Copies pass through a ring of pinned chunks, so that the host fills one while the last travels.
 */
#define CHUNK_COUNT 16
#define CHUNK_BYTES ((size_t)1 << 20)

struct gpu {
    cudaStream_t queue;
    cudaStream_t side_queue;
    cudaEvent_t mark;
    cudnnHandle_t cudnn;
    cublasHandle_t cublas;
    void *cublas_scratch;

    char *chunks;
    cudaEvent_t chunk_events[CHUNK_COUNT]; /* Each follows the last copy that used its chunk. */
    size_t next_chunk;

    pare_status status; /* Of the first failure. */
    pare_error failure;
};

/* Keeps the first failure, and returns whether there is none. `cause` is NULL for a success. */
bool gpu_note(gpu *self, const char *action, const char *cause, bool is_out_of_memory);

bool cudnn_succeeds(gpu *self, cudnnStatus_t status, const char *action);

#endif
