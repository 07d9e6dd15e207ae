/* The options that say what an imported file does not: its task, preprocessing and class names. */
#ifndef PARE_STEPS_DESCRIPTION_OPTIONS_H
#define PARE_STEPS_DESCRIPTION_OPTIONS_H

#include "jobs/description.h"
#include "workflow/step.h"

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
         .choices = NAMES("stretch", "crop", "letterbox", "squash"),                               \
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
         .choices = NAMES(TASK_CLASSIFY, TASK_DETECT, TASK_SEGMENT, TASK_RAW),                     \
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
    NAMES("preprocess", "mean", "std", "pixel-range", "standardize", "color", "resize",            \
          "crop-fraction", "interpolation", "labels", "task", "score-threshold", "nms-threshold")

/* Those options, for the model at `path`, with the call's "data" and "images" if it has them. */
model_request step_request_for(const step_call *call, const char *path);

/* The same for the "model" option. */
model_request step_model_request(const step_call *call);

#endif
