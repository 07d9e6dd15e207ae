/* pare's entries in an ONNX file's metadata_props. docs/formats.md lists them. */
#ifndef PARE_MODELS_METADATA_H
#define PARE_MODELS_METADATA_H

#include "runtime/model.h"

/* Moves pare's own properties into the model's task, classes and preprocessing. */
pare_status metadata_decode(model *subject, pare_error *error);

/* Puts the task, classes and preprocessing before the model's other properties. */
pare_status metadata_encode(model *subject, pare_error *error);

#endif
