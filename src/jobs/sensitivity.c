/* Prunes one layer at a time to each level for its loss, and all layers at once for their times. */
#include "jobs/analyze.h"

#include "base/cancel.h"
#include "base/log.h"
#include "compiler/latency.h"
#include "measure/paired_comparison.h"
#include "ops/infer.h"
#include "passes/dense.h"
#include "passes/parameters.h"
#include "prune/sparsify.h"
#include "quant/quantize.h"

#include <float.h>
#include <math.h>
#include <string.h>

#define PROFILE_RUNS 10
#define PROFILE_SECONDS 0.3

static const double usual_levels[] = {0.5, 0.7, 0.8, 0.9, 0.95};

typedef struct trial {
    double norm_lost; /* The share of the squared weights. */
    double loss;
    double seconds;
} trial;

typedef struct study {
    const sensitivity_request *request;
    model *subject;
    arena memory;
    double *levels; /* The first is 0. */
    size_t level_count;
    graph_node **layers;
    size_t layer_count;
    trial *trials; /* [layer][level] */

    sample_input data;
    paired_comparison dense;
} study;

static bool has_data(const study *job) {
    return job->request->samples.path != NULL;
}

static bool is_for_integers(const study *job) {
    return job->request->pattern.inputs > 1;
}

/* Gives the layer weights of its own. */
static pare_status prune_layer(const study *job, model *copy, size_t layer, size_t level,
                               pare_error *error) {
    graph_link(copy->graph);
    graph_value *weights = copy->graph->nodes[job->layers[layer]->index]->inputs[1];
    graph_set_constant(copy->graph, weights, PARE_FLOAT32, weights->tensor.shape,
                       weights->tensor.data);
    float *pruned = arena_allocate(&copy->graph->memory, tensor_bytes(&weights->tensor), 1);
    TRY(graph_check(copy->graph, error));
    const mask_target target = mask_target_of(weights, pruned);
    TRY(masks_choose(&target, 1, job->request->pattern, job->levels[level], false, error));
    double sums[2] = {0, 0};
    for (int64_t i = 0; i < mask_target_size(&target); i++) {
        sums[pruned[i] != 0] += (double)target.scores[i] * target.scores[i];
    }
    job->trials[layer * job->level_count + level].norm_lost =
        sums[1] / fmax(sums[0] + sums[1], DBL_MIN);
    mask_apply(&target, weights->tensor.data);
    return PARE_OK;
}

static pare_status measure_loss(study *job, size_t layer, size_t level, pare_error *error) {
    model copy;
    pare_status status;
    TRY(model_clone(job->subject, CLONE_SHARE_CONSTANTS, &copy, error));
    TRY_OR_DONE(prune_layer(job, &copy, layer, level, error));
    TRY_OR_DONE(comparison_score(&job->dense, &copy,
                                 &job->trials[layer * job->level_count + level].loss, error));

done:
    model_release(&copy);
    return status;
}

static pare_status measure_losses(study *job, progress *bar, pare_error *error) {
    const sensitivity_request *request = job->request;
    TRY(model_describe(&request->model, job->subject, error));
    TRY(sample_input_open(&job->data, &request->samples, job->subject, error));
    TRY(comparison_init_loss(&job->dense, job->subject, &job->data.source,
                             request->model.thread_count, error));
    for (size_t layer = 0; layer < job->layer_count; layer++) {
        for (size_t level = 1; level < job->level_count; level++) {
            TRY(measure_loss(job, layer, level, error));
        }
        progress_update(bar, bar->done + 1, NULL);
    }
    return PARE_OK;
}

static pare_status profile(study *job, pare_context *context, size_t level, pare_error *error) {
    double *seconds =
        arena_allocate(&job->memory, context_operation_count(context), sizeof *seconds);
    if (seconds == NULL) {
        return error_out_of_memory(error);
    }
    context_fill_inputs(context);
    TRY(latency_profile(context, PROFILE_RUNS, PROFILE_SECONDS, seconds, error));
    for (size_t i = 0; i < context_operation_count(context); i++) {
        for (size_t layer = 0; layer < job->layer_count; layer++) {
            if (strcmp(context_operation(context, i)->name, job->layers[layer]->name) == 0) {
                job->trials[layer * job->level_count + level].seconds += seconds[i];
            }
        }
    }
    return PARE_OK;
}

/* All layers are pruned at once, so each is timed among neighbours with the same layout. */
static pare_status time_level(study *job, size_t level, pare_error *error) {
    model copy;
    pare_engine *engine = NULL;
    pare_context *context = NULL;
    pare_status status;
    TRY(model_clone(job->subject, CLONE_SHARE_CONSTANTS, &copy, error));
    for (size_t layer = 0; layer < job->layer_count && level > 0; layer++) {
        TRY_OR_DONE(prune_layer(job, &copy, layer, level, error));
    }
    TRY_OR_DONE(is_for_integers(job) ? quantize_for_timing(&copy, error) : PARE_OK);
    const context_options options = {.batch_size = (int)MAX(graph_fixed_batch_size(copy.graph), 1),
                                     .thread_count = job->request->model.thread_count,
                                     .strips = STRIPS_NEVER};
    const compile_options tuned = {
        .tune = true,
        .keeps_layers = true,
        .tuning = {.batch_size = options.batch_size, .thread_count = options.thread_count}};
    TRY_OR_DONE(compile_model(&copy, &tuned, &engine, error));
    TRY_OR_DONE(context_create(engine, &options, &context, error));
    TRY_OR_DONE(profile(job, context, level, error));

done:
    pare_context_free(context);
    pare_engine_free(engine);
    model_release(&copy);
    return status;
}

static pare_status measure_all(study *job, progress *bar, pare_error *error) {
    for (size_t level = 0; level < job->level_count; level++) {
        TRY(cancel_check(error));
        TRY(time_level(job, level, error));
        progress_update(bar, (int64_t)level + 1, NULL);
    }
    return has_data(job) ? measure_losses(job, bar, error) : PARE_OK;
}

static pare_status list_trials(study *job, pare_error *error) {
    arena *memory = &job->memory;
    const number_span given = job->request->levels;
    const number_span levels =
        given.count > 0 ? given : (number_span){usual_levels, ARRAY_COUNT(usual_levels)};
    if (job->request->pattern.kind != MASK_BLOCKS) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "N:M has no levels to compare; give --pattern unstructured, block4 or block4x4");
    }
    TRY(pass_expose_parameters(job->subject, error));
    TRY(pass_make_dense_layers_plain(job->subject, error));
    const graph *network = job->subject->graph;
    job->level_count = 1 + levels.count;
    job->levels = arena_allocate(memory, job->level_count, sizeof *job->levels);
    job->layers = arena_allocate(memory, network->node_count, sizeof(graph_node *));
    job->trials =
        arena_allocate(memory, network->node_count * job->level_count, sizeof *job->trials);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    memcpy(job->levels + 1, levels.items, levels.count * sizeof *levels.items);
    for (size_t i = 0; i < network->node_count; i++) {
        if (layer_takes_zeros(network->nodes[i])) {
            job->layers[job->layer_count++] = network->nodes[i];
        }
    }
    return job->layer_count > 0
               ? PARE_OK
               : error_set(error, PARE_UNSUPPORTED, "it has no layer with float weights to prune");
}

static json_t *describe_study(const study *job) {
    json_t *layers = json_array();
    for (size_t layer = 0; layer < job->layer_count; layer++) {
        const trial *trials = &job->trials[layer * job->level_count];
        json_t *levels = json_array();
        for (size_t i = 1; i < job->level_count; i++) {
            json_push(&levels,
                      json_pack("{s:f, s:o, s:o, s:f, s:f}", "sparsity", job->levels[i], "loss",
                                json_finite(has_data(job) ? trials[i].loss : NAN), "norm_lost",
                                json_finite(trials[i].norm_lost), "ms", 1e3 * trials[i].seconds,
                                "saved_ms", 1e3 * (trials[0].seconds - trials[i].seconds)));
        }
        json_push(&layers, json_pack("{s:o, s:f, s:o}", "name", json_text(job->layers[layer]->name),
                                     "dense_ms", 1e3 * trials[0].seconds, "levels", levels));
    }
    return json_pack("{s:s, s:s, s:o}", "pattern", job->request->pattern_name, "precision",
                     is_for_integers(job) ? "int8" : "fp32", "layers", layers);
}

pare_status job_sensitivity(const sensitivity_request *request, model *subject, json_t **result,
                            pare_error *error) {
    study job = {request, .subject = subject};
    pare_status status;
    TRY_OR_DONE(list_trials(&job, error));
    progress bar;
    progress_start(&bar, "measuring sensitivity", 0,
                   (int64_t)(job.level_count + (has_data(&job) ? job.layer_count : 0)));
    status = measure_all(&job, &bar, error);
    progress_finish(&bar);

done:
    *result = status == PARE_OK ? describe_study(&job) : NULL;
    comparison_release(&job.dense);
    sample_input_release(&job.data);
    arena_release(&job.memory);
    return status;
}
