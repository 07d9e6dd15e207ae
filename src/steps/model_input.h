/* Opens whatever a step was given as its MODEL. Formats are told apart by content. */
#ifndef PARE_STEPS_MODEL_INPUT_H
#define PARE_STEPS_MODEL_INPUT_H

#include "runtime/context.h"

/* For steps that only run the model: an engine file, or ONNX, which is compiled in memory. */
pare_status step_open_engine(const char *path, pare_engine **out, pare_error *error);

/* For steps that change the model: ONNX only. An engine gets a message that says so. */
pare_status step_open_model(const char *path, model *out, pare_error *error);

#endif
