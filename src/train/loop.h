/* The training loop: steps, validation and a checkpoint for each epoch. */
#ifndef PARE_TRAIN_LOOP_H
#define PARE_TRAIN_LOOP_H

#include "train/schedule.h"
#include "train/teacher.h"
#include "train/trainer.h"

typedef struct train_loop {
    trainer *trainer;
    const teacher *teacher; /* May be NULL. */
    loader *batches;        /* With fill_batches. */

    /* Both NULL for no validation. */
    dataset *validation_data;
    loader *validation_batches;

    schedule schedule;
    double momentum;
    double weight_decay;
    double l1;
    int64_t step_limit; /* Above 0: save and stop once this many steps are done. */

    const char *checkpoint_folder; /* NULL for none. Rank 0 writes it. */
    bool encrypts_checkpoint;
    const json_t *settings; /* Stored in the checkpoint, as "settings". */
    const json_t *resumed;  /* A checkpoint's state, or NULL. */
} train_loop;

int64_t train_loop_step_count(const train_loop *loop);

/* Sets *summary to a new object with the task's summary keys: for the trainer's model, or for an
 * engine that runs as a teacher would. */
pare_status train_loop_validate(const train_loop *loop, const teacher *engine, json_t **summary,
                                pare_error *error);

/* Trains, and leaves the model up to date. *result is a new object with "steps", "epochs",
 * "finished", "loss", the task's summary keys, "seconds", "images_per_second" and
 * "step_images_per_second". When cancelled, it saves a checkpoint and is PARE_CANCELLED. */
pare_status train_loop_run(const train_loop *loop, json_t **result, pare_error *error);

#endif
