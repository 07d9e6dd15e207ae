/* The table that ends a run: a row for each model file that a step measured. */
#ifndef PARE_WORKFLOW_STAGES_H
#define PARE_WORKFLOW_STAGES_H

#include "workflow/pipeline.h"

/* For a pipeline that has run. A row has "stage", the name of the step that wrote the file, or
 * else the file's; "model"; and whichever figures were measured on it, the latest of each. */
pare_status stages_collect(const pipeline *flow, json_t **stages, pare_error *error);

/* Leaves out the columns that no row has. */
void stages_render(const json_t *stages, FILE *out);

#endif
