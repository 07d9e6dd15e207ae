/* The request to turn pretrained weights into an ONNX model. */
#ifndef PARE_JOBS_PULL_H
#define PARE_JOBS_PULL_H

#include "formats/json.h"
#include "jobs/description.h"

/* Raise it when the same weights come to give another model. */
#define PULL_VERSION 4

typedef struct pull_request {
    model_request model; /* Its path is a name on the hub, a file of weights or their folder. */
    const char *architecture_name; /* NULL to recognise it. */
    int size;                      /* The input's side in pixels; 0 for the model's own. */
    const char *output_path;
} pull_request;

/* *result becomes a new object. */
pare_status job_pull(const pull_request *request, json_t **result, pare_error *error);

/* If *path is meant as a name on the hub, it becomes the path, in `memory`, of that model's ONNX
 * file in the cache. Each commit is pulled once. */
pare_status model_pull_if_named(const char **path, arena *memory, pare_error *error);

#endif
