/* The defaults of `pare train`, which depend on the model and the data. */
#include "steps/train_job.h"

#include "base/log.h"
#include "data/augmentors.h"
#include "graph/rules.h"
#include "ranks/ranks.h"
#include "train/batch_norms.h"

#include <math.h>

/* Images up to this size are shifted about at most; larger ones are photos, and are cropped. */
#define TINY_SIDE_LIMIT 64

#define USUAL_EPOCH_LIMIT 100

void train_job_record(train_job *job, const char *name, json_t *value) {
    job->lacks_memory |= json_object_set_new(job->settings, name, value) != 0;
}

static double number_or(train_job *job, const char *name, double fallback) {
    double value = step_given(job->call, name) ? step_number(job->call, name) : fallback;
    train_job_record(job, name, json_real(value));
    return value;
}

static double number(train_job *job, const char *name) {
    return number_or(job, name, step_number(job->call, name));
}

static int64_t integer(train_job *job, const char *name) {
    train_job_record(job, name, json_integer(step_integer(job->call, name)));
    return step_integer(job->call, name);
}

static bool flag(train_job *job, const char *name) {
    train_job_record(job, name, json_boolean(step_flag(job->call, name)));
    return step_flag(job->call, name);
}

static int choice(train_job *job, const char *name) {
    train_job_record(job, name, json_text(step_text(job->call, name)));
    return step_choice(job->call, name);
}

static void settle_batching(train_job *job) {
    const preprocess_spec *spec = &job->subject.preprocess;
    const task_defaults *defaults = &job->task->defaults;
    const bool is_tiny =
        job->task->truth == TRUTH_LABEL && MAX(spec->width, spec->height) <= TINY_SIDE_LIMIT;
    int64_t batch_size = is_tiny && dataset_count(job->data) >= 5000 ? 128 : defaults->batch_size;
    if (step_given(job->call, "batch-size")) {
        batch_size = step_integer(job->call, "batch-size");
    }
    batch_size = MIN(batch_size, (int64_t)dataset_count(job->data));
    if (batch_size % rank_count() != 0) {
        batch_size = round_up(batch_size, rank_count());
        log_note("the batch grows to %lld, for %d ranks to share evenly", (long long)batch_size,
                 rank_count());
    }
    train_job_record(job, "batch-size", json_integer(batch_size));
    train_job_record(job, "size", json_sprintf("%dx%d", spec->width, spec->height));

    loader_options *batching = &job->batching;
    *batching = (loader_options){.preprocess = *spec,
                                 .batch_size = (size_t)batch_size,
                                 .shuffle = true,
                                 .fill_batches = true,
                                 .shard_count = rank_count(),
                                 .shard_index = rank_index(),
                                 .thread_count = step_threads(job->call)};
    batching->seed = (uint64_t)integer(job, "seed");
    batching->augment.min_crop_area =
        number_or(job, "min-crop", is_tiny ? 0 : defaults->min_crop_area);
    batching->augment.is_for_boxes = job->task->truth == TRUTH_BOXES;
    batching->augment.shift_pixels = (int)integer(job, "shift");
    batching->augment.color_jitter = number_or(job, "color-jitter", defaults->color_jitter);
    batching->augment.mixup_alpha = number(job, "mixup");
}

static pare_status settle_augmentors(train_job *job, pare_error *error) {
    const char *const *texts;
    const size_t count = step_list(job->call, "augment", &texts);
    augmentor *all = arena_allocate(step_memory(job->call), count + 1, sizeof *all);
    if (all == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(augmentor_parse(texts[i], &all[i], error));
    }
    job->batching.augment.augmentors = all;
    job->batching.augment.augmentor_count = count;
    return PARE_OK;
}

/* Straight-through gradients, and YOLO's sums over boxes, are far from the size that SGD's rates
 * are chosen for. */
static bool suits_sgd(const train_job *job) {
    return job->is_from_scratch && !step_given(job->call, "bits") &&
           job->subject.detector.anchor_count == 0;
}

/* A rate that is given alone, or in a recipe, is taken to be one for SGD, as in other tools. */
static optimizer_kind choose_optimizer(train_job *job) {
    bool is_adamw = step_given(job->call, "optimizer")
                        ? step_choice(job->call, "optimizer") == OPTIMIZER_ADAMW
                        : !suits_sgd(job) && !step_given(job->call, "lr") &&
                              recipe_find(&job->plan, MODIFIER_RATE) == NULL;
    train_job_record(job, "optimizer", json_string(is_adamw ? "adamw" : "sgd"));
    return is_adamw ? OPTIMIZER_ADAMW : OPTIMIZER_SGD;
}

static void settle_step(train_job *job) {
    job->options.device = step_text(job->call, "device");
    job->options.thread_count = step_threads(job->call);
    job->options.precision = (train_precision)choice(job, "precision");

    train_step_options *step = &job->options.step;
    step->batch_size = (int)job->batching.batch_size / rank_count();
    step->shares_gradients = rank_count() > 1;
    step->optimizer = choose_optimizer(job);
    step->seed = step_integer(job->call, "seed") + ((int64_t)rank_index() << 32);
    step->gradient_limit = step_number(job->call, "clip-gradients");
    step->loss.balances_batches = step_flag(job->call, "balance-batches");
    step->loss.label_smoothing =
        number_or(job, "label-smoothing", job->task->defaults.label_smoothing);
    if (step_given(job->call, "teacher")) {
        step->loss.teacher_weight = number_or(
            job, "teacher-weight",
            step_flag(job->call, "unlabelled") ? 1 : step_number(job->call, "teacher-weight"));
        step->loss.temperature = number(job, "temperature");
    }
    step->freezes_statistics = flag(job, "freeze-statistics");
    step->frozen_count = step_list(job->call, "freeze", &step->frozen);
    json_t *patterns = json_array();
    for (size_t i = 0; i < step->frozen_count; i++) {
        json_push(&patterns, json_text(step->frozen[i]));
    }
    train_job_record(job, "freeze", patterns);
}

static double default_epochs(const train_job *job) {
    const bool starts_over = job->is_from_scratch || step_given(job->call, "bits");
    const double steps = job->task->defaults.least_steps * (starts_over         ? 4
                                                            : job->has_new_head ? 1
                                                                                : 1 / 3.0);
    const double epochs =
        ceil(steps * (double)job->batching.batch_size / (double)dataset_count(job->data));
    return CLAMP(epochs, starts_over ? 10 : 5, USUAL_EPOCH_LIMIT);
}

/* A recipe that freezes parameters by name would miss the new ones. */
static pare_status restore_batch_norms(train_job *job, pare_error *error) {
    if (step_flag(job->call, "restore-batch-norm") && !job->is_built_in &&
        !job->options.step.freezes_statistics &&
        recipe_find(&job->plan, MODIFIER_TRAINABLE) == NULL) {
        TRY(model_infer(&job->subject, 2, error));
        TRY(batch_norms_restore(&job->subject, &job->options.step, step_memory(job->call),
                                &job->restored_norm_count, error));
    }
    train_job_record(job, "restore-batch-norm",
                     job->restored_norm_count > 0 ? json_true() : json_null());
    if (job->restored_norm_count > 0) {
        log_note("the model has no batch norm, so %zu convolutions get one; export folds them away "
                 "again",
                 job->restored_norm_count);
    }
    return PARE_OK;
}

static bool normalizes_batches(const train_job *job) {
    bool found = false;
    for (size_t i = 0; i < job->subject.graph->node_count; i++) {
        found |= job->subject.graph->nodes[i]->op == &op_batch_normalization;
    }
    return found && !job->options.step.freezes_statistics;
}

/* The geometric mean, over the layers, of their weights' root mean square. */
static double typical_weight(const graph *network) {
    double logarithms = 0;
    size_t count = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_value *weights = layer_weights(network->nodes[i]);
        int64_t size = weights == NULL ? 0 : shape_count(&weights->tensor.shape);
        double squares = 0;
        for (int64_t k = 0; k < size; k++) {
            squares += pow(tensor_get(&weights->tensor, k), 2);
        }
        if (squares > 0) {
            logarithms += log(squares / (double)size) / 2;
            count++;
        }
    }
    return exp(logarithms / (double)MAX(count, 1));
}

static double default_rate(const train_job *job) {
    /* Without batch norm to rescale each layer, the usual rates diverge. */
    const double caution = normalizes_batches(job) ? 1 : 0.1;
    if (job->options.step.optimizer == OPTIMIZER_ADAMW) {
        /* AdamW's steps are as long as its rate, whatever the size of the weights. */
        const double fitting = typical_weight(job->subject.graph) / 150;
        return caution * (job->is_from_scratch || step_given(job->call, "bits")
                              ? 3e-3
                              : CLAMP(fitting, 1e-4, 2e-3));
    }
    const double batches_of_128 = (double)MIN(job->batching.batch_size, 256) / 128;
    return caution * batches_of_128 * (job->is_from_scratch ? 0.2 : 0.08);
}

static pare_status settle_steps_of_schedule(train_job *job, schedule *rates, pare_error *error) {
    const char *const *items;
    const size_t given_count = step_list(job->call, "step-epochs", &items);
    rates->step_count = given_count == 0 ? 2 : given_count;
    double *epochs = arena_allocate(step_memory(job->call), rates->step_count, sizeof *epochs);
    if (epochs == NULL) {
        return error_out_of_memory(error);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < rates->step_count; i++) {
        epochs[i] = given_count == 0 ? rates->epochs * (i == 0 ? 0.5 : 0.75)
                                     : step_list_number(job->call, "step-epochs", i);
        json_push(&list, json_real(epochs[i]));
    }
    train_job_record(job, "step-epochs", list);
    rates->step_epochs = epochs;
    rates->step_factor = number(job, "step-factor");
    return PARE_OK;
}

pare_status train_job_settle(train_job *job, pare_error *error) {
    settle_batching(job);
    settle_step(job);
    if (!job->task->defaults.can_mix && job->batching.augment.mixup_alpha > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--mixup needs a classifier");
    }
    TRY(settle_augmentors(job, error));
    TRY(train_job_suit_data(job, error));
    TRY(restore_batch_norms(job, error));

    train_loop *loop = &job->loop;
    const bool is_adamw = job->options.step.optimizer == OPTIMIZER_ADAMW;
    loop->momentum = number(job, "momentum");
    loop->weight_decay = number_or(job, "weight-decay", is_adamw ? 0.05 : 5e-4);
    loop->l1 = number(job, "l1");
    loop->step_limit = step_integer(job->call, "max-steps");

    schedule *rates = &loop->schedule;
    rates->kind = (schedule_kind)choice(job, "schedule");
    rates->epochs =
        number_or(job, "epochs", job->plan.epochs > 0 ? job->plan.epochs : default_epochs(job));
    if (rates->epochs < job->plan.epochs) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--epochs %g would cut the recipe's %g short; change it with "
                         "--recipe-args, or stop early with --max-steps",
                         rates->epochs, job->plan.epochs);
    }
    rates->peak_rate = number_or(job, "lr", default_rate(job));
    rates->warmup_epochs = number_or(job, "warmup-epochs", MIN(rates->epochs / 5, 5));
    if (rates->warmup_epochs > rates->epochs) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--warmup-epochs %g is more than the %g epochs of training",
                         rates->warmup_epochs, rates->epochs);
    }
    if (rates->kind == SCHEDULE_STEP) {
        TRY(settle_steps_of_schedule(job, rates, error));
    }
    return augment_check(&job->batching.augment, error);
}
