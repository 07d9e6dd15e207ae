/* Pretrained models, from the hub or from local files. */
#ifndef PARE_MODELS_IMPORT_PRETRAINED_H
#define PARE_MODELS_IMPORT_PRETRAINED_H

#include "models/import/weights.h"

/* `name` is a file of weights, a folder with config.json and model.safetensors, or the name of such
 * a folder on the hub. What a file of weights says of itself counts, and so does a config.json
 * beside it. A design, or a size above 0, overrides that. The caller releases out->network, which
 * is {0} on failure. */
pare_status pretrained_load(const char *name, const architecture *design, int size,
                            pretrained_model *out, pare_error *error);

#endif
