/* The groups of options that commands share: rows for their tables, and what reads those rows into
 * the members of a typed request. */
#ifndef PARE_STEPS_OPTIONS_H
#define PARE_STEPS_OPTIONS_H

#include "device/backends.h"
#include "jobs/calibrate.h"
#include "jobs/description.h"
#include "jobs/input_shapes.h"
#include "jobs/low_bit.h"
#include "jobs/model_input.h"
#include "jobs/optional.h"
#include "measure/sample_input.h"
#include "prune/masks.h"
#include "workflow/step.h"

static inline optional_number step_optional_number(const step_call *call, const char *name) {
    return (optional_number){step_given(call, name), step_number(call, name)};
}

static inline optional_integer step_optional_integer(const step_call *call, const char *name) {
    return (optional_integer){step_given(call, name), step_integer(call, name)};
}

static inline optional_integer step_optional_choice(const step_call *call, const char *name) {
    return (optional_integer){step_given(call, name), step_choice(call, name)};
}

static inline optional_flag step_optional_flag(const step_call *call, const char *name) {
    return (optional_flag){step_given(call, name), step_flag(call, name)};
}

static inline text_span step_texts(const step_call *call, const char *name) {
    text_span all;
    all.count = step_list(call, name, &all.items);
    return all;
}

/* They live in the call's memory, which also records a failure to allocate them. */
static inline number_span step_numbers(step_call *call, const char *name) {
    const size_t count = step_texts(call, name).count;
    double *items = arena_allocate(step_memory(call), count + 1, sizeof *items);
    for (size_t i = 0; i < count && items != NULL; i++) {
        items[i] = step_list_number(call, name, i);
    }
    return (number_span){items, items == NULL ? 0 : count};
}

/* The device. */

#define DEVICE_NAMES NAMES("cpu", "cuda")

#define DEVICE_OPTION(description)                                                                 \
    {                                                                                              \
        .name = "device", .type = OPTION_CHOICE, .choices = DEVICE_NAMES, .fallback = "cpu",       \
        .help = (description)                                                                      \
    }

/* "cpu" for a step that lacks the option. */
static inline const char *step_device(const step_call *call) {
    return step_declares(call, "device") ? step_text(call, "device") : "cpu";
}

/* Where a sparse layer's zeros may lie. */

static inline pare_status step_pattern(const step_call *call, mask_pattern *out,
                                       pare_error *error) {
    const char *text = step_text(call, "pattern");
    if (mask_pattern_parse(text, out) && (out->kind == MASK_BLOCKS || out->kind == MASK_N_OF_M)) {
        return PARE_OK;
    }
    return error_set(error, PARE_INVALID_ARGUMENT,
                     "--pattern is unstructured, block4, block4x4 or N:M, such as 2:4; not '%s'",
                     text);
}

/* What an imported file does not say: its task, preprocessing and class names. */

/* The choices of "preprocess", "resize" and "interpolation" are in the order of their enumerations.
 */
#define DESCRIPTION_OPTIONS                                                                        \
    {.name = "preprocess",                                                                         \
     .type = OPTION_CHOICE,                                                                        \
     .choices = NAMES(CONVENTION_NAMES),                                                           \
     .help = "how the model takes its pixels: normalized as for ImageNet, 0 to 1, -1 to 1, 0 to "  \
             "255, that in BGR, or BGR less ImageNet's mean"},                                     \
        {.name = "mean",                                                                           \
         .type = OPTION_NUMBER,                                                                    \
         .is_list = true,                                                                          \
         .max = 255,                                                                               \
         .help = "taken off each channel of the model's input, such as 0.485,0.456,0.406"},        \
        {.name = "std",                                                                            \
         .type = OPTION_NUMBER,                                                                    \
         .is_list = true,                                                                          \
         .excludes_min = true,                                                                     \
         .max = 1e6,                                                                               \
         .help = "what each channel is then divided by"},                                          \
        {.name = "pixel-range",                                                                    \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("1", "255"),                                                             \
         .help = "the value of white before --mean and --std, if not 1"},                          \
        {.name = "standardize",                                                                    \
         .type = OPTION_FLAG,                                                                      \
         .help = "in place of those, each image takes its own mean and deviation"},                \
        {.name = "color",                                                                          \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("rgb", "bgr"),                                                           \
         .help = "the order of the model's channels"},                                             \
        {.name = "resize",                                                                         \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES(RESIZE_RULE_NAMES),                                                      \
         .help = "how an image is brought to the model's size"},                                   \
        {.name = "crop-fraction",                                                                  \
         .type = OPTION_NUMBER,                                                                    \
         .min = 0.1,                                                                               \
         .max = 1,                                                                                 \
         .help = "the share of the shorter side that the centre crop keeps"},                      \
        {.name = "interpolation",                                                                  \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("bilinear", "bicubic", "nearest", "linear"),                             \
         .help = "the filter for resizing"},                                                       \
        {.name = "task",                                                                           \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES(TASK_CLASSIFY, TASK_DETECT, TASK_SEGMENT, TASK_EMBED, TASK_MULTILABEL,   \
                          TASK_REGRESS, TASK_IMAGE, TASK_RAW),                                     \
         .help = "what the model's outputs are for"},                                              \
        {.name = "head",                                                                           \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES(HEAD_CHOICE_NAMES),                                                      \
         .help =                                                                                   \
             "the form of a detector's outputs, if its file does not say and it is no SSD300"},    \
        {.name = "score-threshold",                                                                \
         .type = OPTION_NUMBER,                                                                    \
         .max = 1,                                                                                 \
         .help = "a detector's boxes score more than this, if not the model's own threshold"},     \
        {.name = "nms-threshold",                                                                  \
         .type = OPTION_NUMBER,                                                                    \
         .max = 1,                                                                                 \
         .help = "of boxes of one class that overlap this much the best is kept, if not the "      \
                 "model's own threshold"},                                                         \
    {                                                                                              \
        .name = "labels", .type = OPTION_INPUT,                                                    \
        .help = "a text file with the model's class names, one on each line"                       \
    }

#define DESCRIPTION_NAMES                                                                          \
    NAMES("preprocess", "mean", "std", "pixel-range", "standardize", "color", "resize",            \
          "crop-fraction", "interpolation", "labels", "task", "head", "score-threshold",           \
          "nms-threshold")

/* Those options, for the model at `path`, with the call's "data" and "images" if it has them. */
model_request step_request_for(const step_call *call, const char *path);

/* The same for the "model" option. */
model_request step_model_request(const step_call *call);

/* Low-bit models. */

#define LOW_BIT_OPTIONS                                                                            \
    {.name = "bits",                                                                               \
     .type = OPTION_TEXT,                                                                          \
     .help = "one-bit weights, and activations of 1 to 8 bits or in float: w1a2, w1a4, w1a32"},    \
        {.name = "keep-float",                                                                     \
         .type = OPTION_TEXT,                                                                      \
         .is_list = true,                                                                          \
         .help = "a layer that --bits leaves alone, by its name or a pattern such as 'layer4.*'"}, \
        {.name = "binarize-ends",                                                                  \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("none", "first", "last", "both"),                                        \
         .fallback = "none",                                                                       \
         .help = "which of the first and last layers get one-bit weights too"},                    \
        {.name = "weight-scale",                                                                   \
         .type = OPTION_CHOICE,                                                                    \
         .choices = NAMES("channel", "tensor"),                                                    \
         .fallback = "channel",                                                                    \
         .help = "what shares one magnitude among one-bit weights"},                               \
    {                                                                                              \
        .name = "activation-max", .type = OPTION_NUMBER, .min = 0.001, .max = 1000,                \
        .fallback = TEXT_OF(DEFAULT_ACTIVATION_MAX),                                               \
        .help = "the highest level of a low-bit activation"                                        \
    }

/* Those beside "bits". */
#define LOW_BIT_DETAILS NAMES("keep-float", "binarize-ends", "weight-scale", "activation-max")

pare_status step_check_bits(const step_call *call, pare_error *error);

low_bit_request step_low_bit_request(const step_call *call);

/* The model, and the images to run it on. */

/* Rows for the option table of a step that makes one file from a model. */
#define MODEL_FILE_OPTION                                                                          \
    REQUIRED_ARGUMENT("model", OPTION_INPUT, "an ONNX file, or a name on the hub")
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
    REQUIRED_ARGUMENT("model", OPTION_INPUT, "an ONNX or engine file, or a name on the hub")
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

/* Calibration. */

/* The rows of a step's option table that these functions read, besides "model" and "data". The
 * choices are in calibration_method's order. */
#define CALIBRATION_OPTIONS                                                                        \
    {.name = "method",                                                                             \
     .type = OPTION_CHOICE,                                                                        \
     .choices = NAMES(CALIBRATION_METHOD_NAMES),                                                   \
     .fallback = "auto",                                                                           \
     .help = "how a tensor's range is chosen"},                                                    \
        {.name = "average-constant",                                                               \
         .type = OPTION_NUMBER,                                                                    \
         .excludes_min = true,                                                                     \
         .max = 1,                                                                                 \
         .fallback = "0.05",                                                                       \
         .help = "for --method average: the share by which each image moves a range"},             \
        {.name = "percentile",                                                                     \
         .type = OPTION_NUMBER,                                                                    \
         .min = 50,                                                                                \
         .max = 100,                                                                               \
         .fallback = "99.999",                                                                     \
         .help = "for --method percentile: how many of a tensor's values its range holds"},        \
        SAMPLE_OPTIONS

pare_status step_check_calibration(const step_call *call, pare_error *error);

calibration_request step_calibration_request(const step_call *call);

/* The name under which clients ask for a model. */

#define SERVED_NAME_OPTION                                                                         \
    {                                                                                              \
        .name = "name", .type = OPTION_TEXT,                                                       \
        .help = "what clients call the model, if not as its file"                                  \
    }

pare_status step_check_served_name(const step_call *call, pare_error *error);

/* From "name", or else from "model". */
pare_status step_served_name(step_call *call, const char **out, pare_error *error);

#endif
