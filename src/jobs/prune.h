/* The request to remove blocks or channels from a model, or to set weights to zero. */
#ifndef PARE_JOBS_PRUNE_H
#define PARE_JOBS_PRUNE_H

#include "formats/json.h"
#include "jobs/description.h"
#include "measure/sample_input.h"
#include "prune/prune.h"
#include "prune/sparsify.h"

typedef enum prune_goal {
    PRUNE_ONLY_BLOCKS,
    PRUNE_CHANNELS,
    PRUNE_WEIGHTS,
} prune_goal;

typedef struct prune_request {
    model_request model;
    sample_request samples; /* With a path, what stays is fitted to make up for what goes. */
    const char *output_path;
    text_span dropped_blocks; /* Each by one of its layers. They go first. */

    /* The goal says which of the two counts. The job gives that its data. */
    prune_goal goal;
    prune_options channels;
    sparsify_options weights;
} prune_request;

/* *result becomes a new object. */
pare_status job_prune(const prune_request *request, json_t **result, pare_error *error);

#endif
