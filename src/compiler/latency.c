/* Timing of whole runs and of their operations. */
#include "compiler/latency.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/random.h"
#include "compiler/compile.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define AUTOMATIC_LEAST_RUNS 10
#define AUTOMATIC_RUN_LIMIT 20000

#define TURN_COUNT 20
#define GLANCE_SECONDS 0.03

#define PEAK_ROWS 24
#define PEAK_WORDS 96
#define PEAK_SECONDS 0.08

void input_fill_with_noise(const tensor *input, size_t number) {
    random_stream noise = random_open(0, "timing", number, 0);
    const bool is_float = type_is_float(input->type);
    const int64_t count = is_float || input->type == PARE_UINT8 ? shape_count(&input->shape) : 0;
    for (int64_t k = 0; k < count; k++) {
        tensor_set(input, k, random_uniform(&noise, is_float ? -1 : 0, is_float ? 1 : 256));
    }
}

void context_fill_inputs(pare_context *context) {
    for (size_t i = 0; pare_context_input(context, i) != NULL; i++) {
        const tensor content = tensor_of_public(pare_context_input(context, i));
        input_fill_with_noise(&content, i);
    }
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Interpolates between the two nearest, as NumPy does. */
static double quantile(const double *sorted, size_t count, double share) {
    double position = share * (double)(count - 1);
    size_t below = (size_t)position;
    size_t above = MIN(below + 1, count - 1);
    return sorted[below] + (sorted[above] - sorted[below]) * (position - (double)below);
}

latency latency_summarize(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_times);
    latency summary = {.run_count = count,
                       .median = quantile(times, count, 0.5),
                       .min = times[0],
                       .max = times[count - 1],
                       .p90 = quantile(times, count, 0.9),
                       .p99 = quantile(times, count, 0.99)};
    for (size_t i = 0; i < count; i++) {
        summary.mean += times[i] / (double)count;
    }
    double squares = 0;
    for (size_t i = 0; i < count; i++) {
        squares += (times[i] - summary.mean) * (times[i] - summary.mean);
    }
    summary.deviation = count > 1 ? sqrt(squares / (double)(count - 1)) : 0;
    return summary;
}

pare_status latency_measure(const timed_work *work, latency *out, pare_error *error) {
    size_t run_count = work->run_count;
    for (size_t i = 0; i < work->warmup_count; i++) {
        TRY(cancel_check(error));
        TRY(work->run(work->user, error));
    }
    size_t limit = run_count > 0 ? run_count : AUTOMATIC_RUN_LIMIT;
    size_t least = run_count > 0 ? run_count : AUTOMATIC_LEAST_RUNS;
    double *times = calloc(limit, sizeof *times);
    if (times == NULL) {
        return error_out_of_memory(error);
    }
    pare_status status;
    size_t count = 0;
    double end = clock_seconds() + work->seconds;
    do {
        double start = clock_seconds();
        status = work->run(work->user, error);
        times[count++] = clock_seconds() - start;
        if (status == PARE_OK) {
            status = cancel_check(error);
        }
    } while (status == PARE_OK && count < limit && (count < least || clock_seconds() < end));
    *out = latency_summarize(times, count);
    free(times);
    return status;
}

typedef struct time_list {
    double *times;
    size_t count;
} time_list;

/* Its first run only brings the weights back into the cache. */
static pare_status take_turn(pare_context *context, double seconds, size_t least_count,
                             size_t limit, time_list *list, pare_error *error) {
    TRY(pare_context_run(context, error));
    for (const double end = clock_seconds() + seconds;
         list->count < limit && (list->count < least_count || clock_seconds() < end);) {
        const double start = clock_seconds();
        TRY(pare_context_run(context, error));
        list->times[list->count++] = clock_seconds() - start;
    }
    return cancel_check(error);
}

pare_status latency_in_turns(pare_context *const *contexts, size_t count, double seconds,
                             size_t run_count, latency *out, pare_error *error) {
    const size_t limit = run_count > 0 ? run_count : AUTOMATIC_RUN_LIMIT;
    arena memory = {0};
    time_list *lists = arena_allocate(&memory, count, sizeof *lists);
    for (size_t i = 0; i < count && lists != NULL; i++) {
        lists[i].times = arena_allocate(&memory, limit, sizeof(double));
    }
    pare_status status = lists == NULL || memory.failed ? error_out_of_memory(error) : PARE_OK;
    for (size_t turn = 0; turn < TURN_COUNT * count && status == PARE_OK; turn++) {
        const size_t share = limit * (turn / count + 1) / TURN_COUNT;
        status =
            take_turn(contexts[turn % count], seconds / TURN_COUNT / (double)count,
                      run_count > 0 ? share : turn / count + 1, share, &lists[turn % count], error);
    }
    for (size_t i = 0; i < count && status == PARE_OK; i++) {
        out[i] = latency_summarize(lists[i].times, lists[i].count);
    }
    arena_release(&memory);
    return status;
}

typedef struct peak_trial {
    multiply_fn *multiply;
    product job;
} peak_trial;

static pare_status run_peak_trial(void *user, pare_error *error) {
    (void)error;
    const peak_trial *trial = user;
    for (int repeat = 0; repeat < 16; repeat++) {
        trial->multiply(&trial->job);
    }
    return PARE_OK;
}

pare_status latency_measure_peak(const kernel_set *kernels, product_kind kind, double *out,
                                 pare_error *error) {
    static const size_t offsets[PEAK_ROWS] = {0};
    const tile_shape *tile = &kernels->products[kind].tile;
    size_t columns = (size_t)tile->lanes * tile->panel_vectors;
    char *memory = memory_allocate_aligned((PEAK_WORDS + PEAK_ROWS) * columns, WORD_BYTES);
    if (memory == NULL) {
        return error_out_of_memory(error);
    }
    peak_trial trial = {kernels->products[kind].multiply,
                        {.input = memory,
                         .row_offsets = offsets,
                         .row_count = PEAK_ROWS,
                         .segment_offsets = offsets,
                         .segment_count = 1,
                         .word_count = PEAK_WORDS,
                         .weights = memory,
                         .vector_count = tile->panel_vectors,
                         .sums = memory + PEAK_WORDS * columns * WORD_BYTES,
                         .upcoming = memory}};
    latency times = {0};
    pare_status status = latency_measure(
        &(timed_work){run_peak_trial, &trial, .seconds = PEAK_SECONDS}, &times, error);
    *out = 16.0 * PEAK_ROWS * PEAK_WORDS * (double)columns * product_depth(kind) / times.min;
    free(memory);
    return status;
}

pare_status latency_profile(pare_context *context, size_t run_count, double seconds,
                            double *least_seconds, pare_error *error) {
    size_t count = context_operation_count(context);
    double *latest = calloc(count + 1, sizeof *latest);
    pare_status status = latest == NULL ? error_out_of_memory(error) : PARE_OK;
    double end = clock_seconds() + seconds;
    for (size_t run = 0; status == PARE_OK && (run < run_count || clock_seconds() < end); run++) {
        status = context_run_timed(context, latest, error);
        for (size_t i = 0; i < count; i++) {
            least_seconds[i] = least_seconds[i] > 0 ? MIN(least_seconds[i], latest[i]) : latest[i];
        }
        if (status == PARE_OK) {
            status = cancel_check(error);
        }
    }
    free(latest);
    return status;
}

void latency_by_layer(const pare_context *context, const double *operation_seconds,
                      const char *const *names, size_t count, double *out) {
    memset(out, 0, count * sizeof *out);
    size_t layer = 0;
    for (size_t i = 0; i < context_operation_count(context) && count > 0; i++) {
        const operation_info *info = context_operation(context, i);
        for (size_t k = 0; k < count && info->macs > 0; k++) {
            if (strcmp(names[(layer + k) % count], info->name) == 0) {
                layer = (layer + k) % count;
                break;
            }
        }
        out[layer] += operation_seconds[i];
    }
}

static pare_status run_context(void *context, pare_error *error) {
    return pare_context_run(context, error);
}

pare_status latency_glance(const model *subject, int thread_count, double *seconds,
                           pare_error *error) {
    const graph *network = subject->graph;
    shape *shapes = calloc(network->input_count, sizeof *shapes);
    if (shapes == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->input_count; i++) {
        shapes[i] = network->inputs[i]->tensor.shape;
    }
    pare_engine *engine;
    pare_context *context = NULL;
    latency times = {0};
    const context_options options = {.thread_count = thread_count, .input_shapes = shapes};
    pare_status status = PARE_OK;
    TRY_OR_DONE(compile_model(subject, &(compile_options){0}, &engine, error));
    TRY_OR_DONE(context_create(engine, &options, &context, error));
    context_fill_inputs(context);
    const timed_work work = {run_context, context, .warmup_count = 1, .seconds = GLANCE_SECONDS};
    status = latency_measure(&work, &times, error);
done:
    *seconds = times.min;
    pare_context_free(context);
    pare_engine_free(engine);
    free(shapes);
    return status;
}
