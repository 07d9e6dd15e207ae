/* What the parts of `optimize` share. */
#ifndef PARE_SEARCH_SEARCH_H
#define PARE_SEARCH_SEARCH_H

#include "device/backends.h"
#include "measure/paired_comparison.h"
#include "models/fingerprint.h"
#include "search/optimize.h"

#define ORIGINAL_FILE "original.onnx"
#define ROUNDS_FOLDER "rounds"
#define FRONT_FOLDER "front"

/* Images, and how the original does on them. */
typedef struct judged_images {
    dataset_options part;
    dataset *data;
    paired_comparison original;
} judged_images;

typedef struct search {
    const optimize_request *request;
    search_folder *folder;
    arena *memory;         /* The folder's. */
    const char *data_path; /* Absolute. */

    model original;
    const task_def *task;
    bool has_labels;
    bool has_every_class;     /* Only then can training use them. */
    const char *accuracy_key; /* The task's figure, or without labels "agreement". */
    fingerprint training_data;
    judged_images validation; /* The search chooses on these, */
    judged_images test;       /* and reports on these. */

    /* The rest is saved. */
    candidate_list candidates;
    candidate *pending;       /* The round in progress, or NULL. */
    double start_seconds;     /* On the clock, as if the search had never stopped. */
    double finishing_seconds; /* What it takes to quantize, compile and measure a candidate. */
    double pace_factor;       /* How fast whole trainings are, over what their probes showed. */
    bool int8_teaches;
} search;

pare_status search_save(const search *job, pare_error *error);

/* chain.c: each candidate is made by a pipeline of its ancestors' steps and its own. */

typedef enum chain_end {
    CHAIN_TO_PROBE, /* Stops after the cut, and a few steps of training that show its speed. */
    CHAIN_TO_ENGINE,
} chain_end;

pare_status chain_write(const search *job, const candidate *item, chain_end end, const char *path,
                        pare_error *error);

/* Sets *steps to a new array, that of a run's result. */
pare_status chain_run(const search *job, const candidate *item, chain_end end, json_t **steps,
                      pare_error *error);

/* Those of a candidate that has been made: its latest float form, its own ONNX file, its engine. */
const char *candidate_float_path(const search *job, const candidate *item);
const char *candidate_onnx_path(const search *job, const candidate *item);
const char *candidate_engine_path(const search *job, const candidate *item);

/* measure.c */

/* Finds out whether the labels serve, and which images are for what. */
pare_status search_open_data(search *job, pare_error *error);

pare_status search_compare(const search *job, judged_images *images, const candidate *item,
                           paired_drop *out, pare_error *error);

/* Sets the figures of a candidate whose engine has been made. */
pare_status search_measure(search *job, candidate *item, pare_error *error);

/* rounds.c: until the time or the ideas run out. */
pare_status search_run_rounds(search *job, pare_error *error);

/* outcome.c: judges the best on the test images, and writes the folder's files. */
pare_status search_conclude(search *job, json_t **result, pare_error *error);

#endif
