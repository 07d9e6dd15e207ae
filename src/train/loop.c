/* The training loop. All that it needs to go on exactly is in a checkpoint's state: batches and
 * rates follow from the step's number. */
#include "train/loop.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/log.h"
#include "train/checkpoint.h"

#include <inttypes.h>

/* The first steps also fault in the workspace's pages. */
#define WARM_UP_STEPS 2

/* A loss starts far below this, even with a new head. */
#define DIVERGED_LOSS 1e6F

typedef struct loop_state {
    const train_loop *loop;
    int64_t epoch_steps;
    int64_t total_steps;
    train_event event;

    /* In the checkpoint. */
    int64_t step;
    int64_t closed_step; /* At which the last epoch was validated and logged. */
    float mean_loss;     /* Since then; or, until the next step, of that epoch. */
    float learning_rate;
    json_t *validation;

    json_t *figures;    /* All of that validation. */
    int64_t saved_step; /* 0 while there is no checkpoint. */
    int64_t first_step;
    int64_t timed_steps;
    double timed_seconds;
    progress bar;
} loop_state;

int64_t train_loop_step_count(const train_loop *loop) {
    return MAX(llround(loop->schedule.epochs * (double)loader_batch_count(loop->batches)), 1);
}

static pare_status call_hooks(loop_state *state, hook_moment moment, pare_error *error) {
    const train_step_options *options = &state->loop->trainer->options.step;
    state->event.step = state->step;
    state->event.epoch = (double)state->step / (double)state->epoch_steps;
    for (size_t i = 0; i < options->hook_count; i++) {
        const train_hooks *hooks = &options->hooks[i];
        if (hooks->at[moment] != NULL) {
            TRY(hooks->at[moment](hooks->user, &state->event, error));
        }
    }
    return PARE_OK;
}

static pare_status save(loop_state *state, pare_error *error) {
    const train_loop *loop = state->loop;
    TRY(trainer_download(loop->trainer, error));
    TRY(call_hooks(state, HOOK_SAVE, error));
    if (loop->checkpoint_folder == NULL || !rank_is_lead()) {
        return PARE_OK;
    }
    json_t *stored = json_pack(
        "{s:I, s:I, s:I, s:o, s:o, s:O?, s:O, s:O}", "step", (json_int_t)state->step, "total_steps",
        (json_int_t)state->total_steps, "closed_step", (json_int_t)state->closed_step, "mean_loss",
        json_finite(state->mean_loss), "lr", json_finite(state->learning_rate), "validation",
        state->validation, "hooks", state->event.state, "settings", loop->settings);
    pare_status status = checkpoint_save(loop->checkpoint_folder, loop->trainer, stored,
                                         loop->encrypts_checkpoint, error);
    json_decref(stored);
    state->saved_step = status == PARE_OK ? state->step : state->saved_step;
    return status;
}

static pare_status load(loop_state *state, pare_error *error) {
    const json_t *stored = state->loop->resumed;
    state->step = state->saved_step = state->first_step = json_integer_at(stored, "step");
    state->closed_step = json_integer_at(stored, "closed_step");
    state->mean_loss = (float)json_number_at(stored, "mean_loss");
    state->learning_rate = (float)json_number_at(stored, "lr");
    json_t *validation = json_object_get(stored, "validation");
    state->validation = json_is_object(validation) ? json_incref(validation) : NULL;
    if (state->closed_step < 0 || state->closed_step > state->step ||
        state->step > state->total_steps) {
        return error_set(error, PARE_BAD_FILE, "the checkpoint '%s' is damaged: it is at no step",
                         state->loop->checkpoint_folder);
    }
    const json_t *hooks = json_object_get(stored, "hooks");
    state->event.state = json_is_object(hooks) ? json_deep_copy(hooks) : json_object();
    return state->event.state == NULL ? error_out_of_memory(error)
                                      : call_hooks(state, HOOK_LOAD, error);
}

/* A step takes the rate of its middle, so neither the first nor the last has a rate of zero. */
static update_rates rates_of_next_step(const loop_state *state) {
    const train_loop *loop = state->loop;
    const double epoch = ((double)state->step + 0.5) / (double)state->epoch_steps;
    const double number = (double)state->step + 1;
    return (update_rates){
        .learning_rate = (float)schedule_rate(&loop->schedule, epoch),
        .weight_decay = (float)loop->weight_decay,
        .l1 = (float)loop->l1,
        .momentum = (float)loop->momentum,
        .momentum_correction = (float)(1 / (1 - pow(loop->momentum, number))),
        .squares_correction = (float)(1 / sqrt(1 - pow(ADAM_BETA2, number))),
        .step = (float)(state->step % STEP_CYCLE),
        .squares_share = (float)(1 - ADAM_BETA2),
        .epsilon = ADAM_EPSILON,
    };
}

static pare_status learn_from(loop_state *state, const batch *images, float *loss,
                              pare_error *error) {
    trainer *student = state->loop->trainer;
    const teacher *guide =
        student->options.step.loss.teacher_weight > 0 ? state->loop->teacher : NULL;
    const double start = clock_seconds();
    if (guide != NULL) {
        TRY(teacher_run(guide, images->images, error));
    }
    const target_sources sources = {&student->options.step.loss,
                                    student->subject,
                                    images,
                                    guide == NULL ? NULL : guide->model,
                                    guide == NULL ? NULL : &guide->outputs,
                                    state->step};
    TRY(student->task->objective->fill_targets(&sources, student->targets, error));
    TRY(trainer_step(student, images->images, loader_peek(state->loop->batches),
                     &state->event.rates, loss, error));

    /* Until the warm-up is over, the latest step alone stands for the speed. */
    if (state->step - state->first_step <= WARM_UP_STEPS) {
        state->timed_steps = 0;
        state->timed_seconds = 0;
    }
    state->timed_steps++;
    state->timed_seconds += clock_seconds() - start;
    return PARE_OK;
}

static pare_status take_step(loop_state *state, pare_error *error) {
    const int64_t epoch = state->step / state->epoch_steps;
    const batch *images;
    float loss;
    state->event.rates = rates_of_next_step(state);
    TRY(call_hooks(state, HOOK_BEFORE_STEP, error));
    TRY(loader_get(state->loop->batches, (uint64_t)epoch,
                   (size_t)(state->step % state->epoch_steps), &images, error));
    TRY(learn_from(state, images, &loss, error));

    state->step++;
    state->learning_rate = state->event.rates.learning_rate;
    state->mean_loss += (loss - state->mean_loss) / (float)(state->step - state->closed_step);
    state->event.loss = loss;
    char detail[64];
    snprintf(detail, sizeof detail, "epoch %" PRId64 "/%g, loss %.4g", epoch + 1,
             state->loop->schedule.epochs, state->mean_loss);
    progress_update(&state->bar, state->step, detail);
    return call_hooks(state, HOOK_AFTER_STEP, error);
}

static pare_status measure(const train_loop *loop, const teacher *engine, task_metrics *metrics,
                           pare_error *error) {
    for (size_t i = 0; i < loader_batch_count(loop->validation_batches); i++) {
        const batch *images;
        const task_outputs *outputs = engine == NULL ? NULL : &engine->outputs;
        TRY(cancel_check(error));
        TRY(loader_get(loop->validation_batches, 0, i, &images, error));
        TRY(engine == NULL ? trainer_predict(loop->trainer, images->images, &outputs, error)
                           : teacher_run(engine, images->images, error));
        TRY(task_metrics_add(metrics, outputs, images, error));
    }
    TRY(dataset_share_broken(loop->validation_data, error));
    return task_metrics_share(metrics, error);
}

/* A new object with the task's summary keys; they are null where `figures` lacks them. */
static json_t *summary_of(const task_def *task, const json_t *figures) {
    json_t *summary = json_object();
    for (const char *const *key = task->metric->summary_keys; *key != NULL; key++) {
        json_t *figure = json_object_get(figures, *key);
        if (json_object_set(summary, *key, figure == NULL ? json_null() : figure) != 0) {
            json_decref(summary);
            return NULL;
        }
    }
    return summary;
}

static pare_status validate(const train_loop *loop, const teacher *engine, json_t **figures,
                            json_t **summary, pare_error *error) {
    const task_def *task = loop->trainer->task;
    task_metrics *metrics;
    pare_status status;
    TRY_OR_DONE(task_metrics_create(task->metric, task->decoder, loop->trainer->subject,
                                    loop->validation_data, &(metrics_options){0}, &metrics, error));
    TRY_OR_DONE(measure(loop, engine, metrics, error));
    *figures = task_metrics_result(metrics);
    *summary = *figures == NULL ? NULL : summary_of(task, *figures);
    status = *summary == NULL ? error_out_of_memory(error) : PARE_OK;

done:
    task_metrics_free(metrics);
    return status;
}

pare_status train_loop_validate(const train_loop *loop, const teacher *engine, json_t **summary,
                                pare_error *error) {
    json_t *figures = NULL;
    const pare_status status = validate(loop, engine, &figures, summary, error);
    json_decref(figures);
    return status;
}

static pare_status close_epoch(loop_state *state, pare_error *error) {
    json_decref(state->validation);
    json_decref(state->figures);
    state->validation = state->figures = NULL;
    char figure[64] = "";
    if (state->loop->validation_data != NULL) {
        TRY(validate(state->loop, NULL, &state->figures, &state->validation, error));
        const char *key = state->loop->trainer->task->metric->figure.key;
        snprintf(figure, sizeof figure, ", %s %.2f%%", key,
                 100 * json_number_at(state->validation, key));
    }
    state->closed_step = state->step;
    state->event.loss = state->mean_loss;
    state->event.rates.learning_rate = state->learning_rate;
    state->event.validation = state->figures;
    TRY(call_hooks(state, HOOK_AFTER_EPOCH, error));
    state->event.validation = NULL;
    log_note("epoch %.6g/%g: loss %.4g%s", MIN(state->event.epoch, state->loop->schedule.epochs),
             state->loop->schedule.epochs, state->mean_loss, figure);
    return save(state, error);
}

static pare_status advance(loop_state *state, int64_t last_step, pare_error *error) {
    for (;;) {
        bool is_at_end = state->step % state->epoch_steps == 0 || state->step == state->total_steps;
        if (is_at_end && state->step > state->closed_step) {
            TRY(close_epoch(state, error));
        }
        if (state->step >= last_step) {
            return PARE_OK;
        }
        TRY(ranks_agree(cancel_check(error), error));
        TRY(take_step(state, error));
    }
}

/* Ends the message of a failure with what is left of the run. */
static pare_status point_to_checkpoint(const loop_state *state, pare_status status,
                                       pare_error *error) {
    if (state->saved_step == 0 || state->loop->checkpoint_folder == NULL || error == NULL) {
        return status;
    }
    const pare_error cause = *error;
    return error_set(error, status, "%s; the checkpoint of step %" PRId64 " is kept in '%s'%s",
                     cause.message, state->saved_step, state->loop->checkpoint_folder,
                     status == PARE_CANCELLED
                         ? ", and the same command goes on from it, unless it has --recreate"
                         : "");
}

static json_t *report(const loop_state *state, double seconds) {
    const double batch_size = (double)state->loop->trainer->options.step.batch_size * rank_count();
    const double images = batch_size * (double)(state->step - state->first_step);
    json_t *result = json_pack(
        "{s:I, s:f, s:b, s:o, s:f, s:o, s:o}", "steps", (json_int_t)state->step, "epochs",
        (double)state->step / (double)state->epoch_steps, "finished",
        state->step == state->total_steps, "loss", json_finite(state->mean_loss), "seconds",
        seconds, "images_per_second", json_finite(images / seconds), "step_images_per_second",
        json_finite(batch_size * (double)state->timed_steps / state->timed_seconds));

    /* Figures from before the latest steps are not the saved model's. */
    const json_t *figures = state->closed_step == state->step ? state->validation : NULL;
    if (json_object_update_new(result, summary_of(state->loop->trainer->task, figures)) != 0) {
        json_decref(result);
        return NULL;
    }
    return result;
}

static pare_status train(loop_state *state, json_t **result, pare_error *error) {
    const int64_t limit = state->loop->step_limit;
    const int64_t last_step = limit > 0 ? MIN(limit, state->total_steps) : state->total_steps;
    TRY(load(state, error));

    /* With no step left to take, the stored figures would be reported, and the validation data may
     * have changed since. */
    if (state->step >= last_step && state->closed_step == state->step) {
        json_decref(state->validation);
        state->validation = NULL;
        if (state->loop->validation_data != NULL) {
            TRY(train_loop_validate(state->loop, NULL, &state->validation, error));
        }
    }
    const double start = clock_seconds();
    progress_start(&state->bar, "training", state->step, MAX(last_step, state->step));
    pare_status status = advance(state, last_step, error);
    progress_finish(&state->bar);
    const double seconds = clock_seconds() - start;
    if ((status == PARE_OK || status == PARE_CANCELLED) && state->step > state->saved_step) {
        pare_status saving = save(state, error);
        status = saving == PARE_OK ? status : saving;
    }
    if (status != PARE_OK) {
        return point_to_checkpoint(state, status, error);
    }

    /* A short run can diverge and still end before its numbers overflow to NaN. */
    if (state->mean_loss > DIVERGED_LOSS) {
        return error_set(error, PARE_FAILED, "the loss has grown to %.3g; lower --lr",
                         state->mean_loss);
    }
    *result = report(state, seconds);
    return *result == NULL ? error_out_of_memory(error) : PARE_OK;
}

pare_status train_loop_run(const train_loop *loop, json_t **result, pare_error *error) {
    *result = NULL;
    loop_state state = {.loop = loop,
                        .epoch_steps = (int64_t)loader_batch_count(loop->batches),
                        .total_steps = train_loop_step_count(loop),
                        .event.trainer = loop->trainer};
    pare_status status = train(&state, result, error);
    json_decref(state.validation);
    json_decref(state.figures);
    json_decref(state.event.state);
    return status;
}
