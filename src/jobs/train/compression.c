/* What a job does beyond plain training: recipes, quantization and gradual pruning. */
#include "base/log.h"
#include "compiler/compile.h"
#include "graph/binarize.h"
#include "jobs/train/job.h"
#include "models/fingerprint.h"
#include "models/model_file.h"
#include "ranks/ranks.h"
#include "recipe/timeline.h"

/* For --qat, as shares of the epochs. */
#define SCRATCH_FLOAT_SHARE 0.7
#define QAT_FROZEN_SHARE 0.2

#define TAYLOR_IMAGE_COUNT 512

/* A rate or a decay holds until the recipe's first modifier of it, so only one from the start
 * overrules. */
static pare_status refuse_overruled(const train_job *job, pare_error *error) {
    const train_request *request = job->request;
    const struct {
        const char *option;
        modifier_kind kind;
        bool is_set;
    } members[] = {
        {"lr", MODIFIER_RATE, request->peak_rate.is_set},
        {"schedule", MODIFIER_RATE, request->schedule.is_set},
        {"warmup-epochs", MODIFIER_RATE, request->warmup_epochs.is_set},
        {"weight-decay", MODIFIER_DECAY, request->weight_decay.is_set},
        {"teacher-weight", MODIFIER_DISTILLATION, request->teacher_weight.is_set},
        {"temperature", MODIFIER_DISTILLATION, request->temperature.is_set},
    };
    for (size_t i = 0; i < ARRAY_COUNT(members); i++) {
        const modifier *first = recipe_find(&job->recipe, members[i].kind);
        if (members[i].is_set && first != NULL &&
            (first->start == 0 || first->kind == MODIFIER_DISTILLATION)) {
            return error_set(error, PARE_INVALID_ARGUMENT,
                             "--%s would have no effect, as the %s at %s:%d sets that; leave it "
                             "out, and change the recipe or its --recipe-args",
                             members[i].option, first->type, job->recipe.path, first->line);
        }
    }
    return PARE_OK;
}

static pare_status check_against_recipe(const train_job *job, pare_error *error) {
    TRY(refuse_overruled(job, error));
    const recipe *parsed = &job->recipe;
    for (size_t i = 0; i < parsed->count && !parsed->has_teacher; i++) {
        const modifier *item = &parsed->modifiers[i];
        if (item->kind == MODIFIER_DISTILLATION && item->first > 0) {
            return error_set(error, PARE_FAILED,
                             "%s:%d: the recipe distils, but there is no teacher; give --teacher "
                             "MODEL or --teacher self, or set its hardness to 0",
                             parsed->path, item->line);
        }
    }
    return PARE_OK;
}

/* Comments and layout may change between a run and its resumption. */
static json_t *recipe_fingerprint(const recipe *parsed) {
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(parsed->document); i++) {
        const json_t *item = json_array_get(parsed->document, i);
        json_push(&parts, json_pack("[O, O]", json_at(item, "type"), json_at(item, "fields")));
    }
    json_t *text =
        parsed->document == NULL ? json_null() : json_string(json_fingerprint(parts).text);
    json_decref(parts);
    return text;
}

static pare_status plan_quantization(train_job *job, pare_error *error) {
    recipe *parsed = &job->recipe;
    const double epochs = job->loop.schedule.epochs;
    const bool is_added =
        job->request->is_quantization_aware && recipe_find(parsed, MODIFIER_QUANTIZATION) == NULL;
    train_job_record(job, "qat", is_added ? json_true() : json_null());
    if (is_added) {
        const double last_epoch = (double)(parsed->total_steps - 1) / (double)parsed->epoch_steps;
        const double start =
            job->is_from_scratch ? MIN(SCRATCH_FLOAT_SHARE * epochs, last_epoch) : 0;
        TRY(recipe_add_quantization(parsed, start, epochs - QAT_FROZEN_SHARE * (epochs - start),
                                    error));
    }
    const modifier *first = recipe_find(parsed, MODIFIER_QUANTIZATION);
    if (first != NULL && timeline_step(parsed, first->start) >= parsed->total_steps) {
        return error_set(
            error, PARE_FAILED,
            "%s:%d: quantization starts at epoch %g, when training is over; add epochs",
            parsed->path, first->line, first->start);
    }
    return PARE_OK;
}

static pare_status plan_gradual_pruning(train_job *job, pare_error *error) {
    const train_request *request = job->request;
    const double all_epochs = job->loop.schedule.epochs;
    const double epochs = VALUE_OR(request->prune_epochs, all_epochs / 2);
    if (epochs > all_epochs) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--prune-epochs %g is more than the %g epochs of training", epochs,
                         all_epochs);
    }
    if (recipe_has_masks(&job->recipe)) {
        return error_set(
            error, PARE_INVALID_ARGUMENT,
            "--keep-macs cannot go with masks; remove channels first and make weights zero "
            "afterwards, or give --no-keep-zeros for a model that is sparse already");
    }
    const importance_kind kind = (importance_kind)VALUE_OR(request->importance, IMPORTANCE_EFFECT);
    const int batch_size = job->options.step.batch_size;
    job->pruning = (gradual_pruning){
        .options = {.keep_macs = request->keep_macs.value,
                    .importance = {.kind = kind, .is_global = kind >= IMPORTANCE_SCALE},
                    .min_filters = 8,
                    .thread_count = request->model.thread_count},
        .batches = {.source = job->loop.batches,
                    .count = (size_t)MIN(
                        job->recipe.epoch_steps,
                        divide_up(TAYLOR_IMAGE_COUNT, (int64_t)job->batching.batch_size)),
                    .batch_size = batch_size,
                    .preprocess = job->subject.preprocess},
        .step_count = MIN(timeline_step(&job->recipe, epochs), job->recipe.total_steps)};
    train_job_record(job, "prune-epochs", json_real(epochs));
    train_job_record(job, "importance", json_string(NAMES(TRAIN_IMPORTANCE_NAMES)[kind]));
    job->hooks[job->options.step.hook_count++] = gradual_pruning_hooks(&job->pruning);
    return gradual_pruning_start(&job->pruning, &job->subject, error);
}

pare_status train_job_add_compression(train_job *job, pare_error *error) {
    recipe *parsed = &job->recipe;
    parsed->epoch_steps = (int64_t)loader_batch_count(job->loop.batches);
    parsed->total_steps = train_loop_step_count(&job->loop);
    parsed->has_teacher = job->loop.teacher != NULL;
    parsed->freezes_statistics = job->options.step.freezes_statistics;
    train_job_record(job, "recipe", recipe_fingerprint(parsed));
    TRY(check_against_recipe(job, error));

    TRY(model_infer(&job->subject, 2, error));
    TRY(recipe_select(parsed, job->subject.graph, error));
    TRY(plan_quantization(job, error));
    if (graph_is_low_bit(job->subject.graph) &&
        (recipe_find(parsed, MODIFIER_QUANTIZATION) != NULL || recipe_has_masks(parsed) ||
         job->request->keep_macs.is_set)) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "a low-bit model is neither pruned nor quantized again; prune the float "
                         "model, and then train it with --bits");
    }
    if (job->request->low_bit.bits != NULL && level_easing_helps(job->subject.graph)) {
        job->easing.step_count = parsed->total_steps;
        job->hooks[job->options.step.hook_count++] = level_easing_hooks(&job->easing);
    }
    size_t sparse_count = 0;
    if (!job->request->frees_zeros) {
        TRY(recipe_keep_zeros(parsed, job->subject.graph, &sparse_count, error));
    }
    train_job_record(job, "keep-zeros", sparse_count > 0 ? json_true() : json_null());
    if (sparse_count > 0) {
        log_note("%zu sparse layers keep their zeros; --no-keep-zeros frees them", sparse_count);
    }
    const bool is_gradual = job->request->keep_macs.is_set;
    train_job_record(job, "keep-macs",
                     is_gradual ? json_real(job->request->keep_macs.value) : json_null());
    if (is_gradual) {
        TRY(plan_gradual_pruning(job, error));
    }
    if (parsed->count > 0) {
        job->hooks[job->options.step.hook_count++] = recipe_hooks(parsed);
        job->hooks[job->options.step.hook_count++] = aware_training_hooks(&parsed->aware);
    }
    return PARE_OK;
}

/* An engine runs on the loop's batches just as a teacher does. */
static pare_status measure_engine(train_job *job, const model *quantized, json_t **figures,
                                  pare_error *error) {
    const preprocess_spec *spec = &job->subject.preprocess;
    pare_engine *engine;
    teacher runner = {0};
    TRY(compile_model(quantized, &(compile_options){0}, &engine, error));
    pare_status status = teacher_init(&runner, engine, spec, spec,
                                      (placement){.batch_size = job->options.step.batch_size,
                                                  .thread_count = job->options.thread_count},
                                      error);
    if (status == PARE_OK) {
        status = train_loop_validate(&job->loop, &runner, figures, error);
    }
    teacher_release(&runner);
    pare_engine_free(engine);
    return status;
}

static pare_status save_output(const train_job *job, const model *trained, pare_error *error) {
    return rank_is_lead() ? model_save(trained, job->request->output_path, error) : PARE_OK;
}

static pare_status save_quantized(train_job *job, model *quantized, json_t *result,
                                  pare_error *error) {
    TRY(aware_training_export(&job->recipe.aware, &job->trainer, quantized, error));
    TRY(save_output(job, quantized, error));
    const char *key = job->task->metric->figure.key;
    if (!json_is_number(json_object_get(result, key))) {
        return PARE_OK;
    }
    json_t *figures;
    TRY(measure_engine(job, quantized, &figures, error));
    json_merge(&figures, json_pack("{s:{s:O}}", "simulated", key, json_object_get(result, key)));
    return json_object_update_new(result, figures) == 0 ? PARE_OK : error_out_of_memory(error);
}

pare_status train_job_save(train_job *job, json_t *result, pare_error *error) {
    TRY(model_infer(&job->subject, 1, error));
    const graph_size size = graph_measure(job->subject.graph);
    json_int_t binary_count = 0;
    for (size_t i = 0; i < job->subject.graph->node_count; i++) {
        binary_count += job->subject.graph->nodes[i]->op == &op_binarize;
    }
    json_t *figures =
        json_pack("{s:I, s:I, s:I, s:f, s:b}", "binary_layers", binary_count, "params",
                  (json_int_t)size.parameters, "macs", (json_int_t)size.macs, "sparsity",
                  graph_size_sparsity(size), "quantized", job->recipe.aware.is_on);
    if (json_object_update_new(result, figures) != 0) {
        return error_out_of_memory(error);
    }
    if (!job->recipe.aware.is_on) {
        return save_output(job, &job->subject, error);
    }
    model quantized = {0};
    pare_status status = save_quantized(job, &quantized, result, error);
    model_release(&quantized);
    return status;
}
