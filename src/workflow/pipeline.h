/* A pipeline file, read and checked. docs/pipelines.md describes the format. */
#ifndef PARE_WORKFLOW_PIPELINE_H
#define PARE_WORKFLOW_PIPELINE_H

#include "data/listing.h"
#include "workflow/call.h"

#define PIPELINE_VERSION 1
#define PIPELINE_STEP_LIMIT 1000
#define CONDITION_KEY "if"

typedef struct pipeline_step pipeline_step;

/* A value is a chain of pieces: plain text, and references to other steps. */
typedef struct value_piece {
    const char *text;          /* The text, or what follows the step's name in a reference. */
    pipeline_step *source;     /* NULL for plain text. */
    const step_option *output; /* NULL for a reference to the source's result. */
    struct value_piece *next;
} value_piece;

/* What the file or the command line says of one option or parameter. */
typedef struct pipeline_setting {
    const char *origin; /* "pipeline.yaml:12" or "--set train.epochs"; NULL when nothing does. */
    bool is_overridden; /* By --set, so its paths start from the current folder. */
    const char **texts; /* As written. */
    size_t text_count;

    /* For options: with the parameters filled in, and paths made absolute. */
    value_piece **values;
    size_t value_count;
} pipeline_setting;

typedef struct pipeline_parameter {
    const char *name;
    pipeline_setting setting;
    bool is_used;
} pipeline_parameter;

/* Without a relation, `left` is true or false. */
typedef struct pipeline_condition {
    value_piece *left;
    const struct relation *relation;
    value_piece *right;
} pipeline_condition;

struct pipeline_step {
    const char *name;
    const char *origin;
    const step_def *def;
    const step_def *const *table; /* The one that def is from. */
    const char *folder;           /* Its own, in the run folder. */
    pipeline_setting *settings;   /* Numbered as step_option_at numbers the options. */
    pipeline_setting condition_texts;
    pipeline_condition *conditions; /* One for each text. */
    pipeline_step **needs;
    size_t need_count;
    json_t *result;   /* Owned; NULL until the step has run or was skipped. */
    bool is_left_out; /* By its conditions, or with a step that it needs. */
};

typedef struct pipeline {
    arena memory;
    const char *path;
    const char *folder;     /* The file's, absolute. */
    const char *run_folder; /* Absolute. */
    bool is_detached;
    bool is_for_elsewhere;
    pipeline_parameter *parameters;
    size_t parameter_count;
    pipeline_step *steps; /* In the order of the file. */
    size_t step_count;
    pipeline_step **order; /* Each after those that it needs. */
    text_list inputs;      /* The paths that steps read and none writes. */
} pipeline;

typedef struct pipeline_source {
    const char *path;
    const char *run_folder;       /* NULL gives NAME.run beside NAME.yaml. */
    const char *const *overrides; /* "parameter=value" or "step.option=value". */
    size_t override_count;
    const step_def *const *table;

    /* Or NULL: the folder that stands in for the file's, and from which the paths of overrides
     * start too. */
    const char *folder;
    const char *text;      /* Or NULL: what the file would hold. */
    bool is_for_elsewhere; /* Its inputs need not be here. */
} pipeline_source;

/* Reads the file, checks all that can be known before a step runs, and writes nothing. Release
 * the pipeline whether or not this succeeds. */
pare_status pipeline_load(const pipeline_source *source, pipeline *out, pare_error *error);
void pipeline_release(pipeline *flow);

pare_status pipeline_find_step(const pipeline *flow, const char *name, pipeline_step **out,
                               pare_error *error);
pare_status pipeline_find_parameter(const pipeline *flow, const char *name,
                                    pipeline_parameter **out, pare_error *error);

static inline pipeline_setting *pipeline_setting_of(const pipeline_step *step,
                                                    const step_option *option) {
    return &step->settings[step_option_index(step->def, option)];
}

/* The second half of pipeline_load: parses every value, checks the options and the paths, and puts
 * the steps in order. */
pare_status pipeline_check(pipeline *flow, pare_error *error);

#endif
