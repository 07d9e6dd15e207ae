/* Pretrained models, from the hub or from local files. */
#ifndef PARE_MODELS_IMPORT_PRETRAINED_H
#define PARE_MODELS_IMPORT_PRETRAINED_H

#include "models/import/hub.h"
#include "models/import/weights.h"

typedef struct pretrained_request {
    /* A file of weights, a folder with config.json and the weights, or a name on the hub. */
    const char *name;
    const hub_snapshot *snapshot; /* Of that name, if the caller has opened it; or NULL. */

    /* What a file of weights says of itself counts, and so does a config.json beside it. These
     * override that, unless they are NULL or 0. */
    const char *architecture_name; /* A built-in one, or one of timm's. */
    int size;
} pretrained_request;

/* Refuses a name that such a request cannot have. */
pare_status pretrained_check_architecture(const char *name, pare_error *error);

/* The caller releases out->network, which is {0} on failure. */
pare_status pretrained_open(const pretrained_request *request, pretrained_model *out,
                            pare_error *error);

/* The same, for a built-in design. */
pare_status pretrained_load(const char *name, const architecture *design, int size,
                            pretrained_model *out, pare_error *error);

#endif
