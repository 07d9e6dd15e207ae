/* Turns a request to train into a model, data and a loop that are ready to run. */
#ifndef PARE_JOBS_TRAIN_JOB_H
#define PARE_JOBS_TRAIN_JOB_H

#include "base/bytes.h"
#include "prune/gradual.h"
#include "quant/easing.h"
#include "recipe/recipe.h"

#include "jobs/train/request.h"
#include "train/loop.h"
#include "train/run_log.h"
#include "train/snapshots.h"

/* Starts as {.request = request}. A front end may also give it the subject, in place of that model,
 * and a function that changes the settled job, before its loaders and its trainer are made. */
typedef struct train_job {
    const train_request *request;
    pare_status (*adjust)(void *user, struct train_job *job, pare_error *error);
    void *user;

    arena memory;

    /* Every option that shapes the result, with the defaults worked out. */
    json_t *settings;
    bool lacks_memory;

    model subject;
    const task_def *task;
    bool is_built_in;
    bool is_from_scratch;
    bool is_whole; /* Built from scratch for this task, at its size. */
    bool has_new_head;
    bool has_new_task; /* A classifier became the backbone. */

    /* It goes on from a checkpoint of version 1, whose run flipped images and left classes
     * unbalanced whatever the data, unless its options said otherwise. */
    bool has_fixed_defaults;

    size_t restored_norm_count;
    name_map guessed_norms; /* Other batch norms whose statistics are still to be measured. */

    dataset *data;
    dataset *validation_data;
    loader_options batching;
    pare_engine *teacher_engine;
    teacher teacher;

    recipe recipe;
    gradual_pruning pruning;
    level_easing easing;

    run_log log;
    snapshots snapshots;
    train_hooks hooks[8];
    trainer_options options;
    trainer trainer;
    json_t *resumed;
    byte_writer resumed_attachment;
    train_loop loop;
} train_job;

/* Changes nothing on disk. Release the job whether or not this succeeds. */
pare_status train_job_open(train_job *job, pare_error *error);
void train_job_release(train_job *job);

/* Before the first step of a run that does not resume: fits what is new in the model to the data.
 */
pare_status train_job_warm_up(train_job *job, pare_error *error);

/* Reads the state of the checkpoint beside the output, if there is one, into job->resumed. */
pare_status train_job_find_checkpoint(train_job *job, pare_error *error);

/* Fills in the batching, the trainer's options, the loop's numbers and the settings, for a job
 * whose model and data are open. */
pare_status train_job_settle(train_job *job, pare_error *error);

/* The part of that which looks at the data: whether to flip images, and to balance classes. */
pare_status train_job_suit_data(train_job *job, pare_error *error);

/* Sets up the recipe, quantization and gradual pruning, for a settled job whose loaders are open.
 */
pare_status train_job_add_compression(train_job *job, pare_error *error);

/* Takes the checkpoint's state and model, if the job is to go on from one. Fails rather than let
 * the job replace another run's unfinished checkpoint. */
pare_status train_job_resume(train_job *job, pare_error *error);

/* Fails unless this rank has the job of rank 0. */
pare_status train_job_check_ranks(const train_job *job, pare_error *error);

/* Saves the trained model; if it was quantized, as QDQ, with the engine's figures in `result`. */
pare_status train_job_save(train_job *job, json_t *result, pare_error *error);

/* For --dry-run. */
json_t *train_job_describe(train_job *job);

static inline const char *train_job_precision(const train_job *job) {
    return job->trainer.store.activation_type == PARE_BFLOAT16 ? "bf16" : "fp32";
}

/* Adds a setting, whose value it takes over. */
void train_job_record(train_job *job, const char *name, json_t *value);

#endif
