/* Runs a pipeline: skips what is unchanged, and resumes what was cut short. */
#ifndef PARE_WORKFLOW_RUNNER_H
#define PARE_WORKFLOW_RUNNER_H

#include "workflow/pipeline.h"

typedef struct runner_options {
    pipeline_source source;
    const char *threads; /* For steps that set none; or NULL. */
    bool is_quiet;       /* Says nothing of which step it is at. */
    bool recreate;       /* Every step starts clean. */

    /* Or NULL: the one step to run, with the results that others have left. The run has no stages.
     */
    const char *only;
    bool only_collects; /* Runs none, and puts those results together. */

    /* Or NULL. A step whose inputs have changed then fails with this message, and loses nothing. */
    const char *change_refusal;

    /* Or NULL. Whether the caller vouches that a step's inputs are still those that it ran on. If
     * it has finished, its outputs then stand, even where this release would make other ones. */
    bool (*is_settled)(const void *user, const char *step);
    const void *user;
} runner_options;

/* The result has "workdir", "steps" (each one's name, command, status, seconds and result) and
 * "stages", as workflow/stages.h gives them. */
pare_status pipeline_run(const runner_options *options, json_t **result, pare_error *error);

#endif
