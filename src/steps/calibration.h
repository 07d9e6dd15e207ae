/* What the calibrate and quantize steps share. */
#ifndef PARE_STEPS_CALIBRATION_H
#define PARE_STEPS_CALIBRATION_H

#include "quant/placement.h"
#include "steps/sample_input.h"

/* The rows of a step's option table that step_calibrate_ranges reads, besides "model" and "data".
 */
#define CALIBRATION_OPTIONS                                                                        \
    {.name = "method",                                                                             \
     .type = OPTION_CHOICE,                                                                        \
     .choices = NAMES("minmax", "entropy", "mse"),                                                 \
     .fallback = "minmax",                                                                         \
     .help = "how a tensor's range is chosen"},                                                    \
        SAMPLE_OPTIONS

/* A model that is prepared for quantization, with room for its ranges. */
typedef struct prepared_model {
    model model;
    quant_placement places;
    value_range *ranges;
} prepared_model;

/* Opens the "model" option. The caller releases out->model, on failure too. */
pare_status step_prepare_model(const step_call *call, prepared_model *out, pare_error *error);

/* Fills in the ranges from the "data" option: a data set, or an .npy of inputs. */
pare_status step_calibrate_ranges(const step_call *call, prepared_model *prepared,
                                  size_t *image_count, pare_error *error);

#endif
