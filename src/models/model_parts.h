/* The files beside a model's own that belong to the model. Whatever copies a model, guards it or
 * asks whether it has changed must take them in. */
#ifndef PARE_MODELS_MODEL_PARTS_H
#define PARE_MODELS_MODEL_PARTS_H

#include "data/listing.h"

/* Appends the paths of an ONNX file's external data. Any other file has none. */
pare_status model_list_external_data(const char *path, arena *memory, text_list *paths,
                                     pare_error *error);

/* Appends the paths of the configuration files that would describe a model. They need not exist. */
pare_status model_list_configurations(const char *path, arena *memory, text_list *paths,
                                      pare_error *error);

/* Both of those. The path may be anything, and need not exist. */
pare_status model_list_parts(const char *path, arena *memory, text_list *paths, pare_error *error);

#endif
