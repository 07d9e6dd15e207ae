/* What the actions of `pare experiment` share. */
#ifndef PARE_COMPAT_BLUEOIL_EXPERIMENT_H
#define PARE_COMPAT_BLUEOIL_EXPERIMENT_H

#include "compat/blueoil/configuration.h"
#include "data/image.h"
#include "workflow/step.h"

/* The step of the run folder that trains, and its output. */
#define TRAINING_STEP "train"
#define TRAINED_FILE TRAINING_STEP "/model.onnx"

#define CHECKPOINT_NAME "save.ckpt-%lld"

typedef struct experiment {
    step_call *call;
    arena *memory;
    const char *id;
    const char *folder;
    json_t *saved;    /* The folder's configuration; NULL without one. */
    json_t *settings; /* With what the call changes. */
    network_choice network;

    /* Once the model is made. */
    model subject;
    long long step; /* Of its checkpoint; 0 for random weights. */
} experiment;

typedef pare_status experiment_action(experiment *self, json_t **result, pare_error *error);

experiment_action experiment_train, experiment_evaluate, experiment_predict, experiment_export,
    experiment_convert, experiment_profile, experiment_latency;

void experiment_render_profile(const json_t *result, FILE *out);
void experiment_render_latency(const json_t *result, FILE *out);

/* "dataset.train_path" or "dataset.test_path", from the data folder; NULL where it is not set. */
const char *experiment_data_path(const experiment *self, const char *key);

/* Builds the configured network, and gives it a checkpoint's weights if the experiment has any. */
pare_status experiment_make_model(experiment *self, pare_error *error);

/* Runs a step on that model. Takes over the options. */
pare_status experiment_run_step(experiment *self, const char *name, json_t *options,
                                json_t **result, pare_error *error);

/* --image, or else a pattern of colours. */
pare_status experiment_picture(const experiment *self, image *out, pare_error *error);

#endif
