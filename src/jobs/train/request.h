/* What a caller asks of training. docs/training.md gives each member's meaning under its option,
 * and the defaults that follow from the model and the data. */
#ifndef PARE_JOBS_TRAIN_REQUEST_H
#define PARE_JOBS_TRAIN_REQUEST_H

#include "formats/json.h"
#include "jobs/description.h"
#include "jobs/low_bit.h"
#include "prune/importance.h"
#include "train/schedule.h"
#include "train/trainer.h"

#define DEFAULT_MOMENTUM 0.9
#define DEFAULT_STEP_FACTOR 0.1
#define DEFAULT_TEACHER_WEIGHT 0.5
#define DEFAULT_TEMPERATURE 2
#define DEFAULT_KEPT_SNAPSHOTS 5

/* A run may replace what is in "OUTPUT." and each of these, so no input may lie there. */
#define TRAIN_FOLDER_SUFFIXES "earlier/", "checkpoint", "snapshots", "logs"

/* In the order of their enumerations. Checkpoints store these words. */
#define PRECISION_NAMES "auto", "fp32", "bf16"
#define SCHEDULE_NAMES "cosine", "step", "constant"
#define TRAIN_IMPORTANCE_NAMES "norm", "effect", "scale", "taylor"

typedef struct train_request {
    /* Its path may be an architecture's name, and its data_path is what is trained on. */
    model_request model;
    const char *weights;         /* For an architecture: a file, or a name on the hub. */
    const char *validation_path; /* NULL takes the data's own split. */
    const char *output_path;
    const char *device;
    int64_t seed;
    train_precision precision;
    bool skips_validation;
    bool is_strict;

    /* The images. */
    optional_integer size; /* The longer side, or with a height the width. */
    optional_integer height;
    optional_integer batch_size; /* Over all ranks. */
    text_span augmentors;
    optional_number min_crop_area;
    optional_number color_jitter;
    double mixup_alpha;
    int shift_pixels;
    optional_flag flips;

    /* The optimizer and its schedule. */
    optional_integer optimizer; /* An optimizer_kind. */
    optional_number epochs;
    optional_number peak_rate;
    optional_integer schedule; /* A schedule_kind. */
    optional_number warmup_epochs;
    number_span step_epochs;
    optional_number step_factor;
    optional_number momentum;
    optional_number weight_decay;
    double l1;
    double gradient_limit; /* 0 for none. */
    text_span frozen;
    bool freezes_statistics;
    bool leaves_batch_norm_folded;

    /* The loss. */
    optional_number label_smoothing;
    number_span class_weights;
    const char *teacher; /* A file, or "self". */
    optional_number teacher_weight;
    optional_number temperature;
    optional_flag balances_classes;
    optional_flag balances_batches;
    bool is_unlabelled;

    /* Compression. */
    const char *recipe_path;
    const char *recipe_arguments;
    low_bit_request low_bit;
    optional_number keep_macs;
    optional_number prune_epochs;
    optional_integer importance; /* An importance_kind. */
    bool is_quantization_aware;
    bool frees_zeros;

    /* Checkpoints and snapshots. */
    int64_t step_limit;     /* 0 for none. */
    int64_t snapshot_steps; /* 0 for none. */
    optional_integer kept_snapshots;
    bool resumes;          /* Even from a finished checkpoint. */
    bool recreates;        /* Drops any checkpoint. */
    bool may_replace_work; /* Drops one that does not fit, instead of failing. */
    bool reads_encrypted;  /* So the checkpoint and the snapshots are encrypted too. */
    bool is_dry_run;

    /* NULL, or an object of further settings that a checkpoint must have been made with. */
    json_t *more_settings;
} train_request;

/* Trains, and writes the output with its checkpoint and logs beside it. *result becomes a new
 * object with the run's figures, or for a dry run with its plan. */
pare_status job_train(const train_request *request, json_t **result, pare_error *error);

#endif
