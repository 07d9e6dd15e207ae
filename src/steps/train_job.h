/* Turns the options of `pare train` into a model, data and a loop that are ready to run. */
#ifndef PARE_STEPS_TRAIN_JOB_H
#define PARE_STEPS_TRAIN_JOB_H

#include "train/loop.h"
#include "train/run_log.h"
#include "workflow/step.h"

/* Starts as {.call = call}. */
typedef struct train_job {
    step_call *call;

    /* Every option that shapes the result, with the defaults worked out. */
    json_t *settings;
    bool lacks_memory;

    model subject;
    const task_def *task;
    bool is_from_scratch;
    bool has_new_head;

    dataset *data;
    dataset *validation_data;
    loader_options batching;
    pare_engine *teacher_engine;
    teacher teacher;

    run_log log;
    train_hooks hooks[2];
    trainer_options options;
    trainer trainer;
    json_t *resumed;
    train_loop loop;
} train_job;

/* Changes nothing on disk. Release the job whether or not this succeeds. */
pare_status train_job_open(train_job *job, pare_error *error);
void train_job_release(train_job *job);

/* Fills in the batching, the trainer's options, the loop's numbers and the settings, for a job
 * whose model and data are open. */
pare_status train_job_settle(train_job *job, pare_error *error);

/* Adds a setting, whose value it takes over. */
void train_job_record(train_job *job, const char *name, json_t *value);

#endif
