/* Opens whatever a step was given as its MODEL. Formats are told apart by content. */
#ifndef PARE_STEPS_MODEL_INPUT_H
#define PARE_STEPS_MODEL_INPUT_H

#include "compiler/compile.h"
#include "models/stored_engine.h"
#include "steps/input_shapes.h"
#include "steps/low_bit_options.h"
#include "steps/model_description.h"

/* Rows for the option table of a step that makes one file from a model. */
#define MODEL_FILE_OPTION                                                                          \
    {                                                                                              \
        .name = "model", .type = OPTION_INPUT, .is_positional = true, .is_required = true,         \
        .help = "an ONNX file"                                                                     \
    }
#define OUTPUT_FILE_OPTION(default_name, description)                                              \
    {                                                                                              \
        .name = "output", .letter = 'o', .type = OPTION_OUTPUT, .is_required = true,               \
        .file_name = (default_name), .help = (description)                                         \
    }

/* The rows that step_open_any_model reads. */
#define ANY_MODEL_OPTIONS                                                                          \
    {.name = "model",                                                                              \
     .type = OPTION_MODEL,                                                                         \
     .is_positional = true,                                                                        \
     .is_required = true,                                                                          \
     .help = "an ONNX file, an engine, or an architecture's name"},                                \
        SHAPE_OPTION, LOW_BIT_OPTIONS, {                                                           \
        .name = "size", .type = OPTION_INTEGER, .min = 1, .max = PREPROCESS_SIDE_LIMIT,            \
        .help = "for an architecture: the input's side in pixels"                                  \
    }

#define PRECISION_OPTION                                                                           \
    {                                                                                              \
        .name = "precision", .type = OPTION_CHOICE, .choices = NAMES("fp32", "bf16"),              \
        .fallback = "fp32",                                                                        \
        .help =                                                                                    \
            "bf16 lets float layers round their inputs and weights to it, where that is faster"    \
    }

/* For tuning, from "precision", "batch-size" and the threads. */
pare_status step_compile_options(const step_call *call, const graph *network, compile_options *out,
                                 pare_error *error);

/* Sets the usual shapes of a graph's inputs. */
typedef pare_status input_sizer(void *user, graph *network, pare_error *error);

/* A damaged engine should get an engine's error, so its name counts too. */
bool path_is_meant_as_engine(const char *path);

/* For steps that only run the model: an engine file, or ONNX, which is compiled in memory. The
 * sizer may be NULL. The caller frees *out, on failure too. */
pare_status step_open_engine(const char *path, input_sizer *sizer, void *user, pare_engine **out,
                             pare_error *error);

/* For steps that change the model. It must be ONNX; an engine gets a message that says so. */
pare_status step_load_model(const char *path, model *out, pare_error *error);

/* The same for the "model" option, with DESCRIPTION_OPTIONS. */
pare_status step_open_model(const step_call *call, model *out, pare_error *error);

/* Opens the model so, runs the job on it, and releases it. */
typedef pare_status model_job(step_call *call, model *subject, json_t **result, pare_error *error);
pare_status step_with_model(step_call *call, model_job *job, json_t **result, pare_error *error);

/* For steps that only look at the model: an engine, ONNX, or the name of an architecture, which is
 * built with seeded weights. An engine gives its graph. --bits leaves a baseline as it is. */
pare_status step_open_any_model(const step_call *call, const char *name, bool is_baseline,
                                model *out, pare_error *error);

/* Compiles a model in memory; an error names the path that it came from. */
pare_status step_build_engine(const model *source, const char *path, const compile_options *options,
                              pare_engine **out, pare_error *error);

/* 0 for a name that is no file. */
int64_t step_file_bytes(const char *path);

#endif
