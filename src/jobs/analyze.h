/* The request to list a model's layers, and to measure what zeros in each cost and gain. */
#ifndef PARE_JOBS_ANALYZE_H
#define PARE_JOBS_ANALYZE_H

#include "formats/json.h"
#include "jobs/model_input.h"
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

typedef struct analyze_request {
    any_model_request model;                /* Or a .json file with a saved analysis. */
    const sensitivity_request *sensitivity; /* Or NULL. */
    const char *baseline_path;              /* NULL, or another to show each layer beside. */
    const char *output_path;                /* NULL, or a file to save the analysis in. */
} analyze_request;

/* *result becomes a new object. */
pare_status job_analyze(const analyze_request *request, json_t **result, pare_error *error);

#endif
