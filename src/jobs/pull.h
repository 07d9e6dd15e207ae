/* The request to turn pretrained weights into an ONNX model. */
#ifndef PARE_JOBS_PULL_H
#define PARE_JOBS_PULL_H

#include "formats/json.h"
#include "jobs/description.h"
#include "models/families/architecture.h"

typedef struct pull_request {
    model_request model; /* Its path is a name on the hub, a file of weights or their folder. */
    const architecture *design; /* NULL to recognise it. */
    int size;                   /* The input's side in pixels; 0 for the model's own. */
    const char *output_path;
} pull_request;

/* *result becomes a new object. */
pare_status job_pull(const pull_request *request, json_t **result, pare_error *error);

#endif
