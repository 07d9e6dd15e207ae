/* The second half of pipeline_load. */
#ifndef PARE_WORKFLOW_PIPELINE_CHECK_H
#define PARE_WORKFLOW_PIPELINE_CHECK_H

#include "workflow/pipeline.h"

/* Parses every value, checks the options and the paths, and puts the steps in order. */
pare_status pipeline_check(pipeline *plan, pare_error *error);

#endif
