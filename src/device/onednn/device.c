/* The CPU back end: its device, its memory and its table. */
#include "device/onednn/device.h"

#include "base/cpu.h"

#include <dnnl_debug.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* Fastest first. */
static const struct {
    unsigned needs;
    dnnl_cpu_isa_t dnnl_isa;
    const loop_table *f32_loops;
    const loop_table *bf16_loops;
} instruction_sets[] = {
#if defined(__x86_64__)
    {CPU_AVX512, dnnl_cpu_isa_avx512_core, &loops_f32_avx512, &loops_bf16_avx512},
    {CPU_AVX2, dnnl_cpu_isa_avx2, &loops_f32_avx2, &loops_bf16_avx2},
#endif
    {CPU_BASELINE, dnnl_cpu_isa_sse41, &loops_f32_baseline, &loops_bf16_baseline},
};

pare_status dnnl_check(dnnl_status_t status, const char *action, pare_error *error) {
    if (status == dnnl_success) {
        return PARE_OK;
    }
    return error_set(error, status == dnnl_out_of_memory ? PARE_OUT_OF_MEMORY : PARE_FAILED,
                     "oneDNN cannot %s: %s", action, dnnl_status2str(status));
}

static pare_status describe(device_description *out, pare_error *error) {
    (void)error;
    const dnnl_version_t *version = dnnl_version();
    out->count = 1;
    snprintf(out->text, sizeof out->text, "oneDNN %d.%d.%d", version->major, version->minor,
             version->patch);
    return PARE_OK;
}

static device_buffer *buffer_allocate(device *self, size_t bytes) {
    (void)self;
    bool is_huge = bytes >= HUGE_PAGE_BYTES;
    void *memory;
    if (posix_memalign(&memory, is_huge ? HUGE_PAGE_BYTES : MEMORY_ALIGNMENT, MAX(bytes, 1)) != 0) {
        return NULL;
    }
    if (is_huge) {
        /* A step walks hundreds of megabytes, far more than the TLB covers in small pages. */
        (void)madvise(memory, bytes, MADV_HUGEPAGE);
    }
    return memory;
}

static void buffer_free(device *self, device_buffer *buffer) {
    (void)self;
    free(buffer);
}

static void device_close(device *self) {
    if (self->stream != NULL) {
        dnnl_stream_destroy(self->stream);
    }
    if (self->engine != NULL) {
        dnnl_engine_destroy(self->engine);
    }
    free(self);
}

static pare_status device_open(const device_options *options, device **out, pare_error *error) {
    *out = NULL;
    device *self = calloc(1, sizeof *self);
    if (self == NULL) {
        return error_out_of_memory(error);
    }
    size_t row = 0;
    while ((instruction_sets[row].needs & ~options->cpu_features) != 0) {
        row++;
    }
    self->thread_count = options->thread_count;
    self->cpu_features = options->cpu_features;
    self->f32_loops = instruction_sets[row].f32_loops;
    self->bf16_loops = instruction_sets[row].bf16_loops;
    if (row > 0) {
        /* oneDNN takes a cap only before its first use in a process; after that it keeps its own.
         */
        (void)dnnl_set_max_cpu_isa(instruction_sets[row].dnnl_isa);
    }
    omp_set_num_threads(options->thread_count);

    dnnl_status_t status = dnnl_engine_create(&self->engine, dnnl_cpu, 0);
    if (status == dnnl_success) {
        status = dnnl_stream_create(&self->stream, self->engine, dnnl_stream_default_flags);
    }
    if (status != dnnl_success) {
        device_close(self);
        return dnnl_check(status, "start", error);
    }
    *out = self;
    return PARE_OK;
}

static bool has_fast_bf16(const device *self) {
    return (self->cpu_features & CPU_AVX512_BF16) != 0;
}

static pare_status check(device *self, pare_error *error) {
    const pare_status status = self->status;
    self->status = PARE_OK;
    return status == PARE_OK ? PARE_OK : error_set(error, status, "%s", self->failure.message);
}

const backend pare_backend = {
    .pare_version = PARE_VERSION,
    .device_title = "the machine",
    .emulation_warning =
        "oneDNN has no bf16 convolution for this CPU, so training widens to fp32 and "
        "back, which is slow; use --precision fp32",
    .describe = describe,
    .open = device_open,
    .close = device_close,
    .has_fast_bf16 = has_fast_bf16,
    .check = check,
    .allocate = buffer_allocate,
    .free = buffer_free,
    .upload = device_upload,
    .download = device_download,
    .kernels =
        {
            [KERNEL_CONVERT] = {.run = convert_run},
            [KERNEL_CONV] = {conv_run, conv_prepare, conv_release},
            [KERNEL_CONV_INPUT_GRADIENT] = {conv_run, conv_prepare, conv_release},
            [KERNEL_CONV_WEIGHT_GRADIENT] = {conv_run, conv_prepare, conv_release},
            [KERNEL_GEMM] = {.run = gemm_run},
            [KERNEL_STATISTICS] = {statistics_run, .prepare = channels_prepare},
            [KERNEL_NORMALIZE] = {normalize_run, .prepare = channels_prepare},
            [KERNEL_GATE_AND_SUM] = {gate_and_sum_run, .prepare = channels_prepare},
            [KERNEL_NORMALIZE_GRADIENT] = {normalize_run, .prepare = channels_prepare},
            [KERNEL_ACTIVATE] = {.run = map_run},
            [KERNEL_FAKE_QUANTIZE] = {.run = map_run},
            [KERNEL_OBSERVE_RANGE] = {.run = observe_run},
            [KERNEL_MULTIPLY] = {.run = multiply_run},
            [KERNEL_COPY] = {.run = copy_run},
            [KERNEL_MAX_POOL] = {pool_run, .prepare = pool_prepare},
            [KERNEL_MAX_POOL_GRADIENT] = {pool_run, .prepare = pool_prepare},
            [KERNEL_AVERAGE_POOL] = {pool_run, .prepare = pool_prepare},
            [KERNEL_AVERAGE_POOL_GRADIENT] = {pool_run, .prepare = pool_prepare},
            [KERNEL_SGD] = {.run = update_run},
            [KERNEL_ADAMW] = {.run = update_run},
        },
};
