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

typedef struct channel_split {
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
} channel_split;

static int64_t table_stride(const channel_split *split) {
    return round_up(split->period, MEMORY_ALIGNMENT / sizeof(float));
}

static channel_split split_sizes(const device *self, const kernel_call *call) {
    const channel_view view = channel_view_of(call);
    channel_split split = {.loops = loops_for(self, view.data),
                           .count = shape_count(&view.data->shape),
                           .channels = view.has_channels ? view.data->shape.dims[1] : 1};
    split.period = round_up(PERIOD_LEAST, split.channels);
    while (split.period % PERIOD_MULTIPLE != 0 && split.period < PERIOD_AMPLE) {
        split.period += split.channels;
    }
    int64_t chunks = CLAMP(split.count / CHUNK_LEAST_ELEMENTS, 2, CHUNK_LIMIT) / 2 * 2;
    split.chunk_elements = round_up(divide_up(MAX(split.count, 1), chunks), split.period);
    split.chunk_count = divide_up(split.count, split.chunk_elements);
    split.scratch_bytes =
        (size_t)((TABLE_COUNT + 2 * self->thread_count) * table_stride(&split)) * sizeof(float) +
        (size_t)(2 * split.chunk_count * split.channels) * sizeof(double);
    return split;
}

void channels_prepare(device *self, kernel_call *call) {
    call->scratch_bytes = split_sizes(self, call).scratch_bytes;
}

static channel_split split_of(const device *self, const kernel_call *call) {
    channel_split split = split_sizes(self, call);
    float *next = (float *)call->scratch;
    for (int i = 0; i < TABLE_COUNT; i++, next += table_stride(&split)) {
        split.tables[i] = next;
    }
    split.thread_sums = next;
    split.chunk_sums = (double *)(next + 2 * self->thread_count * table_stride(&split));
    return split;
}

/* Repeats the first `channels` entries of the first table_count tables. */
static void repeat_tables(const channel_split *split, int table_count) {
    for (int table = 0; table < table_count; table++) {
        for (int64_t i = split->channels; i < split->period; i++) {
            split->tables[table][i] = split->tables[table][i - split->channels];
        }
    }
}

static span chunk_span(const channel_split *split, int64_t chunk) {
    int64_t begin = chunk * split->chunk_elements;
    return (span){begin, MIN(begin + split->chunk_elements, split->count), split->period};
}

/* Runs the gate job, or else takes the moments of x. The two sums of channel c end up in
 * chunk_sums[c] and chunk_sums[channels + c]. */
static void sum_channels(const device *self, const channel_split *split, const gate_operands *job,
                         const void *x) {
    const int64_t channels = split->channels;
    const int64_t stride = table_stride(split);
#pragma omp parallel for schedule(static)                                                          \
    num_threads(self->thread_count) if (split->count > PARALLEL_ELEMENT_COUNT)
    for (int64_t chunk = 0; chunk < split->chunk_count; chunk++) {
        float *sums = split->thread_sums + 2 * stride * omp_get_thread_num();
        memset(sums, 0, (size_t)(2 * stride) * sizeof *sums);
        if (job != NULL) {
            split->loops->gate(job, chunk_span(split, chunk), sums, sums + stride);
        } else {
            split->loops->moments(x, split->tables[0], chunk_span(split, chunk), sums,
                                  sums + stride);
        }
        double *totals = split->chunk_sums + 2 * channels * chunk;
        memset(totals, 0, (size_t)(2 * channels) * sizeof *totals);
        for (int64_t start = 0; start < split->period; start += channels) {
            for (int64_t c = 0; c < channels; c++) {
                totals[c] += sums[start + c];
                totals[channels + c] += sums[stride + start + c];
            }
        }
    }
    for (int64_t chunk = 1; chunk < split->chunk_count; chunk++) {
        for (int64_t i = 0; i < 2 * channels; i++) {
            split->chunk_sums[i] += split->chunk_sums[2 * channels * chunk + i];
        }
    }
}

void statistics_run(device *self, const kernel_call *call) {
    const statistics_params *statistics = call->params;
    const channel_split split = split_of(self, call);
    const device_tensor *x = &statistics->x;
    const int64_t pixels = split.count / split.channels;
    split.loops->separate(tensor_element(x, central_pixel(x) * split.channels), 1, split.channels,
                          split.tables[0]);
    repeat_tables(&split, 1);
    sum_channels(self, &split, NULL, tensor_memory(x));

    float *mean = tensor_memory(&statistics->mean);
    float *variance = tensor_memory(&statistics->variance);
    for (int64_t c = 0; c < split.channels; c++) {
        double offset = split.chunk_sums[c] / (double)pixels;
        double spread = split.chunk_sums[split.channels + c] / (double)pixels - offset * offset;
        mean[c] = (float)(split.tables[0][c] + offset);
        variance[c] = spread < 0 ? 0 : (float)spread;
    }
}

/* And its gradient. */
void normalize_run(device *self, const kernel_call *call) {
    const channel_split split = split_of(self, call);
    const blend_operands blend = blend_operands_of(call);
    const float share = (float)split.channels / (float)split.count;
    for (int64_t c = 0; c < split.channels; c++) {
        const blend_constants constants = blend_constants_of(&blend, c, share);
        split.tables[0][c] = constants.x_factor;
        split.tables[1][c] = constants.addend_factor;
        split.tables[2][c] = constants.offset;
    }
    repeat_tables(&split, TABLE_COUNT);
    const blend_tables tables = {split.tables[0], split.tables[1], split.tables[2]};
#pragma omp parallel for schedule(static) if (split.count > PARALLEL_ELEMENT_COUNT)
    for (int64_t chunk = 0; chunk < split.chunk_count; chunk++) {
        split.loops->blend(&blend, tables, chunk_span(&split, chunk));
    }
}

void gate_and_sum_run(device *self, const kernel_call *call) {
    const gate_params *gate = call->params;
    const channel_split split = split_of(self, call);
    gate_operands job = gate_operands_of(gate);
    for (int64_t c = 0; c < split.channels; c++) {
        split.tables[0][c] = job.mean == NULL ? 0 : job.mean[c];
    }
    repeat_tables(&split, 1);
    job.mean = split.tables[0];

    /* Reading dy in place of what is left out costs nothing, and saves variants of the loop. */
    job.y = job.y == NULL ? job.dy : job.y;
    job.x = job.x == NULL ? job.dy : job.x;
    sum_channels(self, &split, &job, NULL);

    const float *variance = tensor_memory(&gate->variance);
    float *dbias = tensor_memory(&gate->dbias);
    float *dscale = tensor_memory(&gate->dscale);
    for (int64_t c = 0; c < split.channels; c++) {
        if (dbias != NULL) {
            dbias[c] = (float)split.chunk_sums[c];
        }
        if (dscale != NULL) {
            const float rstd = 1 / sqrtf(variance[c] + gate->epsilon);
            dscale[c] = (float)split.chunk_sums[split.channels + c] * rstd;
        }
    }
}
