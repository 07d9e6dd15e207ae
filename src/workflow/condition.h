/* The conditions under which a step of a pipeline runs: "${evaluate.top1} >= 0.9". */
#ifndef PARE_WORKFLOW_CONDITION_H
#define PARE_WORKFLOW_CONDITION_H

#include "workflow/pipeline.h"

/* Makes the step's conditions from their texts. */
pare_status conditions_parse(pipeline *flow, pipeline_step *step, pare_error *error);

/* Whether all hold. One that waits for a result does, for now. An error starts with its origin. */
pare_status conditions_hold(const pipeline_step *step, arena *memory, bool *out, pare_error *error);

/* As a pipeline file would have it, before YAML's quoting. NULL when out of memory. */
const char *condition_source_text(const pipeline_condition *condition, arena *memory);

#endif
