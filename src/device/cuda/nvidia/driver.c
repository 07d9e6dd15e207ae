/* A GPU through CUDA's runtime, and cuBLAS. */
#include "device/cuda/nvidia/driver.h"

#include "device/operands.h"

#include <stdio.h>
#include <stdlib.h>

/* What cuBLAS asks for on the largest GPUs. With its own, a recording would allocate. */
#define CUBLAS_SCRATCH_BYTES ((size_t)32 << 20)

/* Compute capabilities, times ten: Turing is the oldest that the kernels are built for, and Ampere
 * the first with bf16. */
#define LEAST_CAPABILITY 75
#define BF16_CAPABILITY 80

bool gpu_note(gpu *self, const char *action, const char *cause, bool is_out_of_memory) {
    if (cause != NULL && self->status == PARE_OK) {
        self->status =
            is_out_of_memory
                ? error_set(&self->failure, PARE_OUT_OF_MEMORY,
                            "the GPU is out of memory: it cannot %s", action)
                : error_set(&self->failure, PARE_FAILED, "the GPU cannot %s: %s", action, cause);
    }
    return self->status == PARE_OK;
}

pare_status gpu_check(const gpu *self, pare_error *error) {
    return self->status == PARE_OK ? PARE_OK
                                   : error_set(error, self->status, "%s", self->failure.message);
}

static bool succeeds(gpu *self, cudaError_t status, const char *action) {
    return gpu_note(self, action, status == cudaSuccess ? NULL : cudaGetErrorString(status),
                    status == cudaErrorMemoryAllocation);
}

static bool cublas_succeeds(gpu *self, cublasStatus_t status, const char *action) {
    return gpu_note(self, action,
                    status == CUBLAS_STATUS_SUCCESS ? NULL : cublasGetStatusString(status),
                    status == CUBLAS_STATUS_ALLOC_FAILED);
}

static pare_status count_gpus(int *count, pare_error *error) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    const cudaError_t status = cudaGetDeviceCount(count);
    if (status == cudaSuccess && *count > 0) {
        return PARE_OK;
    }
    *count = 0;
    if (driver == 0 || status == cudaErrorStubLibrary) {
        return error_set(error, PARE_UNSUPPORTED,
                         "no NVIDIA driver is installed; install one, or use --device cpu");
    }
    if (status == cudaErrorInsufficientDriver) {
        return error_set(error, PARE_UNSUPPORTED,
                         "the NVIDIA driver is for CUDA %d, and this build needs %d; update it",
                         driver / 1000, CUDART_VERSION / 1000);
    }
    return status == cudaSuccess || status == cudaErrorNoDevice
               ? error_set(error, PARE_UNSUPPORTED,
                           "the NVIDIA driver shows no GPU; check CUDA_VISIBLE_DEVICES, or use "
                           "--device cpu")
               : error_set(error, PARE_UNSUPPORTED, "the NVIDIA driver does not start: %s",
                           cudaGetErrorString(status));
}

static pare_status read_capability(int number, int *capability, pare_error *error) {
    int major = 0;
    int minor = 0;
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, number);
    cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, number);
    *capability = 10 * major + minor;
    return *capability >= LEAST_CAPABILITY
               ? PARE_OK
               : error_set(
                     error, PARE_UNSUPPORTED,
                     "the GPU has compute capability %d.%d, and 7.5 is the least; use --device cpu",
                     major, minor);
}

pare_status gpu_describe(device_description *out, pare_error *error) {
    struct cudaDeviceProp first = {0};
    TRY(count_gpus(&out->count, error));
    TRY(read_capability(0, &(int){0}, error));
    cudaGetDeviceProperties(&first, 0);
    const size_t version = cudnnGetVersion();
    snprintf(out->text, sizeof out->text, "%.100s, with cuDNN %zu.%zu.%zu", first.name,
             version / 10000, version / 100 % 100, version % 100);
    return PARE_OK;
}

static bool start_queues(gpu *self) {
    bool is_up =
        succeeds(self, cudaStreamCreateWithFlags(&self->queue, cudaStreamNonBlocking), "start") &&
        succeeds(self, cudaStreamCreateWithFlags(&self->side_queue, cudaStreamNonBlocking),
                 "start") &&
        succeeds(self, cudaEventCreateWithFlags(&self->mark, cudaEventDisableTiming), "start") &&
        succeeds(self, cudaMallocHost((void **)&self->chunks, CHUNK_COUNT * CHUNK_BYTES),
                 "pin memory");
    for (size_t i = 0; i < CHUNK_COUNT && is_up; i++) {
        is_up =
            succeeds(self, cudaEventCreateWithFlags(&self->chunk_events[i], cudaEventDisableTiming),
                     "start");
    }
    return is_up;
}

/* Setting cuBLAS's stream resets its workspace, so that comes first. */
static bool start_libraries(gpu *self) {
    return succeeds(self, cudaMalloc(&self->cublas_scratch, CUBLAS_SCRATCH_BYTES), "start") &&
           cudnn_succeeds(self, cudnnCreate(&self->cudnn), "start cuDNN") &&
           cudnn_succeeds(self, cudnnSetStream(self->cudnn, self->queue), "start cuDNN") &&
           cublas_succeeds(self, cublasCreate(&self->cublas), "start cuBLAS") &&
           cublas_succeeds(self, cublasSetStream(self->cublas, self->queue), "start cuBLAS") &&
           cublas_succeeds(
               self, cublasSetWorkspace(self->cublas, self->cublas_scratch, CUBLAS_SCRATCH_BYTES),
               "start cuBLAS");
}

pare_status gpu_open(int number, gpu **out, gpu_traits *traits, pare_error *error) {
    int count;
    int capability = 0;
    *out = NULL;
    TRY(count_gpus(&count, error));
    number %= count;
    TRY(read_capability(number, &capability, error));
    gpu *self = *out = calloc(1, sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    if (succeeds(self, cudaSetDevice(number), "start") &&
        succeeds(self,
                 cudaDeviceGetAttribute(&traits->multiprocessor_count,
                                        cudaDevAttrMultiProcessorCount, number),
                 "start") &&
        start_queues(self) && start_libraries(self)) {
        traits->has_bf16 = capability >= BF16_CAPABILITY;
    }
    return gpu_check(self, error);
}

void gpu_close(gpu *self) {
    cudaDeviceSynchronize();
    if (self->cublas != NULL) {
        cublasDestroy(self->cublas);
    }
    if (self->cudnn != NULL) {
        cudnnDestroy(self->cudnn);
    }
    for (size_t i = 0; i <= CHUNK_COUNT; i++) {
        cudaEvent_t event = i < CHUNK_COUNT ? self->chunk_events[i] : self->mark;
        if (event != NULL) {
            cudaEventDestroy(event);
        }
    }
    for (size_t i = 0; i < 2; i++) {
        cudaStream_t queue = i == 0 ? self->queue : self->side_queue;
        if (queue != NULL) {
            cudaStreamDestroy(queue);
        }
    }
    cudaFree(self->cublas_scratch);
    cudaFreeHost(self->chunks);
    free(self);
}

void *gpu_allocate(gpu *self, size_t bytes) {
    void *memory = NULL;
    const cudaError_t status = cudaMalloc(&memory, MAX(bytes, 1));
    if (status == cudaErrorMemoryAllocation) {
        /* Else the libraries would take it for a failure of their next launch. */
        cudaGetLastError();
        return NULL;
    }
    return succeeds(self, status, "allocate") ? memory : NULL;
}

void gpu_free(gpu *self, void *memory) {
    cudaStreamSynchronize(self->queue);
    cudaFree(memory);
}

void gpu_clear(gpu *self, void *memory, size_t bytes) {
    if (self->status == PARE_OK && bytes > 0) {
        succeeds(self, cudaMemsetAsync(memory, 0, bytes, self->queue), "clear memory");
    }
}

/* Waits until the last copy has left the chunk of this number. */
static char *await_chunk(gpu *self, size_t number) {
    succeeds(self, cudaEventSynchronize(self->chunk_events[number % CHUNK_COUNT]),
             "finish its work");
    return self->chunks + number % CHUNK_COUNT * CHUNK_BYTES;
}

static void queue_chunk(gpu *self, cudaStream_t queue, void *to, const void *from, size_t bytes,
                        enum cudaMemcpyKind way) {
    if (succeeds(self, cudaMemcpyAsync(to, from, bytes, way, queue), "copy")) {
        succeeds(self, cudaEventRecord(self->chunk_events[self->next_chunk++ % CHUNK_COUNT], queue),
                 "copy");
    }
}

static void send_on(gpu *self, cudaStream_t queue, char *to, const char *from, size_t bytes) {
    for (size_t done = 0; done < bytes && self->status == PARE_OK; done += CHUNK_BYTES) {
        const size_t size = MIN(bytes - done, CHUNK_BYTES);
        char *chunk = await_chunk(self, self->next_chunk);
        memcpy(chunk, from + done, size);
        queue_chunk(self, queue, to + done, chunk, size, cudaMemcpyHostToDevice);
    }
}

void gpu_send(gpu *self, void *to, const void *from, size_t bytes) {
    send_on(self, self->queue, to, from, bytes);
}

void gpu_mark(gpu *self) {
    succeeds(self, cudaEventRecord(self->mark, self->queue), "copy");
}

void gpu_send_ahead(gpu *self, void *to, const void *from, size_t bytes) {
    succeeds(self, cudaStreamWaitEvent(self->side_queue, self->mark, cudaEventWaitDefault), "copy");
    send_on(self, self->side_queue, to, from, bytes);
    succeeds(self, cudaStreamSynchronize(self->side_queue), "copy");
}

/* Each chunk is emptied while the next one travels. */
void gpu_receive(gpu *self, void *to, const void *from, size_t bytes) {
    const size_t first = self->next_chunk;
    const size_t count = (size_t)divide_up((int64_t)bytes, (int64_t)CHUNK_BYTES);
    for (size_t i = 0; i <= count && self->status == PARE_OK; i++) {
        const size_t done = i * CHUNK_BYTES;
        if (i < count) {
            queue_chunk(self, self->queue, await_chunk(self, first + i), (const char *)from + done,
                        MIN(bytes - done, CHUNK_BYTES), cudaMemcpyDeviceToHost);
        }
        if (i > 0) {
            memcpy((char *)to + done - CHUNK_BYTES, await_chunk(self, first + i - 1),
                   MIN(bytes + CHUNK_BYTES - done, CHUNK_BYTES));
        }
    }
}

void gpu_launch(gpu *self, body_number body, packing form, int64_t team_count, const void *job,
                size_t job_bytes) {
    (void)job_bytes;
    if (self->status == PARE_OK && team_count > 0) {
        succeeds(self,
                 cudaLaunchKernel(body_kernel(body, form), (dim3){(unsigned)team_count, 1, 1},
                                  (dim3){TEAM_SIZE, 1, 1}, (void *[]){(void *)job}, 0, self->queue),
                 "run a kernel");
    }
}

/* cuBLAS reads by columns, so to it this is y' = weights' x'. */
void gpu_multiply(gpu *self, const gemm_params *gemm) {
    if (self->status != PARE_OK) {
        return;
    }
    const cublasStatus_t status = cublasGemmEx(
        self->cublas, gemm->transposes_weights ? CUBLAS_OP_T : CUBLAS_OP_N,
        gemm->transposes_x ? CUBLAS_OP_T : CUBLAS_OP_N, (int)gemm->columns, (int)gemm->rows,
        (int)gemm->depth, &gemm->alpha, tensor_memory(&gemm->weights), CUDA_R_32F,
        (int)gemm->weights.shape.dims[1], tensor_memory(&gemm->x), CUDA_R_32F,
        (int)gemm->x.shape.dims[1], &gemm->beta, tensor_memory(&gemm->y), CUDA_R_32F,
        (int)gemm->columns, gemm->may_round ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUBLAS_GEMM_DEFAULT);
    cublas_succeeds(self, status, "multiply matrices");
}

void gpu_begin_recording(gpu *self) {
    succeeds(self, cudaStreamBeginCapture(self->queue, cudaStreamCaptureModeRelaxed),
             "record a graph");
}

device_recording *gpu_end_recording(gpu *self) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t ready = NULL;
    if (succeeds(self, cudaStreamEndCapture(self->queue, &captured), "record a graph")) {
        succeeds(self, cudaGraphInstantiate(&ready, captured, 0), "prepare a graph");
    }
    if (captured != NULL) {
        cudaGraphDestroy(captured);
    }
    return (device_recording *)ready;
}

void gpu_replay(gpu *self, device_recording *work) {
    if (self->status == PARE_OK) {
        succeeds(self, cudaGraphLaunch((cudaGraphExec_t)work, self->queue), "run a graph");
    }
}

void gpu_free_recording(device_recording *work) {
    cudaGraphExecDestroy((cudaGraphExec_t)work);
}
