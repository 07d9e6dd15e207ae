/* What the parts of pare optimize share. */
#ifndef PARE_SEARCH_SEARCH_H
#define PARE_SEARCH_SEARCH_H

#include "device/device_name.h"
#include "measure/paired_comparison.h"
#include "models/fingerprint.h"
#include "models/image_input.h"
#include "search/strategy.h"
#include "workflow/step.h"

#define ORIGINAL_FILE "original.onnx"
#define ROUNDS_FOLDER "rounds"
#define FRONT_FOLDER "front"

/* Images, and how the original does on them. */
typedef struct test_set {
    dataset_options part;
    dataset *data;
    task_metrics *baseline;
} test_set;

typedef struct search {
    step_call *call;
    arena *memory;
    const char *folder; /* Absolute, as the next is. */
    const char *data_path;
    const char *device; /* To train on. */
    search_limits limits;
    double budget_seconds;

    model original;
    const task_def *task;
    bool has_labels;
    bool has_every_class; /* Only then can training use them. */
    fingerprint training_data;
    test_set chosen_on;
    test_set unseen;

    json_t *state;        /* What search.json holds. */
    json_t *candidates;   /* Borrowed from it. */
    double start_seconds; /* On the clock, as if the search had never stopped. */
} search;

/* A path in the search's folder. "" when out of memory, which sticks to the arena. */
const char *search_path(const search *job, const char *format, ...) PRINTF_LIKE(2, 3);

pare_status search_save(search *job, pare_error *error);

/* chain.c: each candidate is made by a pipeline of its ancestors' steps and its own. */

typedef enum chain_end {
    CHAIN_TO_PROBE, /* Stops after the cut, and a few steps of training that show its speed. */
    CHAIN_TO_ENGINE,
} chain_end;

pare_status chain_write(const search *job, const json_t *candidate, chain_end end, const char *path,
                        pare_error *error);

/* Sets *steps to a new array, that of a run's result. */
pare_status chain_run(const search *job, const json_t *candidate, chain_end end, json_t **steps,
                      pare_error *error);

/* Those of a candidate that has been made: its latest float form, its own ONNX file, its engine. */
const char *candidate_float_path(const search *job, const json_t *candidate);
const char *candidate_onnx_path(const search *job, const json_t *candidate);
const char *candidate_engine_path(const search *job, const json_t *candidate);

/* measure.c */

/* Finds out whether the labels serve, and which images are for what. */
pare_status search_open_data(search *job, pare_error *error);

pare_status search_compare(search *job, test_set *images, const json_t *candidate, paired_drop *out,
                           pare_error *error);

const char *search_accuracy_key(const search *job);

/* Adds the figures of its engine to a candidate. */
pare_status search_measure(search *job, json_t *candidate, pare_error *error);

/* rounds.c: until the time or the ideas run out. */
pare_status search_run_rounds(search *job, pare_error *error);

/* outcome.c: judges the best on unseen images, and writes the folder's files. */
pare_status search_conclude(search *job, json_t **result, pare_error *error);

/* Such as "2 blocks removed, 9 layers narrowed". */
const char *search_describe_change(arena *memory, const json_t *candidate);

void search_render(const json_t *result, FILE *out);

#endif
