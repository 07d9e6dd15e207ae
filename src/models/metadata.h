/* pare's entries in an ONNX file's metadata_props. docs/formats.md lists them. */
#ifndef PARE_MODELS_METADATA_H
#define PARE_MODELS_METADATA_H

#include "formats/json.h"
#include "runtime/model.h"

/* Moves pare's own properties into the model's task, classes and preprocessing. */
pare_status metadata_decode(model *subject, pare_error *error);

/* Puts the task, classes and preprocessing before the model's other properties. */
pare_status metadata_encode(model *subject, pare_error *error);

/* The object of "pare.preprocess" alone. The new one is NULL when out of memory. */
pare_status metadata_decode_preprocess(model *subject, json_t *root, pare_error *error);
json_t *metadata_encode_preprocess(const preprocess_spec *spec);

#endif
