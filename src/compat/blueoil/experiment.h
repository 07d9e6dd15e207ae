/* The request for an action of Blueoil's on an experiment, and what the actions share. */
#ifndef PARE_COMPAT_BLUEOIL_EXPERIMENT_H
#define PARE_COMPAT_BLUEOIL_EXPERIMENT_H

#include "compat/blueoil/configuration.h"
#include "data/image.h"
#include "jobs/description.h"
#include "workflow/step.h"

/* The step of the run folder that trains, and its output. */
#define TRAINING_STEP "train"
#define TRAINED_FILE TRAINING_STEP "/model.onnx"

#define CHECKPOINT_NAME "save.ckpt-%lld"

#define EXPERIMENT_ACTION_NAMES                                                                    \
    "train", "evaluate", "predict", "export", "convert", "profile", "latency"

typedef enum experiment_action {
    EXPERIMENT_TRAIN,
    EXPERIMENT_EVALUATE,
    EXPERIMENT_PREDICT,
    EXPERIMENT_EXPORT,
    EXPERIMENT_CONVERT,
    EXPERIMENT_PROFILE,
    EXPERIMENT_LATENCY
} experiment_action;

/* The texts are NULL where they are not given. `pare experiment --help` explains each. */
typedef struct experiment_request {
    experiment_action action;
    const char *id;
    const char *output_folder; /* Where experiments lie. */
    const char *data_folder;

    /* These change the experiment's configuration. */
    const char *configuration_path;
    const char *network;
    const char *dataset_path;
    const char *size;

    const char *checkpoint;
    const char *input_path;   /* predict */
    const char *output_path;  /* predict, evaluate */
    const char *image_path;   /* export, convert, latency */
    const char *project_name; /* convert */
    const char *target;
    int64_t weight_bits; /* profile */
    text_span float_layers;
    size_t run_count; /* latency */
    bool recreates;   /* train */

    int thread_count;
    text_span inputs; /* The paths that it must not replace. */

    /* Training is a pipeline, which is stored with the experiment, and needs these. */
    const char *thread_option;
    const step_def *const *steps;
} experiment_request;

/* *result becomes a new object. */
pare_status job_experiment(const experiment_request *request, json_t **result, pare_error *error);

typedef struct experiment {
    const experiment_request *request;
    arena *memory;
    const char *id;
    const char *folder;
    json_t *saved;    /* The folder's configuration; NULL without one. */
    json_t *settings; /* With what the request changes. */
    network_choice network;

    /* Once the model is made. */
    model subject;
    long long step;         /* Of its checkpoint; 0 for random weights. */
    const char *model_path; /* Of its temporary file; or NULL. */
} experiment;

typedef pare_status experiment_work(experiment *self, json_t **result, pare_error *error);

experiment_work experiment_train, experiment_evaluate, experiment_predict, experiment_export,
    experiment_convert, experiment_profile, experiment_latency;

void experiment_render_profile(const json_t *result, FILE *out);
void experiment_render_latency(const json_t *result, FILE *out);

/* "dataset.train_path" or "dataset.test_path", from the data folder; NULL where it is not set. */
const char *experiment_data_path(const experiment *self, const char *key);

/* Builds the configured network, and gives it a checkpoint's weights if the experiment has any. */
pare_status experiment_make_model(experiment *self, pare_error *error);

/* Starts a request for that model, which goes into a temporary file for the job. */
pare_status experiment_model_file(experiment *self, model_request *out, pare_error *error);

/* Takes over a job's result, and names the checkpoint in it in place of that file. */
json_t *experiment_name_model(const experiment *self, json_t *result);

/* --image, or else a pattern of colours. */
pare_status experiment_picture(const experiment *self, image *out, pare_error *error);

#endif
