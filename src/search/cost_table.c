/* Fits each layer's cost to the times of whole networks at random widths, timed in turns. Alone, a
 * layer would find its weights in the cache; and one timing of each width would be mostly noise. */
#include "search/cost_table.h"

#include "compiler/latency.h"
#include "graph/rules.h"
#include "prune/sparsify.h"
#include "quant/quantize.h"
#include "train/trainable.h"

#include <math.h>

#define WIDTH_PROBE_COUNT 12
#define PROBE_LIMIT (WIDTH_PROBE_COUNT + SIDE_CHOICE_LIMIT + SPARSITY_LEVEL_COUNT)
#define LEAST_PROBED_SHARE 0.2
#define ROUND_COUNT 8
#define TURN_RUNS 2
#define TURN_SECONDS 0.01
#define FIT_SWEEPS 3000

const double sparsity_levels[SPARSITY_LEVEL_COUNT] = {0.7, 0.8, 0.9, 0.95};

typedef struct probe {
    pare_engine *engine;
    pare_context *context;
    double *kept; /* By group. */
    double *operation_seconds;
    double *seconds; /* By layer. */
} probe;

/* First the widths, of which the first is the whole model; then the sides; then the zeros. */
typedef struct timing_job {
    pruner *cutter;
    const cost_request *request;
    cost_table *table;
    arena *memory;
    probe probes[PROBE_LIMIT];
    size_t probe_count;
} timing_job;

void layer_features(const cost_table *table, size_t layer, const double *kept, double *out) {
    double inputs = 1;
    double filters = 1;
    for (size_t i = 0; i < table->group_count; i++) {
        inputs -= table->layers[layer].input_parts[i] * (1 - kept[i]);
        filters -= table->layers[layer].filter_parts[i] * (1 - kept[i]);
    }
    out[0] = 1;
    out[1] = inputs;
    out[2] = filters;
    out[3] = inputs * filters;
}

double layer_cost_at(const cost_table *table, size_t layer, const double *kept) {
    double features[COST_TERM_COUNT];
    layer_features(table, layer, kept, features);
    double cost = 0;
    for (size_t i = 0; i < COST_TERM_COUNT; i++) {
        cost += features[i] * table->layers[layer].terms[i];
    }
    return cost;
}

static double *parts_of(channel_map *map, const size_t *channels, size_t count) {
    double *parts = arena_allocate(&map->memory, map->group_count, sizeof *parts);
    for (size_t i = 0; i < map->group_count && parts != NULL; i++) {
        for (size_t k = 0; k < count; k++) {
            parts[i] += map->owners[channels[k]] == map->groups[i] ? 1 / (double)count : 0;
        }
    }
    return parts;
}

/* With the costs in bytes. */
static pare_status list_layers(pruner *cutter, cost_table *table, pare_error *error) {
    channel_map *map = &cutter->report->map;
    const graph *network = cutter->network;
    *table = (cost_table){arena_allocate(&map->memory, network->node_count, sizeof(layer_cost)),
                          .group_count = map->group_count};
    for (size_t i = 0; i < network->node_count && table->layers != NULL; i++) {
        const graph_node *layer = network->nodes[i];
        if (layer_weights(layer) == NULL) {
            continue;
        }
        const layer_inputs inputs = channel_map_inputs(map, layer);
        const filter_layout filters = layer_filter_layout(layer);
        layer_cost *row = &table->layers[table->layer_count++];
        *row = (layer_cost){
            .layer = layer,
            .input_parts = parts_of(map, inputs.channels, inputs.count),
            .filter_parts = parts_of(map, channel_map_filters(map, layer), (size_t)filters.count)};

        /* Each filter also has a bias, two scales and their zero points. */
        row->terms[2] = 17 * (double)filters.count;
        row->terms[layer_is_depthwise(layer) ? 2 : 3] += (double)(filters.count * filters.size);
        for (size_t level = 0; level < SPARSITY_LEVEL_COUNT; level++) {
            row->sparse_factors[level] = 1;
        }
    }
    for (size_t i = 0; i < SIDE_CHOICE_LIMIT; i++) {
        table->side_factors[i] = 1;
    }
    return map->memory.failed ? error_out_of_memory(error) : PARE_OK;
}

/* Makes the model of the next probe. */
static pare_status make_variant(timing_job *job, probe *next, model *out, pare_error *error) {
    const channel_map *map = &job->cutter->report->map;
    const size_t index = job->probe_count;
    size_t *widths = arena_allocate(job->memory, map->group_count, sizeof *widths);
    next->kept = arena_allocate(job->memory, map->group_count, sizeof(double));
    if (widths == NULL || next->kept == NULL) {
        return error_out_of_memory(error);
    }
    random_stream random = random_open(0, "widths", index, 0);
    for (size_t i = 0; i < map->group_count; i++) {
        const double share = index == 0 || index >= WIDTH_PROBE_COUNT
                                 ? 1
                                 : random_uniform(&random, LEAST_PROBED_SHARE, 1);
        widths[i] = pruner_allowed_width(job->cutter, map->groups[i],
                                         (size_t)(share * (double)map->groups[i]->width));
        next->kept[i] = (double)widths[i] / (double)map->groups[i]->width;
    }
    TRY(pruner_cut_copy(job->cutter, widths, false, out, error));
    if (index < WIDTH_PROBE_COUNT) {
        return PARE_OK;
    }
    if (index < WIDTH_PROBE_COUNT + job->request->side_count) {
        return model_make_trainable(out, job->request->sides[index - WIDTH_PROBE_COUNT], error);
    }
    const sparsify_options zeros = {
        .sparsity = sparsity_levels[index - WIDTH_PROBE_COUNT - job->request->side_count],
        .pattern = {MASK_BLOCKS, .filters = 1, .inputs = 4},
        .thread_count = 1};
    return sparsify(out, &zeros, error);
}

static pare_status compile_probe(timing_job *job, probe *next, pare_error *error) {
    model variant = {0};
    pare_status status;
    TRY_OR_DONE(make_variant(job, next, &variant, error));
    TRY_OR_DONE(quantize_for_timing(&variant, error));
    TRY_OR_DONE(
        compile_model(&variant, &(compile_options){.keeps_layers = true}, &next->engine, error));

done:
    model_release(&variant);
    return status;
}

static pare_status add_probe(timing_job *job, pare_error *error) {
    probe *next = &job->probes[job->probe_count];
    const pare_status status = compile_probe(job, next, error);
    job->probe_count++;
    TRY(status);
    const context_options options = {
        .batch_size = 1, .thread_count = job->request->thread_count, .strips = STRIPS_NEVER};
    TRY(context_create(next->engine, &options, &next->context, error));
    context_fill_inputs(next->context);
    next->operation_seconds =
        arena_allocate(job->memory, context_operation_count(next->context), sizeof(double));
    next->seconds = arena_allocate(job->memory, job->table->layer_count, sizeof(double));
    return job->memory->failed ? error_out_of_memory(error) : PARE_OK;
}

/* Least squares of the relative errors, with no term below zero, one term at a time. */
static void fit_layer(const timing_job *job, size_t layer) {
    double rows[WIDTH_PROBE_COUNT][COST_TERM_COUNT];
    double errors[WIDTH_PROBE_COUNT];
    double *terms = job->table->layers[layer].terms;
    for (size_t i = 0; i < WIDTH_PROBE_COUNT; i++) {
        layer_features(job->table, layer, job->probes[i].kept, rows[i]);
        for (size_t k = 0; k < COST_TERM_COUNT; k++) {
            rows[i][k] /= fmax(job->probes[i].seconds[layer], 1e-9);
            terms[k] = 0;
        }
        errors[i] = 1;
    }
    for (size_t turn = 0; turn < FIT_SWEEPS * COST_TERM_COUNT; turn++) {
        const size_t index = COST_TERM_COUNT - 1 - turn % COST_TERM_COUNT;
        double overlap = 0;
        double squares = 0;
        for (size_t i = 0; i < WIDTH_PROBE_COUNT; i++) {
            overlap += errors[i] * rows[i][index];
            squares += rows[i][index] * rows[i][index];
        }
        const double change = fmax(overlap / squares, -terms[index]);
        terms[index] += change;
        for (size_t i = 0; i < WIDTH_PROBE_COUNT; i++) {
            errors[i] -= change * rows[i][index];
        }
    }
}

static double total_seconds(const timing_job *job, size_t index) {
    double total = 0;
    for (size_t i = 0; i < job->table->layer_count; i++) {
        total += job->probes[index].seconds[i];
    }
    return total;
}

static pare_status time_layers(timing_job *job, pare_error *error) {
    cost_table *table = job->table;
    const size_t first_sparse = WIDTH_PROBE_COUNT + job->request->side_count;
    const size_t count = first_sparse + (job->request->times_zeros ? SPARSITY_LEVEL_COUNT : 0);
    const char **names = arena_allocate(job->memory, table->layer_count, sizeof *names);
    do {
        TRY(add_probe(job, error));
    } while (job->probe_count < count);
    for (size_t turn = 0; turn < ROUND_COUNT * count; turn++) {
        const probe *next = &job->probes[turn % count];
        TRY(latency_profile(next->context, TURN_RUNS, TURN_SECONDS, next->operation_seconds,
                            error));
    }
    for (size_t i = 0; i < table->layer_count; i++) {
        names[i] = table->layers[i].layer->name;
    }
    for (probe *next = job->probes; next < job->probes + count; next++) {
        latency_by_layer(next->context, next->operation_seconds, names, table->layer_count,
                         next->seconds);
    }
    for (size_t i = 0; i < table->layer_count; i++) {
        fit_layer(job, i);
        for (size_t k = first_sparse; k < count; k++) {
            table->layers[i].sparse_factors[k - first_sparse] =
                fmin(job->probes[k].seconds[i] / job->probes[0].seconds[i], 1);
        }
    }
    for (size_t i = 0; i < job->request->side_count; i++) {
        table->side_factors[i] = total_seconds(job, WIDTH_PROBE_COUNT + i) / total_seconds(job, 0);
    }
    return PARE_OK;
}

pare_status cost_table_make(pruner *cutter, const cost_request *request, cost_table *out,
                            pare_error *error) {
    TRY(list_layers(cutter, out, error));
    if (request->counts_bytes) {
        return PARE_OK;
    }
    timing_job job = {cutter, request, out, .memory = &cutter->report->map.memory};
    const pare_status status = time_layers(&job, error);
    for (size_t i = 0; i < job.probe_count; i++) {
        pare_context_free(job.probes[i].context);
        pare_engine_free(job.probes[i].engine);
    }
    return status;
}
