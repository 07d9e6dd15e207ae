/* The defaults of training, which depend on the model and the data. */
#include "jobs/train/job.h"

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

/* Each of these records a setting, and gives its value. */

static double number(train_job *job, const char *name, double value) {
    train_job_record(job, name, json_real(value));
    return value;
}

static double number_or(train_job *job, const char *name, optional_number given, double fallback) {
    return number(job, name, VALUE_OR(given, fallback));
}

static int64_t integer(train_job *job, const char *name, int64_t value) {
    train_job_record(job, name, json_integer(value));
    return value;
}

static int64_t choice(train_job *job, const char *name, const char *const *words, int64_t value) {
    train_job_record(job, name, json_string(words[value]));
    return value;
}

static void settle_batching(train_job *job) {
    const preprocess_spec *spec = &job->subject.preprocess;
    const training_defaults *defaults = &job->task->objective->defaults;
    const bool is_tiny =
        job->task->truth == TRUTH_LABEL && MAX(spec->width, spec->height) <= TINY_SIDE_LIMIT;
    int64_t batch_size = is_tiny && dataset_count(job->data) >= 5000 ? 128 : defaults->batch_size;
    if (job->request->batch_size.is_set) {
        batch_size = job->request->batch_size.value;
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
                                 .thread_count = job->request->model.thread_count};
    batching->seed = (uint64_t)integer(job, "seed", job->request->seed);
    batching->augment.min_crop_area = number_or(job, "min-crop", job->request->min_crop_area,
                                                is_tiny ? 0 : defaults->min_crop_area);
    batching->augment.is_for_boxes = job->task->truth == TRUTH_BOXES;
    batching->augment.shift_pixels = (int)integer(job, "shift", job->request->shift_pixels);
    batching->augment.color_jitter =
        number_or(job, "color-jitter", job->request->color_jitter, defaults->color_jitter);
    batching->augment.mixup_alpha = number(job, "mixup", job->request->mixup_alpha);
}

static pare_status settle_augmentors(train_job *job, pare_error *error) {
    const size_t count = job->request->augmentors.count;
    augmentor *all = arena_allocate(&job->memory, count + 1, sizeof *all);
    if (all == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        TRY(augmentor_parse(job->request->augmentors.items[i], &all[i], error));
    }
    job->batching.augment.augmentors = all;
    job->batching.augment.augmentor_count = count;
    return PARE_OK;
}

/* Straight-through gradients, and YOLO's sums over boxes, are far from the size that SGD's rates
 * are chosen for. */
static bool suits_sgd(const train_job *job) {
    return job->is_from_scratch && job->request->low_bit.bits == NULL &&
           job->subject.detector.anchor_count == 0;
}

/* A rate that is given alone, or in a recipe, is taken to be one for SGD, as in other tools. */
static optimizer_kind choose_optimizer(train_job *job) {
    bool is_adamw = job->request->optimizer.is_set
                        ? job->request->optimizer.value == OPTIMIZER_ADAMW
                        : !suits_sgd(job) && !job->request->peak_rate.is_set &&
                              recipe_find(&job->recipe, MODIFIER_RATE) == NULL;
    train_job_record(job, "optimizer", json_string(is_adamw ? "adamw" : "sgd"));
    return is_adamw ? OPTIMIZER_ADAMW : OPTIMIZER_SGD;
}

static void settle_step(train_job *job) {
    job->options.device = job->request->device;
    job->options.thread_count = job->request->model.thread_count;
    job->options.precision =
        (train_precision)choice(job, "precision", NAMES(PRECISION_NAMES), job->request->precision);

    train_step_options *step = &job->options.step;
    step->batch_size = (int)job->batching.batch_size / rank_count();
    step->shares_gradients = rank_count() > 1;
    step->optimizer = choose_optimizer(job);
    step->seed = job->request->seed + ((int64_t)rank_index() << 32);
    step->gradient_limit = job->request->gradient_limit;
    step->loss.balances_batches = job->request->balances_batches.value;
    step->loss.label_smoothing = number_or(job, "label-smoothing", job->request->label_smoothing,
                                           job->task->objective->defaults.label_smoothing);
    if (job->request->teacher != NULL) {
        step->loss.teacher_weight =
            number_or(job, "teacher-weight", job->request->teacher_weight,
                      job->request->is_unlabelled ? 1 : DEFAULT_TEACHER_WEIGHT);
        step->loss.temperature =
            number_or(job, "temperature", job->request->temperature, DEFAULT_TEMPERATURE);
    }
    step->freezes_statistics = job->request->freezes_statistics;
    train_job_record(job, "freeze-statistics", json_boolean(step->freezes_statistics));
    step->frozen = job->request->frozen.items;
    step->frozen_count = job->request->frozen.count;
    json_t *patterns = json_array();
    for (size_t i = 0; i < step->frozen_count; i++) {
        json_push(&patterns, json_text(step->frozen[i]));
    }
    train_job_record(job, "freeze", patterns);
}

static double default_epochs(const train_job *job) {
    const bool starts_over = job->is_from_scratch || job->request->low_bit.bits != NULL;
    const double steps =
        job->task->objective->defaults.least_steps * (starts_over         ? 4
                                                      : job->has_new_head ? 1
                                                                          : 1 / 3.0);
    const double epochs =
        ceil(steps * (double)job->batching.batch_size / (double)dataset_count(job->data));
    return CLAMP(epochs, starts_over ? 10 : 5, USUAL_EPOCH_LIMIT);
}

/* A recipe that freezes parameters by name would miss the new ones. */
static pare_status restore_batch_norms(train_job *job, pare_error *error) {
    if (!job->request->leaves_batch_norm_folded && !job->is_built_in &&
        !job->options.step.freezes_statistics &&
        recipe_find(&job->recipe, MODIFIER_TRAINABLE) == NULL) {
        TRY(model_infer(&job->subject, 2, error));
        TRY(batch_norms_restore(&job->subject, &job->options.step, &job->memory,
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
        return caution * (job->is_from_scratch || job->request->low_bit.bits != NULL
                              ? 3e-3
                              : CLAMP(fitting, 1e-4, 2e-3));
    }
    const double batches_of_128 = (double)MIN(job->batching.batch_size, 256) / 128;
    return caution * batches_of_128 * (job->is_from_scratch ? 0.2 : 0.08);
}

static pare_status settle_steps_of_schedule(train_job *job, schedule *rates, pare_error *error) {
    const size_t given_count = job->request->step_epochs.count;
    rates->step_count = given_count == 0 ? 2 : given_count;
    double *epochs = arena_allocate(&job->memory, rates->step_count, sizeof *epochs);
    if (epochs == NULL) {
        return error_out_of_memory(error);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < rates->step_count; i++) {
        epochs[i] = given_count == 0 ? rates->epochs * (i == 0 ? 0.5 : 0.75)
                                     : job->request->step_epochs.items[i];
        json_push(&list, json_real(epochs[i]));
    }
    train_job_record(job, "step-epochs", list);
    rates->step_epochs = epochs;
    rates->step_factor =
        number_or(job, "step-factor", job->request->step_factor, DEFAULT_STEP_FACTOR);
    return PARE_OK;
}

pare_status train_job_settle(train_job *job, pare_error *error) {
    settle_batching(job);
    settle_step(job);
    if (!job->task->objective->defaults.can_mix && job->batching.augment.mixup_alpha > 0) {
        return error_set(error, PARE_INVALID_ARGUMENT, "--mixup needs a classifier");
    }
    TRY(settle_augmentors(job, error));
    TRY(train_job_suit_data(job, error));
    TRY(restore_batch_norms(job, error));

    train_loop *loop = &job->loop;
    const bool is_adamw = job->options.step.optimizer == OPTIMIZER_ADAMW;
    loop->momentum = number_or(job, "momentum", job->request->momentum, DEFAULT_MOMENTUM);
    loop->weight_decay =
        number_or(job, "weight-decay", job->request->weight_decay, is_adamw ? 0.05 : 5e-4);
    loop->l1 = number(job, "l1", job->request->l1);
    loop->step_limit = job->request->step_limit;

    schedule *rates = &loop->schedule;
    rates->kind = (schedule_kind)choice(job, "schedule", NAMES(SCHEDULE_NAMES),
                                        VALUE_OR(job->request->schedule, SCHEDULE_COSINE));
    rates->epochs = number_or(job, "epochs", job->request->epochs,
                              job->recipe.epochs > 0 ? job->recipe.epochs : default_epochs(job));
    if (rates->epochs < job->recipe.epochs) {
        return error_set(error, PARE_INVALID_ARGUMENT,
                         "--epochs %g would cut the recipe's %g short; change it with "
                         "--recipe-args, or stop early with --max-steps",
                         rates->epochs, job->recipe.epochs);
    }
    rates->peak_rate = number_or(job, "lr", job->request->peak_rate, default_rate(job));
    rates->warmup_epochs =
        number_or(job, "warmup-epochs", job->request->warmup_epochs, MIN(rates->epochs / 5, 5));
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
