/* Kernels that work channel by channel: batch norm, with the adds and clamps around it.
 *
 * A tensor is cut into chunks by its shape alone, and their sums are added in order, so the thread
 * count never changes a result. */
#include "device/onednn/device.h"

#include <omp.h>
#include <string.h>

#define CHUNK_LIMIT 64
#define CHUNK_LEAST_ELEMENTS 16384
#define TABLE_COUNT 3

/* A period is long enough to hide its loop's overhead; and it is a multiple of the elements in one
 * vectorized iteration, unless its tables would then crowd the L1 cache. */
#define PERIOD_LEAST 256
#define PERIOD_MULTIPLE 32
#define PERIOD_AMPLE 1024

typedef struct channel_plan {
    const loop_table *loops;
    int64_t count;
    int64_t channels;
    int64_t period;
    int64_t chunk_elements;
    int64_t chunk_count;

    /* In the scratch. */
    float *tables[TABLE_COUNT];
    float *thread_sums; /* Two tables for each thread. */
    double *chunk_sums; /* Two for each chunk and channel. */
    size_t scratch_bytes;
} channel_plan;

static int64_t table_stride(const channel_plan *plan) {
    return round_up(plan->period, MEMORY_ALIGNMENT / sizeof(float));
}

static channel_plan plan_sizes(const device *self, const kernel_call *call) {
    const device_tensor *operands = call->operands;
    const device_tensor *data = &operands[operands[ROLE_DY].buffer != NULL ? ROLE_DY : ROLE_X];
    bool has_vectors = operands[ROLE_MEAN].buffer != NULL || operands[ROLE_BIAS].buffer != NULL ||
                       operands[ROLE_DBIAS].buffer != NULL;
    channel_plan plan = {.loops = loops_for(self, data),
                         .count = shape_count(&data->shape),
                         .channels = has_vectors ? data->shape.dims[1] : 1};
    plan.period = round_up(PERIOD_LEAST, plan.channels);
    while (plan.period % PERIOD_MULTIPLE != 0 && plan.period < PERIOD_AMPLE) {
        plan.period += plan.channels;
    }
    int64_t chunks = CLAMP(plan.count / CHUNK_LEAST_ELEMENTS, 2, CHUNK_LIMIT) / 2 * 2;
    plan.chunk_elements = round_up(divide_up(MAX(plan.count, 1), chunks), plan.period);
    plan.chunk_count = divide_up(plan.count, plan.chunk_elements);
    plan.scratch_bytes =
        (size_t)((TABLE_COUNT + 2 * self->thread_count) * table_stride(&plan)) * sizeof(float) +
        (size_t)(2 * plan.chunk_count * plan.channels) * sizeof(double);
    return plan;
}

pare_status channels_prepare(device *self, kernel_call *call, pare_error *error) {
    (void)error;
    call->scratch_bytes = plan_sizes(self, call).scratch_bytes;
    return PARE_OK;
}

static channel_plan plan_of(const device *self, const kernel_call *call) {
    channel_plan plan = plan_sizes(self, call);
    float *next = (float *)call->scratch;
    for (int i = 0; i < TABLE_COUNT; i++, next += table_stride(&plan)) {
        plan.tables[i] = next;
    }
    plan.thread_sums = next;
    plan.chunk_sums = (double *)(next + 2 * self->thread_count * table_stride(&plan));
    return plan;
}

/* Repeats the first `channels` entries of the first table_count tables. */
static void repeat_tables(const channel_plan *plan, int table_count) {
    for (int table = 0; table < table_count; table++) {
        for (int64_t i = plan->channels; i < plan->period; i++) {
            plan->tables[table][i] = plan->tables[table][i - plan->channels];
        }
    }
}

static span chunk_span(const channel_plan *plan, int64_t chunk) {
    int64_t begin = chunk * plan->chunk_elements;
    return (span){begin, MIN(begin + plan->chunk_elements, plan->count), plan->period};
}

/* Runs the gate job, or else takes the moments of x. The two sums of channel c end up in
 * chunk_sums[c] and chunk_sums[channels + c]. */
static void sum_channels(const device *self, const channel_plan *plan, const gate_job *job,
                         const void *x) {
    const int64_t channels = plan->channels;
    const int64_t stride = table_stride(plan);
#pragma omp parallel for schedule(static)                                                          \
    num_threads(self->thread_count) if (plan->count > PARALLEL_ELEMENT_COUNT)
    for (int64_t chunk = 0; chunk < plan->chunk_count; chunk++) {
        float *sums = plan->thread_sums + 2 * stride * omp_get_thread_num();
        memset(sums, 0, (size_t)(2 * stride) * sizeof *sums);
        if (job != NULL) {
            plan->loops->gate(job, chunk_span(plan, chunk), sums, sums + stride);
        } else {
            plan->loops->moments(x, plan->tables[0], chunk_span(plan, chunk), sums, sums + stride);
        }
        double *totals = plan->chunk_sums + 2 * channels * chunk;
        memset(totals, 0, (size_t)(2 * channels) * sizeof *totals);
        for (int64_t start = 0; start < plan->period; start += channels) {
            for (int64_t c = 0; c < channels; c++) {
                totals[c] += sums[start + c];
                totals[channels + c] += sums[stride + start + c];
            }
        }
    }
    for (int64_t chunk = 1; chunk < plan->chunk_count; chunk++) {
        for (int64_t i = 0; i < 2 * channels; i++) {
            plan->chunk_sums[i] += plan->chunk_sums[2 * channels * chunk + i];
        }
    }
}

/* Takes the job's factors and offsets from the tables. */
static void blend_channels(const channel_plan *plan, blend_job job) {
    repeat_tables(plan, TABLE_COUNT);
    job.x_factors = plan->tables[0];
    job.addend_factors = plan->tables[1];
    job.offsets = plan->tables[2];
#pragma omp parallel for schedule(static) if (plan->count > PARALLEL_ELEMENT_COUNT)
    for (int64_t chunk = 0; chunk < plan->chunk_count; chunk++) {
        plan->loops->blend(&job, chunk_span(plan, chunk));
    }
}

static float inverse_deviation(const kernel_call *call, int64_t channel) {
    const float *variance = operand_memory(call, ROLE_VARIANCE);
    return 1 / sqrtf(variance[channel] + call->epsilon);
}

pare_status statistics_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const channel_plan plan = plan_of(self, call);
    const char *x = operand_memory(call, ROLE_X);
    const int64_t pixels = plan.count / plan.channels;

    const device_tensor *data = &call->operands[ROLE_X];
    const int64_t pixel = central_pixel(&data->shape);
    plan.loops->separate(x + (size_t)(pixel * plan.channels) * type_bytes(data->format.type), 1,
                         plan.channels, plan.tables[0]);
    repeat_tables(&plan, 1);
    sum_channels(self, &plan, NULL, x);

    float *mean = operand_memory(call, ROLE_MEAN);
    float *variance = operand_memory(call, ROLE_VARIANCE);
    for (int64_t c = 0; c < plan.channels; c++) {
        double offset = plan.chunk_sums[c] / (double)pixels;
        double spread = plan.chunk_sums[plan.channels + c] / (double)pixels - offset * offset;
        mean[c] = (float)(plan.tables[0][c] + offset);
        variance[c] = spread < 0 ? 0 : (float)spread;
    }
    return PARE_OK;
}

pare_status normalize_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const channel_plan plan = plan_of(self, call);
    const float *scale = operand_memory(call, ROLE_SCALE);
    const float *bias = operand_memory(call, ROLE_BIAS);
    const float *mean = operand_memory(call, ROLE_MEAN);
    for (int64_t c = 0; c < plan.channels; c++) {
        float factor = scale == NULL ? 1 : scale[c] * inverse_deviation(call, c);
        plan.tables[0][c] = factor;
        plan.tables[1][c] = 1;
        plan.tables[2][c] = (bias == NULL ? 0 : bias[c]) - (mean == NULL ? 0 : mean[c] * factor);
    }
    blend_channels(&plan, (blend_job){.x = operand_memory(call, ROLE_X),
                                      .addend = operand_memory(call, ROLE_ADDEND),
                                      .y = operand_memory(call, ROLE_Y),
                                      .low = call->low,
                                      .high = call->high});
    return PARE_OK;
}

pare_status gate_and_sum_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const channel_plan plan = plan_of(self, call);
    const float *mean = operand_memory(call, ROLE_MEAN);
    for (int64_t c = 0; c < plan.channels; c++) {
        plan.tables[0][c] = mean == NULL ? 0 : mean[c];
    }
    repeat_tables(&plan, 1);

    /* Reading dy in place of what is left out costs nothing, and saves variants of the loop. */
    const void *dy = operand_memory(call, ROLE_DY);
    const void *x = operand_memory(call, ROLE_X);
    const void *y = operand_memory(call, ROLE_Y);
    const gate_job job = {.dy = dy,
                          .addend = operand_memory(call, ROLE_ADDEND),
                          .y = y == NULL ? dy : y,
                          .x = x == NULL ? dy : x,
                          .dx = operand_memory(call, ROLE_DX),
                          .centres = plan.tables[0],
                          .low = y == NULL ? -INFINITY : call->low,
                          .high = y == NULL ? INFINITY : call->high};
    sum_channels(self, &plan, &job, NULL);

    float *dbias = operand_memory(call, ROLE_DBIAS);
    float *dscale = operand_memory(call, ROLE_DSCALE);
    for (int64_t c = 0; c < plan.channels; c++) {
        if (dbias != NULL) {
            dbias[c] = (float)plan.chunk_sums[c];
        }
        if (dscale != NULL) {
            dscale[c] = (float)plan.chunk_sums[plan.channels + c] * inverse_deviation(call, c);
        }
    }
    return PARE_OK;
}

/* With s the inverse deviation and m the pixel count,
 * dx = scale s (dy - dbias / m - (x - mean) s dscale / m). */
pare_status normalize_gradient_run(device *self, const kernel_call *call, pare_error *error) {
    (void)error;
    const channel_plan plan = plan_of(self, call);
    const float *scale = operand_memory(call, ROLE_SCALE);
    const float *mean = operand_memory(call, ROLE_MEAN);
    const float *dscale = operand_memory(call, ROLE_DSCALE);
    const float *dbias = operand_memory(call, ROLE_DBIAS);
    const float share = (float)plan.channels / (float)plan.count;
    for (int64_t c = 0; c < plan.channels; c++) {
        float inverse = inverse_deviation(call, c);
        float factor = scale[c] * inverse;
        float x_factor = dscale == NULL ? 0 : -factor * inverse * dscale[c] * share;
        plan.tables[0][c] = factor;
        plan.tables[1][c] = x_factor;
        plan.tables[2][c] = dscale == NULL ? 0 : -factor * dbias[c] * share - x_factor * mean[c];
    }
    blend_channels(&plan, (blend_job){.x = operand_memory(call, ROLE_DY),
                                      .addend = operand_memory(call, ROLE_X),
                                      .y = operand_memory(call, ROLE_DX),
                                      .low = -INFINITY,
                                      .high = INFINITY});
    return PARE_OK;
}
