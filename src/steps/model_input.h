/* Opens whatever a step was given as its MODEL. Formats are told apart by content. */
#ifndef PARE_STEPS_MODEL_INPUT_H
#define PARE_STEPS_MODEL_INPUT_H

#include "compiler/compile.h"

/* For steps that only run the model: an engine file, or ONNX, which is compiled in memory. */
pare_status step_open_engine(const char *path, pare_engine **out, pare_error *error);

/* For steps that change the model: ONNX only. An engine gets a message that says so. */
pare_status step_open_model(const char *path, model *out, pare_error *error);

/* For steps that only look at the model: an engine, ONNX, or the name of an architecture, which is
 * built with seeded weights for images of `size` pixels (0 for its default). An engine gives its
 * graph. */
pare_status step_open_any_model(const char *path, int size, model *out, pare_error *error);

/* Compiles a model in memory; an error names the path that it came from. */
pare_status step_compile(const model *source, const char *path, const compile_options *options,
                         pare_engine **out, pare_error *error);

/* 0 for a name that is no file. */
int64_t step_file_bytes(const char *path);

#endif
