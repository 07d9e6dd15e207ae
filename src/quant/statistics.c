/* Each image's tensor is cut into parts by its size alone, so the sums do not depend on the number
 * of threads. */
#include "quant/statistics.h"

#include "runtime/plan.h"

#include <stdlib.h>
#include <string.h>

#define PART_LIMIT 8
#define PART_ELEMENTS 65536

/* The rows of a part's table, which has a column for each channel. */
enum {
    LOWS,
    HIGHS,
    SUMS,
    SQUARES,
    ACTIVES,
    STEPS,
    FIGURE_COUNT
};

typedef struct channel_totals {
    double figures[FIGURE_COUNT]; /* The extremes are summed over the images. */
    value_range extremes;
} channel_totals;

typedef struct tensor_totals {
    channel_totals *channels;
    double element_count; /* Of one channel. */
    double pair_count;
    size_t image_count;
    value_range average;
} tensor_totals;

typedef struct gatherer {
    const statistics_request *request;
    observer watch;
    tensor_totals *totals;
    float *tables;

    /* The image at hand, as [rows][channels][run]. */
    const float *values;
    size_t rows;
    size_t channels;
    size_t run;
    size_t part_count;
} gatherer;

static inline void add_pair(float a, float b, float weight, size_t channels,
                            float *restrict column) {
    column[LOWS * channels] = MIN(MIN(a, b), column[LOWS * channels]);
    column[HIGHS * channels] = MAX(MAX(a, b), column[HIGHS * channels]);
    column[SUMS * channels] += a + b * weight;
    column[SQUARES * channels] += a * a + b * b * weight;
    column[ACTIVES * channels] += (a != 0 ? 1.0F : 0.0F) + (b != 0 ? weight : 0.0F);
    column[STEPS * channels] += (a - b) * (a - b);
}

/* An odd last element is paired with itself, and counted once. */
static void add_rows(const gatherer *job, span rows, float *table) {
    const size_t channels = job->channels;
    for (size_t row = rows.first; row < rows.end; row += 2) {
        const bool has_next = row + 1 < rows.end;
        const float *first = job->values + row * channels;
        const float *second = first + has_next * channels;
#pragma GCC ivdep
        for (size_t i = 0; i < channels; i++) {
            add_pair(first[i], second[i], has_next, channels, table + i);
        }
    }
}

static void add_runs(const gatherer *job, size_t part, float *table) {
    const span own = span_of(job->run, job->part_count, part);
    for (size_t i = 0; i < job->rows * job->channels; i++) {
        const float *run = job->values + i * job->run;
        float column[FIGURE_COUNT];
        for (size_t k = 0; k < FIGURE_COUNT; k++) {
            column[k] = table[k * job->channels + i % job->channels];
        }
        for (size_t k = own.first; k < own.end; k += 2) {
            const bool has_next = k + 1 < own.end;
            add_pair(run[k], run[k + has_next], has_next, 1, column);
        }
        for (size_t k = 0; k < FIGURE_COUNT; k++) {
            table[k * job->channels + i % job->channels] = column[k];
        }
    }
}

static void part_task(void *argument, size_t part, int worker) {
    (void)worker;
    const gatherer *job = argument;
    float *table = job->tables + part * FIGURE_COUNT * job->channels;
    memset(table, 0, FIGURE_COUNT * job->channels * sizeof *table);
    for (size_t i = 0; i < job->channels; i++) {
        table[LOWS * job->channels + i] = INFINITY;
        table[HIGHS * job->channels + i] = -INFINITY;
    }
    if (job->run == 1) {
        add_rows(job, span_of(job->rows, job->part_count, part), table);
    } else {
        add_runs(job, part, table);
    }
}

static void add_image(const gatherer *job, tensor_totals *totals) {
    const bool is_first = totals->image_count++ == 0;
    value_range whole = {INFINITY, -INFINITY};
    for (size_t i = 0; i < job->channels; i++) {
        channel_totals *channel = &totals->channels[i];
        value_range own = {INFINITY, -INFINITY};
        for (size_t part = 0; part < job->part_count; part++) {
            const float *column = job->tables + part * FIGURE_COUNT * job->channels + i;
            own = (value_range){MIN(own.low, column[LOWS * job->channels]),
                                MAX(own.high, column[HIGHS * job->channels])};
            for (size_t k = SUMS; k < FIGURE_COUNT; k++) {
                channel->figures[k] += column[k * job->channels];
            }
        }
        channel->figures[LOWS] += own.low;
        channel->figures[HIGHS] += own.high;
        channel->extremes = is_first ? own : range_union(channel->extremes, own);
        whole = range_union(whole, own);
    }
    const size_t length = job->run == 1 ? job->rows : job->run;
    for (size_t part = 0; part < job->part_count; part++) {
        const span own = span_of(length, job->part_count, part);
        const size_t pairs = (own.end - own.first) / 2;
        totals->pair_count += (double)(pairs * (job->run == 1 ? 1 : job->rows));
    }
    totals->element_count += (double)(job->rows * job->run);
    const float share = is_first ? 1 : (float)job->request->averaging;
    totals->average.low += share * (whole.low - totals->average.low);
    totals->average.high += share * (whole.high - totals->average.high);
}

static bool has_batch_axis(const observer *watch, const shape *dims) {
    return dims->rank > 1 && dims->dims[0] == watch->source->batch_shape.dims[0];
}

size_t watched_real_count(const observer *watch, const watched_tensor *made) {
    const shape *dims = &made->content.shape;
    return has_batch_axis(watch, dims)
               ? watch->batch_item_count * (size_t)shape_product(dims, 1, dims->rank)
               : (size_t)shape_count(dims);
}

static void see_tensor(void *user, const watched_tensor *made) {
    gatherer *job = user;
    const tensor_profile *record = job->request->tensors[made->index];
    const shape *dims = &made->content.shape;
    const int axis = record->axis;
    const size_t count = watched_real_count(&job->watch, made);
    const size_t images =
        axis != 0 && has_batch_axis(&job->watch, dims) ? job->watch.batch_item_count : 1;
    if (count == 0 || (axis != NO_AXIS && (size_t)dims->dims[axis] != record->channel_count)) {
        return;
    }
    job->channels = record->channel_count;
    job->run = axis == NO_AXIS ? count / images : (size_t)shape_product(dims, axis + 1, dims->rank);
    if (made->is_channels_last && axis > 0) {
        job->run = axis == 1 ? 1 : job->run * (size_t)dims->dims[1];
    }
    job->rows = count / images / job->channels / job->run;
    job->part_count = CLAMP(count / images / PART_ELEMENTS, 1, PART_LIMIT);
    for (size_t image = 0; image < images; image++) {
        job->values = (const float *)made->content.data + image * (count / images);
        parallel_for(made->pool, job->part_count, part_task, job);
        add_image(job, &job->totals[made->index]);
    }
}

static channel_statistics summarize(const tensor_totals *totals, const channel_totals *channel) {
    const double *figures = channel->figures;
    const double images = (double)totals->image_count;
    const double mean = figures[SUMS] / totals->element_count;
    const double variance = fmax(figures[SQUARES] / totals->element_count - mean * mean, 0);
    const bool has_neighbours = totals->pair_count > 0 && variance > 0;
    return (channel_statistics){
        .low = channel->extremes.low,
        .high = channel->extremes.high,
        .usual_low = (float)(figures[LOWS] / images),
        .usual_high = (float)(figures[HIGHS] / images),
        .mean = (float)mean,
        .variance = (float)variance,
        .active = (float)(figures[ACTIVES] / totals->element_count),
        .correlation = has_neighbours
                           ? (float)fmax(1 - figures[STEPS] / totals->pair_count / 2 / variance, -1)
                           : 0};
}

static void store_results(const gatherer *job, size_t index, arena *memory) {
    tensor_profile *record = job->request->tensors[index];
    const tensor_totals *totals = &job->totals[index];
    channel_statistics *channels = arena_allocate(memory, record->channel_count, sizeof *channels);
    value_range whole = {0, 0};
    record->has_range = channels != NULL && totals->image_count > 0;
    for (size_t i = 0; i < record->channel_count && record->has_range; i++) {
        channels[i] = summarize(totals, &totals->channels[i]);
        whole = range_union(whole, totals->channels[i].extremes);
        record->has_range = isfinite(totals->channels[i].figures[SQUARES]);
    }
    if (record->has_range) {
        record->channels = channels;
        record->range =
            job->request->averaging > 0 ? range_union(totals->average, (value_range){0, 0}) : whole;
    }
}

static pare_status gather(gatherer *job, const model *subject, arena *scratch, pare_error *error) {
    const statistics_request *request = job->request;
    const char **names = arena_allocate(scratch, request->tensor_count, sizeof *names);
    job->totals = arena_allocate(scratch, request->tensor_count, sizeof *job->totals);
    size_t widest = 0;
    for (size_t i = 0; i < request->tensor_count && !scratch->failed; i++) {
        const tensor_profile *record = request->tensors[i];
        names[i] = record->name;
        job->totals[i].channels =
            arena_allocate(scratch, record->channel_count, sizeof(channel_totals));
        widest = MAX(widest, record->channel_count);
    }
    job->tables = arena_allocate(scratch, widest * PART_LIMIT * FIGURE_COUNT, sizeof(float));
    if (scratch->failed) {
        return error_out_of_memory(error);
    }
    TRY(observer_init_watching(&job->watch, subject, names, request->tensor_count, request->source,
                               request->thread_count,
                               (tensor_watcher){.see = see_tensor, .user = job}, error));
    return observer_pass(&job->watch, request->label, NULL, NULL, error);
}

pare_status statistics_gather(const model *subject, const statistics_request *request,
                              arena *memory, size_t *image_count, pare_error *error) {
    arena scratch = {0};
    gatherer job = {.request = request};
    pare_status status = gather(&job, subject, &scratch, error);
    for (size_t i = 0; status == PARE_OK && i < request->tensor_count; i++) {
        store_results(&job, i, memory);
    }
    *image_count = job.watch.item_count;
    observer_release(&job.watch);
    arena_release(&scratch);
    return status == PARE_OK && memory->failed ? error_out_of_memory(error) : status;
}
