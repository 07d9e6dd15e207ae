/* The options that the calibrate and quantize steps share. */
#ifndef PARE_STEPS_CALIBRATION_H
#define PARE_STEPS_CALIBRATION_H

#include "jobs/calibrate.h"
#include "steps/model_input.h"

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

#endif
