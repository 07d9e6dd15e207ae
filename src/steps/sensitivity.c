/* pare analyze --sensitivity: what zeros in each layer cost, and what they gain. */
#include "base/cancel.h"
#include "base/log.h"
#include "compiler/comparison.h"
#include "compiler/compile.h"
#include "compiler/latency.h"
#include "formats/text_table.h"
#include "graph/gradient_ops.h"
#include "graph/rules.h"
#include "measure/sample_input.h"
#include "ops/infer.h"
#include "passes/dense.h"
#include "passes/parameters.h"
#include "prune/sparsify.h"
#include "quant/quantize.h"
#include "steps/analysis.h"
#include "steps/description_options.h"
#include "steps/model_input.h"
#include "steps/pattern_option.h"
#include "tasks/decoders/scores.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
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
    step_call *call;
    model *subject;
    mask_pattern pattern;
    double *levels; /* The first is 0. */
    size_t level_count;
    graph_node **layers;
    size_t layer_count;
    trial *trials; /* [layer][level] */

    sample_input data;
    observer observe;
    float *answers; /* The dense model's probabilities, for each item. */
    float *row;
    size_t class_count;
    bool is_dense;
    double divergence;

    recording exact; /* In their place, for a model that is no classifier. */
} study;

static bool is_for_integers(const study *job) {
    return job->pattern.inputs > 1;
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
    TRY(masks_choose(&target, 1, job->pattern, job->levels[level], false, error));
    double sums[2] = {0, 0};
    for (int64_t i = 0; i < mask_target_size(&target); i++) {
        sums[pruned[i] != 0] += (double)target.scores[i] * target.scores[i];
    }
    job->trials[layer * job->level_count + level].norm_lost =
        sums[1] / fmax(sums[0] + sums[1], DBL_MIN);
    mask_apply(&target, weights->tensor.data);
    return PARE_OK;
}

static void compare_answers(void *argument, size_t tap, int worker) {
    (void)worker;
    study *job = argument;
    const float *logits = observer_tap(&job->observe, tap)->data;
    for (size_t item = 0; item < job->observe.batch_item_count;
         item++, logits += job->class_count) {
        float *dense = job->answers + (job->observe.item_count + item) * job->class_count;
        softmax_with_temperature(logits, (int64_t)job->class_count, 1,
                                 job->is_dense ? dense : job->row);
        for (size_t i = 0; i < job->class_count && !job->is_dense; i++) {
            job->divergence +=
                dense[i] * log((double)MAX(dense[i], FLT_MIN) / MAX(job->row[i], FLT_MIN));
        }
    }
}

static pare_status measure_loss(study *job, const model *candidate, double *loss,
                                pare_error *error) {
    if (job->exact.batch_count > 0) {
        output_difference worst;
        TRY(recording_compare(&job->exact, candidate, &worst, error));
        *loss = pow(difference_relative(&worst), 2);
        return PARE_OK;
    }
    const graph_value *logits = scores_softmax_input(job->subject->graph);
    const char *tap = (logits == NULL ? job->subject->graph->outputs[0] : logits)->name;
    job->divergence = 0;
    pare_status status = observer_init(&job->observe, candidate, &tap, 1, &job->data.source,
                                       step_threads(job->call), error);
    if (status == PARE_OK) {
        status = observer_pass(&job->observe, NULL, compare_answers, job, error);
        *loss = fmax(job->divergence, 0) / (double)job->observe.item_count;
    }
    observer_release(&job->observe);
    return status;
}

static pare_status try_layer(study *job, size_t layer, size_t level, pare_error *error) {
    model copy;
    TRY(model_clone(job->subject, CLONE_SHARE_CONSTANTS, &copy, error));
    pare_status status = prune_layer(job, &copy, layer, level, error);
    if (status == PARE_OK) {
        status =
            measure_loss(job, &copy, &job->trials[layer * job->level_count + level].loss, error);
    }
    model_release(&copy);
    return status;
}

static pare_status record_probabilities(study *job, pare_error *error) {
    arena *memory = step_memory(job->call);
    TRY(scores_count(&job->subject->graph->outputs[0]->tensor, &job->class_count, error));
    const sample_source *source = &job->data.source;
    job->answers = arena_allocate(memory, source->batch_count * (size_t)source->batch_shape.dims[0],
                                  job->class_count * sizeof(float));
    job->row = arena_allocate(memory, job->class_count, sizeof(float));
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    double none;
    job->is_dense = true;
    TRY(measure_loss(job, job->subject, &none, error));
    job->is_dense = false;
    return PARE_OK;
}

static pare_status measure_losses(study *job, progress *bar, pare_error *error) {
    const model_request request = step_model_request(job->call);
    TRY(model_describe(&request, job->subject, error));
    const sample_request samples = step_sample_request(job->call);
    TRY(sample_input_open(&job->data, &samples, job->subject, error));
    const bool shows_logits = scores_kind(job->subject->graph) == SCORES_LOGITS ||
                              scores_softmax_input(job->subject->graph) != NULL;
    TRY(model_has_task(job->subject, TASK_CLASSIFY) && shows_logits
            ? record_probabilities(job, error)
            : recording_init(&job->exact, job->subject, &job->data.source, step_threads(job->call),
                             error));
    for (size_t layer = 0; layer < job->layer_count; layer++) {
        for (size_t level = 1; level < job->level_count; level++) {
            TRY(try_layer(job, layer, level, error));
        }
        progress_update(bar, bar->done + 1, NULL);
    }
    return PARE_OK;
}

static pare_status profile(study *job, pare_context *context, size_t level, pare_error *error) {
    double *seconds =
        arena_allocate(step_memory(job->call), context_operation_count(context), sizeof *seconds);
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
static pare_status time_level(study *job, model *copy, size_t level, pare_error *error) {
    for (size_t layer = 0; layer < job->layer_count && level > 0; layer++) {
        TRY(prune_layer(job, copy, layer, level, error));
    }
    TRY(is_for_integers(job) ? quantize_for_timing(copy, error) : PARE_OK);
    const context_options options = {.batch_size = (int)MAX(graph_fixed_batch_size(copy->graph), 1),
                                     .thread_count = step_threads(job->call),
                                     .strips = STRIPS_NEVER};
    const compile_options tuned = {
        .tune = true,
        .tuning = {.batch_size = options.batch_size, .thread_count = options.thread_count}};
    pare_engine *engine;
    pare_context *context = NULL;
    TRY(compile_model(copy, &tuned, &engine, error));
    pare_status status = context_create(engine, &options, &context, error);
    if (status == PARE_OK) {
        status = profile(job, context, level, error);
    }
    pare_context_free(context);
    pare_engine_free(engine);
    return status;
}

static pare_status measure_all(study *job, progress *bar, pare_error *error) {
    for (size_t level = 0; level < job->level_count; level++) {
        model copy;
        TRY(cancel_check(error));
        TRY(model_clone(job->subject, CLONE_SHARE_CONSTANTS, &copy, error));
        pare_status status = time_level(job, &copy, level, error);
        model_release(&copy);
        TRY(status);
        progress_update(bar, (int64_t)level + 1, NULL);
    }
    return step_given(job->call, "data") ? measure_losses(job, bar, error) : PARE_OK;
}

static pare_status plan_study(study *job, pare_error *error) {
    arena *memory = step_memory(job->call);
    const char *const *items;
    const size_t given_count = step_list(job->call, "levels", &items);
    TRY(step_pattern(job->call, &job->pattern, error));
    if (job->pattern.kind != MASK_BLOCKS) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "N:M has no levels to compare; give --pattern unstructured or block4");
    }
    TRY(pass_expose_parameters(job->subject, error));
    TRY(pass_make_dense_layers_plain(job->subject, error));
    const graph *network = job->subject->graph;
    job->level_count = 1 + (given_count > 0 ? given_count : ARRAY_COUNT(usual_levels));
    job->levels = arena_allocate(memory, job->level_count, sizeof *job->levels);
    job->layers = arena_allocate(memory, network->node_count, sizeof(graph_node *));
    job->trials =
        arena_allocate(memory, network->node_count * job->level_count, sizeof *job->trials);
    if (memory->failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 1; i < job->level_count; i++) {
        job->levels[i] =
            given_count > 0 ? step_list_number(job->call, "levels", i - 1) : usual_levels[i - 1];
    }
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
                                json_finite(step_given(job->call, "data") ? trials[i].loss : NAN),
                                "norm_lost", json_finite(trials[i].norm_lost), "ms",
                                1e3 * trials[i].seconds, "saved_ms",
                                1e3 * (trials[0].seconds - trials[i].seconds)));
        }
        json_push(&layers, json_pack("{s:o, s:f, s:o}", "name", json_text(job->layers[layer]->name),
                                     "dense_ms", 1e3 * trials[0].seconds, "levels", levels));
    }
    return json_pack("{s:s, s:s, s:o}", "pattern", step_text(job->call, "pattern"), "precision",
                     is_for_integers(job) ? "int8" : "fp32", "layers", layers);
}

pare_status sensitivity_measure(step_call *call, model *subject, json_t **out, pare_error *error) {
    study job = {.call = call, .subject = subject};
    TRY(plan_study(&job, error));
    progress bar;
    progress_start(&bar, "measuring sensitivity", 0,
                   (int64_t)(job.level_count + (step_given(call, "data") ? job.layer_count : 0)));
    pare_status status = measure_all(&job, &bar, error);
    progress_finish(&bar);
    arena_release(&job.exact.memory);
    sample_input_release(&job.data);
    *out = status == PARE_OK ? describe_study(&job) : NULL;
    return status;
}

void sensitivity_render(const json_t *sensitivity, FILE *out) {
    const json_t *layers = json_at(sensitivity, "layers");
    const json_t *first_levels = json_at(layers, "0.levels");
    const bool has_loss = json_is_number(json_at(first_levels, "0.loss"));
    fprintf(out, "\nWith %s zeros in one layer: %s, and the ms saved in %s\n",
            json_text_at(sensitivity, "pattern"),
            has_loss ? "the loss" : "the share of its squared weights lost (--data gives the loss)",
            json_text_at(sensitivity, "precision"));
    text_table table = {0};
    text_table_columns(&table, NAMES("<layer", ">dense ms"));
    for (size_t i = 0; i < json_array_size(first_levels); i++) {
        char heading[48];
        snprintf(heading, sizeof heading, ">at %g%%",
                 100 * json_number_at(json_array_get(first_levels, i), "sparsity"));
        text_table_columns(&table, NAMES(heading, ">saved"));
    }
    for (size_t layer = 0; layer < json_array_size(layers); layer++) {
        const json_t *item = json_array_get(layers, layer);
        text_table_cell(&table, "%s", json_text_at(item, "name"));
        text_table_cell(&table, "%.3f", json_number_at(item, "dense_ms"));
        for (size_t i = 0; i < json_array_size(first_levels); i++) {
            const json_t *level = json_array_get(json_at(item, "levels"), i);
            text_table_cell(&table, "%.4f", json_number_at(level, has_loss ? "loss" : "norm_lost"));
            text_table_cell(&table, "%.3f", json_number_at(level, "saved_ms"));
        }
    }
    text_table_finish(&table, out);
}
