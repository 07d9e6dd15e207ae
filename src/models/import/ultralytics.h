/* The metadata that Ultralytics and the original YOLOv5 put into their ONNX files. */
#ifndef PARE_MODELS_IMPORT_ULTRALYTICS_H
#define PARE_MODELS_IMPORT_ULTRALYTICS_H

#include "runtime/model.h"

/* Whether the model has that metadata. */
bool ultralytics_made(const model *subject);

/* Takes the preprocessing, the task, the head and the class names, where the model has none of its
 * own. Does nothing to other models. Metadata that does not fit the graph leaves the task unknown,
 * so that the graph can still be looked at, and run on tensors. */
pare_status ultralytics_describe(model *subject, pare_error *error);

/* For a model that was left without a task: fails with the reason, if that is its metadata. */
pare_status ultralytics_check(const model *subject, pare_error *error);

/* Before a model is saved: brings the entries that pare may have outdated up to date, since
 * Ultralytics' own programs go by them. */
pare_status ultralytics_refresh(model *subject, pare_error *error);

#endif
