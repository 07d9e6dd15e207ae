/* Builds, checks and runs a call of a step: for the command line, pipelines and the C interface. */
#ifndef PARE_WORKFLOW_CALL_H
#define PARE_WORKFLOW_CALL_H

#include "data/listing.h"
#include "workflow/option.h"

/* What the user gave for one option, as checked text. */
typedef struct option_value {
    const char **items;
    size_t count;
} option_value;

struct step_call {
    const step_def *step;
    option_value *values; /* Numbered as step_option_at numbers the options. */
    arena memory;
    const step_def *const *table; /* The steps that it may run. Whoever makes the call sets it. */
    text_list inputs;             /* Set when it runs. */

    /* A pipeline sets these. */
    const char *chosen_output; /* The path of an output that the user did not name; or NULL. */
    bool may_replace_work;
};

/* Looks in a table that ends with NULL. `noun` is what the message calls a step. */
pare_status step_find(const step_def *const *table, const char *name, const char *noun,
                      const step_def **out, pare_error *error);

/* The step's own options and then those that all have; NULL past the last. */
const step_option *step_option_at(const step_def *step, size_t index);
size_t step_option_count(const step_def *step);
size_t step_option_index(const step_def *step, const step_option *option);

/* Takes '_' for '-'. The message puts `prefix`, such as "--", before names. */
pare_status step_find_option(const step_def *step, const char *name, const char *prefix,
                             const step_option **out, pare_error *error);

/* Release the call whether or not this succeeds. */
pare_status step_call_init(step_call *call, const step_def *step, pare_error *error);
void step_call_release(step_call *call);

/* Checks and copies the text. It is appended to a list, and replaces any other value. */
pare_status step_call_set(step_call *call, const step_option *option, const char *text,
                          pare_error *error);

/* Checks what needs no files: that required options are there, and the step's own check. */
pare_status step_call_check(const step_call *call, pare_error *error);

/* Its own, or else that of the command which it is part of. */
const char *step_call_key(const step_call *call);

/* Puts the paths of pulled models in place of names on the hub. Running a call does this too. */
pare_status step_call_pull_models(step_call *call, pare_error *error);

/* Checks the call and its paths, and runs it. The caller owns *result, which may be set even
 * when the step fails. */
pare_status step_call_run(step_call *call, json_t **result, pare_error *error);

/* The same from a step's name, and an object of its options. A null is an option left out. */
pare_status step_run_json(const step_def *const *table, const char *name, json_t *options,
                          json_t **result, pare_error *error);

/* Only builds that call, from {0}. Release it whether or not this succeeds. */
pare_status step_call_from_json(const step_def *const *table, const char *name, json_t *options,
                                step_call *call, pare_error *error);

#endif
