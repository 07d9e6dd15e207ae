/* Options that say what an imported file does not: its task, its preprocessing and its class names.
 */
#ifndef PARE_STEPS_MODEL_DESCRIPTION_H
#define PARE_STEPS_MODEL_DESCRIPTION_H

#include "runtime/model.h"
#include "workflow/step.h"

/* The choices of "resize" and "interpolation" are in the order of their enumerations. */
#define DESCRIPTION_OPTIONS                                                                        \
    {.name = "mean",                                                                               \
     .type = OPTION_NUMBER,                                                                        \
     .is_list = true,                                                                              \
     .max = 255,                                                                                   \
     .help = "taken off each channel of the model's input, such as 0.485,0.456,0.406"},            \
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
         .choices = NAMES("stretch", "crop", "letterbox"),                                         \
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
         .choices = NAMES(TASK_CLASSIFY, TASK_DETECT, TASK_SEGMENT),                               \
         .help = "what the model's outputs are for; a detector's must be SSD300's"},               \
        {.name = "score-threshold",                                                                \
         .type = OPTION_NUMBER,                                                                    \
         .max = 1,                                                                                 \
         .help = "a detector's boxes score more than this, if not the model's own 0.05"},          \
        {.name = "nms-threshold",                                                                  \
         .type = OPTION_NUMBER,                                                                    \
         .max = 1,                                                                                 \
         .help = "of boxes of one class that overlap this much the best is kept, if not the "      \
                 "model's own 0.5"},                                                               \
    {                                                                                              \
        .name = "labels", .type = OPTION_INPUT,                                                    \
        .help = "a text file with the model's class names, one on each line"                       \
    }

#define DESCRIPTION_NAMES                                                                          \
    NAMES("mean", "std", "pixel-range", "standardize", "color", "resize", "crop-fraction",         \
          "interpolation", "labels", "task", "score-threshold", "nms-threshold")

/* The first of those options that was given, or NULL. */
const char *step_description_given(const step_call *call);

/* Stores what they say in the model, over what it has or else over the defaults. */
pare_status step_describe_model(const step_call *call, model *subject, pare_error *error);

#endif
