/* Times the methods that could compute each layer, and records the fastest.
 *
 * Layers are timed inside whole runs, not by themselves: alone, a layer would find its weights in
 * the cache, and the methods with the largest weights would look better than they are. */
#include "compiler/tuning.h"

#include "base/clock.h"
#include "compiler/latency.h"
#include "ops/infer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The plans take turns, so that a slow spell of the machine falls on all of them. */
#define ROUND_COUNT 12
#define TURN_SECONDS 0.012
#define TURN_LEAST_RUNS 2

/* Once this much time is spent, the rounds end early. */
#define PATIENCE_SECONDS 4
#define LEAST_ROUND_COUNT 3

/* In the first plan, each layer has the method with the least estimate; in the second, the next;
 * and so on. Each plan holds all the weights. */
#define PLAN_LIMIT 5

typedef struct trial {
    pare_context *context;
    double *least_seconds; /* For each operation. */
} trial;

const layer_timing *timing_cache_find(const timing_cache *cache, const char *shape_key) {
    return name_map_get(&cache->layers, shape_key);
}

static pare_status trial_start(trial *candidate, const pare_engine *engine,
                               const context_options *options, pare_error *error) {
    TRY(context_create(engine, options, &candidate->context, error));
    context_fill_inputs(candidate->context);
    candidate->least_seconds =
        calloc(context_operation_count(candidate->context) + 1, sizeof(double));
    return candidate->least_seconds == NULL ? error_out_of_memory(error) : PARE_OK;
}

/* The mean over the layers of one shape. They are found by their key, as trials whose methods have
 * other layouts also have other reorders between them. */
static layer_timing timing_of_shape(const trial *candidate, const char *key) {
    layer_timing timing = {0};
    size_t count = 0;
    for (size_t i = 0; i < context_operation_count(candidate->context); i++) {
        const operation_info *info = context_operation(candidate->context, i);
        if (info->shape_key != NULL && strcmp(key, info->shape_key) == 0) {
            timing.method = count++ == 0 ? info->method : timing.method;
            timing.seconds += candidate->least_seconds[i];
        }
    }
    timing.seconds /= (double)count;
    return timing;
}

static void record_fastest(timing_cache *cache, const trial *trials, size_t trial_count) {
    for (size_t i = 0; i < context_operation_count(trials[0].context); i++) {
        const char *key = context_operation(trials[0].context, i)->shape_key;
        if (key == NULL || timing_cache_find(cache, key) != NULL) {
            continue;
        }
        layer_timing best = {.seconds = INFINITY};
        for (size_t k = 0; k < trial_count; k++) {
            const layer_timing timing = timing_of_shape(&trials[k], key);
            best = timing.seconds < best.seconds ? timing : best;
        }
        const char *kept_key = arena_text(&cache->memory, key);
        layer_timing *kept = arena_copy(&cache->memory, &best, 1, sizeof best);
        if (kept_key != NULL && kept != NULL) {
            name_map_put(&cache->layers, &cache->memory, kept_key, kept);
        }
    }
}

static bool is_covered(const timing_cache *cache, const pare_context *context) {
    for (size_t i = 0; i < context_operation_count(context); i++) {
        const char *key = context_operation(context, i)->shape_key;
        if (key != NULL && timing_cache_find(cache, key) == NULL) {
            return false;
        }
    }
    return true;
}

static pare_status time_methods(const pare_engine *engine, context_options options,
                                timing_cache *cache, trial *trials, pare_error *error) {
    TRY(trial_start(&trials[0], engine, &options, error));
    if (is_covered(cache, trials[0].context)) {
        return PARE_OK;
    }
    size_t count = 1;
    for (size_t i = 0; i < context_operation_count(trials[0].context); i++) {
        count = CLAMP(context_operation(trials[0].context, i)->contender_count, count, PLAN_LIMIT);
    }
    for (options.method_rank = 1; options.method_rank < count; options.method_rank++) {
        TRY(trial_start(&trials[options.method_rank], engine, &options, error));
    }
    double end = clock_seconds() + PATIENCE_SECONDS;
    for (int round = 0;
         round < ROUND_COUNT && (round < LEAST_ROUND_COUNT || clock_seconds() <= end); round++) {
        for (size_t i = 0; i < count; i++) {
            TRY(latency_profile(trials[i].context, TURN_LEAST_RUNS, TURN_SECONDS,
                                trials[i].least_seconds, error));
        }
    }
    record_fastest(cache, trials, count);
    return cache->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

static pare_status write_hints(pare_engine *engine, const pare_context *context,
                               const timing_cache *cache, pare_error *error) {
    arena *memory = &engine->model.graph->memory;
    size_t count = context_operation_count(context);
    engine->hints = arena_allocate(memory, count, sizeof *engine->hints);
    for (size_t i = 0; engine->hints != NULL && i < count; i++) {
        const char *key = context_operation(context, i)->shape_key;
        if (key != NULL) {
            engine->hints[engine->hint_count++] =
                (tuning_hint){arena_text(memory, key), timing_cache_find(cache, key)->method};
        }
    }
    return graph_check(engine->model.graph, error);
}

pare_status engine_tune(pare_engine *engine, const tuning_options *options, pare_error *error) {
    timing_cache own_cache = {0};
    timing_cache *cache = options->cache != NULL ? options->cache : &own_cache;
    context_options settings = {.batch_size = options->batch_size,
                                .thread_count = options->thread_count,
                                .kernels = options->kernels,
                                .strips = STRIPS_NEVER};
    if (settings.batch_size == 0) {
        settings.batch_size = (int)MAX(graph_fixed_batch_size(engine->model.graph), 1);
    }
    engine->hint_count = 0;
    trial trials[PLAN_LIMIT] = {0};
    pare_status status = time_methods(engine, settings, cache, trials, error);
    if (status == PARE_OK) {
        status = write_hints(engine, trials[0].context, cache, error);
    }
    for (size_t i = 0; i < PLAN_LIMIT; i++) {
        pare_context_free(trials[i].context);
        free(trials[i].least_seconds);
    }
    arena_release(&own_cache.memory);
    return status;
}
