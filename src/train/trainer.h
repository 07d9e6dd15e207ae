/* A model on a training back end: takes steps, and runs forward for validation. */
#ifndef PARE_TRAIN_TRAINER_H
#define PARE_TRAIN_TRAINER_H

#include "device/program.h"
#include "train/step_graph.h"

typedef struct trainer_options {
    const char *device;
    int thread_count;
    train_precision precision;
    train_step_options step;
} trainer_options;

/* The model up to some outputs. Starts as {0}. */
typedef struct forward_pass {
    model clone;
    program *program;
    task_outputs outputs;
} forward_pass;

struct trainer {
    model *subject; /* Its weights are stale until trainer_download. */
    const task_def *task;
    trainer_options options;
    device_store store;

    step_graph step;
    program *step_program;
    tensor *targets;     /* For the task to fill before each step. */
    const void **inputs; /* Of the step's graph. */
    float *statistics;   /* Room for those that the ranks exchange. */

    forward_pass validation; /* Made at its first use. */
};

/* Borrows the model, whose first axis is dynamic, and what the options point to. Release the
 * trainer whether or not this succeeds. */
pare_status trainer_init(trainer *self, model *subject, const task_def *task,
                         const trainer_options *options, pare_error *error);
void trainer_release(trainer *self);

/* One update from a batch of images and the targets. `next_images`, unless they are NULL, are
 * those of the next call; a GPU takes them in meanwhile. */
pare_status trainer_step(trainer *self, const float *images, const float *next_images,
                         const update_rates *rates, float *loss, pare_error *error);

/* Runs a batch as the deployed model would. The outputs last until the next call. */
pare_status trainer_predict(trainer *self, const float *images, const task_outputs **outputs,
                            pare_error *error);

/* Brings the model's weights and statistics, and the optimizer's state, up to date. */
pare_status trainer_download(const trainer *self, pare_error *error);

/* Follows any edit of the model since trainer_download. The optimizer keeps its state for each
 * parameter whose name and shape are unchanged. */
pare_status trainer_rebuild(trainer *self, pare_error *error);

/* Gives every rank the weights of rank 0, as its model has them. */
pare_status trainer_follow_lead(trainer *self, pare_error *error);

/* Lets the task fit a new head to features of these batches. Before the first step. */
pare_status trainer_fit_head(trainer *self, loader *batches, pare_error *error);

#endif
