/* The configuration files that Hugging Face's exporters and timm leave beside an ONNX file. */
#ifndef PARE_MODELS_IMPORT_SIDE_CONFIG_H
#define PARE_MODELS_IMPORT_SIDE_CONFIG_H

#include "runtime/model.h"

#include <limits.h>

/* Takes the preprocessing, the task and the class names from preprocessor_config.json and
 * config.json, where the model at `path` has none of its own. A file that does not fit the model,
 * or that pare cannot follow exactly, is passed over with a note: the model then stays without, and
 * commands that need them stop. */
pare_status side_config_describe(const char *path, model *subject, pare_error *error);

/* Where the file of that name would lie for the model; it need not exist. */
pare_status side_config_path(const char *model_path, const char *name, char path[PATH_MAX],
                             pare_error *error);

#endif
