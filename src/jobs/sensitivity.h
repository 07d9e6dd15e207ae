/* The request to measure what zeros in each layer cost, and what they gain. */
#ifndef PARE_JOBS_SENSITIVITY_H
#define PARE_JOBS_SENSITIVITY_H

#include "formats/json.h"
#include "jobs/description.h"
#include "measure/sample_input.h"
#include "prune/masks.h"

typedef struct sensitivity_request {
    model_request model;
    sample_request samples; /* Without a path, no loss is measured. */
    mask_pattern pattern;
    const char *pattern_name; /* For the result. */
    number_span levels;       /* The sparsities to try; none for the usual ones. */
} sensitivity_request;

/* For the inferred model that the request names, which this rewrites. *result becomes a new object.
 */
pare_status job_sensitivity(const sensitivity_request *request, model *subject, json_t **result,
                            pare_error *error);

#endif
