/* Writes pipeline files. */
#ifndef PARE_WORKFLOW_PIPELINE_WRITE_H
#define PARE_WORKFLOW_PIPELINE_WRITE_H

#include "workflow/pipeline.h"

/* Writes the pipeline with its parameters and overrides filled in and its paths absolute, so that
 * it runs the same from anywhere. Secrets are left out. */
pare_status pipeline_save_resolved(const pipeline *flow, const char *path, pare_error *error);

/* Any bytes, as a value that a pipeline reads back unchanged. NULL when out of memory. */
const char *pipeline_quote(const char *text, arena *memory);

/* Writes the members of an object as the options of a step. An empty list is left out. Running out
 * of memory sticks to the arena. */
void pipeline_write_options(const json_t *options, arena *memory, FILE *out);

#endif
