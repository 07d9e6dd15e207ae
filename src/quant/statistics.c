/* Gathers each channel's statistics. Each image's tensor is cut into parts by its size alone, so
 * the sums do not depend on the number of threads. */
#include "quant/statistics.h"

#include "base/span.h"
#include "device/device_name.h"
#include "graph/gradient_ops.h"
#include "quant/device_observer.h"

#include <stdlib.h>
#include <string.h>

#define PART_LIMIT 8
#define PART_ELEMENTS 65536

typedef struct channel_totals {
    double figures[STATISTIC_COUNT]; /* The extremes are summed over the images. */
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
    observer observe;
    tensor_totals *totals;
    float *tables;

    /* The image at hand, as [rows][channels][run]. */
    const float *values;
    size_t rows;
    size_t channels;
    size_t run;
    size_t part_count;
} gatherer;

/* A channel's adjacent elements, as those of an input image are. */
static void add_run(const float *run, span own, size_t channels, float *column) {
    float low = column[STATISTIC_LOWS * channels];
    float high = column[STATISTIC_HIGHS * channels];
    float sum = 0;
    float squares = 0;
    float steps = 0;
    size_t active_count = 0;
    for (size_t i = own.first; i < own.end; i++) {
        low = MIN(run[i], low);
        high = MAX(run[i], high);
        sum += run[i];
        squares += run[i] * run[i];
        active_count += run[i] != 0;
    }
    for (size_t i = own.first; i + 1 < own.end; i += 2) {
        steps += (run[i] - run[i + 1]) * (run[i] - run[i + 1]);
    }
    column[STATISTIC_LOWS * channels] = low;
    column[STATISTIC_HIGHS * channels] = high;
    column[STATISTIC_SUMS * channels] += sum;
    column[STATISTIC_SQUARES * channels] += squares;
    column[STATISTIC_ACTIVES * channels] += (float)active_count;
    column[STATISTIC_STEPS * channels] += steps;
}

/* The kernel reads past a table's end, where another thread must not be writing. */
static size_t table_size(size_t channels) {
    return STATISTIC_COUNT * channels + KERNEL_SLACK_BYTES / sizeof(float);
}

static void part_task(void *argument, size_t part, int worker) {
    (void)worker;
    const gatherer *job = argument;
    float *table = job->tables + part * table_size(job->channels);
    memset(table, 0, STATISTIC_COUNT * job->channels * sizeof *table);
    for (size_t i = 0; i < job->channels; i++) {
        table[STATISTIC_LOWS * job->channels + i] = INFINITY;
        table[STATISTIC_HIGHS * job->channels + i] = -INFINITY;
    }
    if (job->run == 1) {
        const span own = span_of(job->rows, job->part_count, part);
        const block_size size = {own.end - own.first, job->channels, job->channels};
        context_kernels(job->observe.context)
            ->statistics(job->values + own.first * job->channels, size, table);
        return;
    }
    for (size_t i = 0; i < job->rows * job->channels; i++) {
        add_run(job->values + i * job->run, span_of(job->run, job->part_count, part), job->channels,
                table + i % job->channels);
    }
}

static void add_image(const gatherer *job, tensor_totals *totals) {
    const bool is_first = totals->image_count++ == 0;
    value_range whole = {INFINITY, -INFINITY};
    for (size_t i = 0; i < job->channels; i++) {
        channel_totals *channel = &totals->channels[i];
        value_range own = {INFINITY, -INFINITY};
        for (size_t part = 0; part < job->part_count; part++) {
            const float *column = job->tables + part * table_size(job->channels) + i;
            own = (value_range){MIN(own.low, column[STATISTIC_LOWS * job->channels]),
                                MAX(own.high, column[STATISTIC_HIGHS * job->channels])};
            for (size_t k = STATISTIC_SUMS; k < STATISTIC_COUNT; k++) {
                channel->figures[k] += column[k * job->channels];
            }
        }
        channel->figures[STATISTIC_LOWS] += own.low;
        channel->figures[STATISTIC_HIGHS] += own.high;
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

static bool has_batch_axis(const observer *observe, const shape *dims) {
    return dims->rank > 1 && dims->dims[0] == observe->source->batch_shape.dims[0];
}

size_t observed_real_count(const observer *observe, const observed_tensor *made) {
    const shape *dims = &made->content.shape;
    return has_batch_axis(observe, dims)
               ? observe->batch_item_count * (size_t)shape_product(dims, 1, dims->rank)
               : (size_t)shape_count(dims);
}

static void see_tensor(void *user, const observed_tensor *made) {
    gatherer *job = user;
    const tensor_profile *record = job->request->tensors[made->index];
    const shape *dims = &made->content.shape;
    const int axis = record->axis;
    const size_t count = observed_real_count(&job->observe, made);
    const size_t images =
        axis != 0 && has_batch_axis(&job->observe, dims) ? job->observe.batch_item_count : 1;
    if (count == 0 || (axis != NO_AXIS && (size_t)dims->dims[axis] != record->channel_count)) {
        return;
    }
    job->channels = record->channel_count;
    job->run = axis == NO_AXIS ? count / images : (size_t)shape_product(dims, axis + 1, dims->rank);
    if (made->is_channels_last && axis > 0) {
        job->run = axis == 1 ? 1 : job->run * (size_t)dims->dims[1];
    }
    job->rows = count / images / job->channels / job->run;
    job->part_count = 1;
    while (job->part_count < PART_LIMIT && count / images / job->part_count >= PART_ELEMENTS) {
        job->part_count *= 2;
    }
    for (size_t image = 0; image < images; image++) {
        job->values = (const float *)made->content.data + image * (count / images);
        parallel_for(made->pool, job->part_count, part_task, job);
        add_image(job, &job->totals[made->index]);
    }
}

static graph_value *append_statistics(void *user, size_t index, graph *network, graph_value *tap) {
    const tensor_profile *record = ((gatherer *)user)->request->tensors[index];
    if (record->axis != NO_AXIS &&
        (size_t)tap->tensor.shape.dims[record->axis] != record->channel_count) {
        return NULL;
    }
    graph_value *table = graph_apply(network, &op_statistics, "statistics", INPUTS(tap));
    node_set_int(network, value_producer(table), "axis",
                 record->axis == NO_AXIS ? -1 : record->axis);
    return table;
}

static void see_statistics(void *user, size_t index, const float *table, size_t element_count) {
    gatherer *job = user;
    job->channels = job->request->tensors[index]->channel_count;
    job->rows = element_count / job->channels;
    job->run = job->part_count = 1;
    memcpy(job->tables, table, STATISTIC_COUNT * job->channels * sizeof *table);
    add_image(job, &job->totals[index]);
}

static channel_statistics summarize(const tensor_totals *totals, const channel_totals *channel) {
    const double *figures = channel->figures;
    const double images = (double)totals->image_count;
    const double mean = figures[STATISTIC_SUMS] / totals->element_count;
    const double variance =
        fmax(figures[STATISTIC_SQUARES] / totals->element_count - mean * mean, 0);
    const bool has_neighbours = totals->pair_count > 0 && variance > 0;
    return (channel_statistics){
        .low = channel->extremes.low,
        .high = channel->extremes.high,
        .usual_low = (float)(figures[STATISTIC_LOWS] / images),
        .usual_high = (float)(figures[STATISTIC_HIGHS] / images),
        .mean = (float)mean,
        .variance = (float)variance,
        .active = (float)(figures[STATISTIC_ACTIVES] / totals->element_count),
        .correlation =
            has_neighbours
                ? (float)fmax(1 - figures[STATISTIC_STEPS] / totals->pair_count / 2 / variance, -1)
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
        record->has_range = isfinite(totals->channels[i].figures[STATISTIC_SQUARES]);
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
    job->tables = arena_allocate(scratch, PART_LIMIT * table_size(widest), sizeof(float));
    if (scratch->failed) {
        return error_out_of_memory(error);
    }
    if (!device_is_cpu(request->device)) {
        const device_observer on_device = {
            request->device,   request->source, request->label, names, request->tensor_count, job,
            append_statistics, see_statistics};
        return device_observer_run(subject, &on_device, &job->observe.item_count, error);
    }
    const observation how = {{.allows_bfloat16 = request->allows_bfloat16,
                              .taps = names,
                              .tap_count = request->tensor_count},
                             {.see = see_tensor, .user = job},
                             request->source,
                             request->thread_count};
    TRY(observer_init_as(&job->observe, subject, &how, error));
    return observer_pass(&job->observe, request->label, NULL, NULL, error);
}

pare_status statistics_gather(const model *subject, const statistics_request *request,
                              arena *memory, size_t *image_count, pare_error *error) {
    arena scratch = {0};
    gatherer job = {.request = request};
    pare_status status = gather(&job, subject, &scratch, error);
    for (size_t i = 0; status == PARE_OK && i < request->tensor_count; i++) {
        store_results(&job, i, memory);
    }
    *image_count = job.observe.item_count;
    observer_release(&job.observe);
    arena_release(&scratch);
    return status == PARE_OK && memory->failed ? error_out_of_memory(error) : status;
}
