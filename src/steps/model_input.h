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

/* The rows that step_any_model_request reads. */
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

any_model_request step_any_model_request(const step_call *call);

/* Reads PRECISION_OPTION. */
optional_flag step_bfloat16(const step_call *call);

#endif
