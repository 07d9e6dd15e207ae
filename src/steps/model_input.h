/* The options that name a model, and the images to run it on. */
#ifndef PARE_STEPS_MODEL_INPUT_H
#define PARE_STEPS_MODEL_INPUT_H

#include "jobs/input_shapes.h"
#include "jobs/model_input.h"
#include "measure/sample_input.h"
#include "steps/description_options.h"
#include "steps/device_option.h"
#include "steps/low_bit_options.h"
#include "steps/option_values.h"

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

#define SHAPE_OPTION                                                                               \
    {                                                                                              \
        .name = "shape", .type = OPTION_TEXT, .is_list = true,                                     \
        .help = "the shape of an input whose size is dynamic, as 1x3x480x640 or NAME=1x3x480x640"  \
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

/* step_pass_request reads the first two. */
#define IMAGE_PASS_MODEL_OPTION                                                                    \
    {                                                                                              \
        .name = "model", .type = OPTION_INPUT, .is_positional = true, .is_required = true,         \
        .help = "an ONNX or engine file"                                                           \
    }
#define IMAGE_PASS_BATCH_OPTION                                                                    \
    {                                                                                              \
        .name = "batch-size", .type = OPTION_INTEGER, .min = 1, .max = 4096,                       \
        .fallback = TEXT_OF(PASS_BATCH_SIZE),                                                      \
        .help = "images to run at once, unless the model fixes that; on a GPU 32 if not given",    \
        .is_outside_key = true                                                                     \
    }
#define IMAGE_PASS_SPLIT_OPTION                                                                    \
    {                                                                                              \
        .name = "split", .type = OPTION_CHOICE, .choices = NAMES(SPLIT_NAMES), .fallback = "val",  \
        .help = "the part of the data set"                                                         \
    }
#define IMAGE_PASS_STRICT_OPTION                                                                   \
    {                                                                                              \
        .name = "strict", .type = OPTION_FLAG,                                                     \
        .help = "fail on a broken image, instead of skipping it"                                   \
    }

/* The rows that step_sample_request reads, besides "model" and "data". A step may also
 * have the second kind. */
#define SAMPLE_OPTIONS                                                                             \
    {.name = "subset",                                                                             \
     .type = OPTION_INTEGER,                                                                       \
     .fallback = "512",                                                                            \
     .help = "how many images to use, spread over the classes; 0 uses all"},                       \
    {                                                                                              \
        .name = "strict", .type = OPTION_FLAG, .help = "fail on a broken image"                    \
    }

#define HOLD_OUT_OPTION                                                                            \
    {                                                                                              \
        .name = "hold-out", .type = OPTION_FLAG, .fallback = "true",                               \
        .help = "of images without labels, leave out the fifth that training sets aside"           \
    }

pass_request step_pass_request(const step_call *call);
sample_request step_sample_request(const step_call *call);

/* From "batch-size" if given; else the size that the model fixes or that --shape gave; else 1. */
pare_status step_batch_size(const step_call *call, const graph *network, int *out,
                            pare_error *error);

/* For tuning, from "precision", "batch-size" and the threads. */
pare_status step_compile_options(const step_call *call, const graph *network, compile_options *out,
                                 pare_error *error);

/* Opens the "model" option for editing, with DESCRIPTION_OPTIONS, runs the job on it, and releases
 * it. */
typedef pare_status model_job(step_call *call, model *subject, json_t **result, pare_error *error);
pare_status step_with_model(step_call *call, model_job *job, json_t **result, pare_error *error);

/* For steps that only look at the model: an engine, ONNX, or the name of an architecture, which is
 * built with seeded weights. An engine gives its graph. --bits leaves a baseline as it is. */
pare_status step_open_any_model(const step_call *call, const char *name, bool is_baseline,
                                model *out, pare_error *error);

#endif
