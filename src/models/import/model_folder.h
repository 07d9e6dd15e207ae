/* A model's files under the hub's names, in a local folder or on the hub. */
#ifndef PARE_MODELS_IMPORT_MODEL_FOLDER_H
#define PARE_MODELS_IMPORT_MODEL_FOLDER_H

#include "formats/json.h"
#include "formats/tensor_file.h"
#include "models/import/hub.h"

typedef struct model_folder {
    const char *path; /* Of a local folder; or else: */
    const hub_snapshot *snapshot;
} model_folder;

/* With `is_optional`, *out is NULL for a file that is not there. */
pare_status model_folder_read_json(const model_folder *folder, const char *file_name,
                                   bool is_optional, json_t **out, pare_error *error);

/* Opens model.safetensors, or else pytorch_model.bin; either may be in shards, with an index. The
 * caller releases *out, on failure too. */
pare_status model_folder_read_weights(const model_folder *folder, tensor_file *out,
                                      pare_error *error);

/* The same for one of those files, or any other file of weights, in a local folder. */
pare_status model_folder_read_file(const model_folder *folder, const char *file_name,
                                   tensor_file *out, pare_error *error);

#endif
