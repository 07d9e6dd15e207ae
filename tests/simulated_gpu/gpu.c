/* A GPU for the tests of the CUDA back end, on the CPU. It runs the same bodies, a team at a time,
 * and has no library for convolutions. New memory holds NaNs, and so shows what is read unwritten.
 *
 * SIMULATED_GPUS sets their count, SIMULATED_GPU_MB the memory of each, and SIMULATED_GPU_REPLAYS
 * the number of replays after which one fails. With SIMULATED_GPU_IS_WRONG=1 it skips products. */
#include "device/cuda/gpu.h"

#include "device/operands.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define JOB_LIMIT_BYTES 512

typedef struct task {
    void *cleared; /* Or else a product, or else a body. */
    size_t bytes;
    const gemm_params *product;
    body_number body;
    packing form;
    int64_t team_count;
    _Alignas(16) char job[JOB_LIMIT_BYTES];
} task;

struct device_recording {
    task *tasks;
    size_t count;
};

struct gpu {
    device_recording *recording;
    size_t used_bytes;
    long replay_count;
    bool has_failed;
};

static long setting(const char *name, long fallback) {
    const char *text = getenv(name);
    return text == NULL ? fallback : strtol(text, NULL, 10);
}

pare_status gpu_describe(device_description *out, pare_error *error) {
    out->count = (int)setting("SIMULATED_GPUS", 1);
    snprintf(out->text, sizeof out->text, "a simulated GPU");
    return out->count > 0 ? PARE_OK : error_set(error, PARE_UNSUPPORTED, "there is no GPU");
}

pare_status gpu_open(int number, gpu **out, gpu_traits *traits, pare_error *error) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible != NULL) {
        fprintf(stderr, "opened simulated GPU %d of '%s'\n", number, visible);
    }
    *traits = (gpu_traits){.multiprocessor_count = 3, .has_bf16 = true};
    *out = calloc(1, sizeof **out);
    return *out == NULL ? error_out_of_memory(error) : PARE_OK;
}

void gpu_close(gpu *self) {
    free(self);
}

pare_status gpu_check(const gpu *self, pare_error *error) {
    return self->has_failed ? error_set(error, PARE_FAILED, "the simulated GPU has failed")
                            : PARE_OK;
}

void *gpu_allocate(gpu *self, size_t bytes) {
    void *memory = NULL;
    if ((self->used_bytes + bytes) / 1000000 >= (size_t)setting("SIMULATED_GPU_MB", 4000) ||
        posix_memalign(&memory, MEMORY_ALIGNMENT, MAX(bytes, 1)) != 0) {
        return NULL;
    }
    self->used_bytes += malloc_usable_size(memory);
    return memset(memory, 0xFF, bytes);
}

void gpu_free(gpu *self, void *memory) {
    self->used_bytes -= malloc_usable_size(memory);
    free(memory);
}

void gpu_send(gpu *self, void *to, const void *from, size_t bytes) {
    self->has_failed |= self->recording != NULL;
    if (bytes > 0) {
        memcpy(to, from, bytes);
    }
}

void gpu_receive(gpu *self, void *to, const void *from, size_t bytes) {
    gpu_send(self, to, from, bytes);
}

void gpu_mark(gpu *self) {
    (void)self;
}

void gpu_send_ahead(gpu *self, void *to, const void *from, size_t bytes) {
    gpu_send(self, to, from, bytes);
}

static void multiply(const gemm_params *gemm) {
    const int64_t rows = gemm->rows;
    const int64_t columns = gemm->columns;
    const int64_t depth = gemm->depth;
    const float *x = tensor_memory(&gemm->x);
    const float *weights = tensor_memory(&gemm->weights);
    float *y = tensor_memory(&gemm->y);
    for (int64_t i = 0; i < rows * columns; i++) {
        const int64_t row = i / columns;
        const int64_t column = i % columns;
        float sum = 0;
        for (int64_t k = 0; k < depth; k++) {
            sum += x[gemm->transposes_x ? k * rows + row : row * depth + k] *
                   weights[gemm->transposes_weights ? column * depth + k : k * columns + column];
        }
        y[i] = gemm->alpha * sum + (gemm->beta == 0 ? 0 : gemm->beta * y[i]);
    }
}

#define PACKED_CALL(name)                                                                          \
    static void run_##name(const task *work, int team) {                                           \
        name##_body((const void *)work->job, team, work->form);                                    \
    }
#define PLAIN_CALL(name)                                                                           \
    static void run_##name(const task *work, int team) {                                           \
        name##_body((const void *)work->job, team);                                                \
    }
#define CALL_ROW(name) run_##name,

EACH_BODY(PACKED_CALL, PLAIN_CALL)

/* Teams go last to first, as none may rely on another. */
static void run(const task *work) {
    static void (*const bodies[])(const task *, int) = {EACH_BODY(CALL_ROW, CALL_ROW)};
    if (work->cleared != NULL) {
        memset(work->cleared, 0, work->bytes);
    } else if (work->product != NULL) {
        multiply(work->product);
    }
    for (int64_t team = work->team_count; team-- > 0;) {
        bodies[work->body](work, (int)team);
    }
}

static void queue(gpu *self, const task *work) {
    device_recording *notes = self->recording;
    if (notes == NULL) {
        run(work);
        return;
    }
    task *tasks = realloc(notes->tasks, (notes->count + 1) * sizeof *tasks);
    self->has_failed |= tasks == NULL;
    if (tasks != NULL) {
        notes->tasks = tasks;
        tasks[notes->count++] = *work;
    }
}

void gpu_clear(gpu *self, void *memory, size_t bytes) {
    queue(self, &(task){.cleared = memory, .bytes = bytes});
}

void gpu_launch(gpu *self, body_number body, packing form, int64_t team_count, const void *job,
                size_t job_bytes) {
    task work = {.body = body, .form = form, .team_count = team_count};
    memcpy(work.job, job, job_bytes);
    queue(self, &work);
}

void gpu_multiply(gpu *self, const gemm_params *gemm) {
    if (setting("SIMULATED_GPU_IS_WRONG", 0) != 0) {
        return;
    }
    queue(self, &(task){.product = gemm});
}

gpu_convolution *gpu_convolution_create(gpu *self, kernel_call *call) {
    (void)self;
    (void)call;
    return NULL;
}

void gpu_convolve(gpu *self, gpu_convolution *own, const kernel_call *call) {
    (void)own;
    (void)call;
    self->has_failed = true;
}

void gpu_convolution_free(void *state) {
    (void)state;
}

void gpu_begin_recording(gpu *self) {
    self->recording = calloc(1, sizeof *self->recording);
    self->has_failed |= self->recording == NULL;
}

device_recording *gpu_end_recording(gpu *self) {
    device_recording *notes = self->recording;
    self->recording = NULL;
    return notes;
}

void gpu_replay(gpu *self, device_recording *work) {
    self->has_failed |= self->replay_count++ == setting("SIMULATED_GPU_REPLAYS", -1);
    for (size_t i = 0; i < work->count; i++) {
        run(&work->tasks[i]);
    }
}

void gpu_free_recording(device_recording *work) {
    free(work->tasks);
    free(work);
}
