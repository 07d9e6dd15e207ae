/* The metadata that Ultralytics and the original YOLOv5 put into their ONNX files. */
#ifndef PARE_MODELS_IMPORT_ULTRALYTICS_H
#define PARE_MODELS_IMPORT_ULTRALYTICS_H

#include "runtime/model.h"

/* Takes the preprocessing, and a classifier's class names, where the model has none of its own.
 * Does nothing to other models. */
pare_status ultralytics_describe(model *subject, pare_error *error);

/* Before a model is saved: brings the entries that pare may have outdated up to date, since
 * Ultralytics' own programs go by them. */
pare_status ultralytics_refresh(model *subject, pare_error *error);

#endif
