/* Finds tensors' ranges by running the float model on data, in constant memory. */
#ifndef PARE_QUANT_CALIBRATE_H
#define PARE_QUANT_CALIBRATE_H

#include "compiler/observer.h"
#include "quant/profile.h"

typedef enum calibration_method {
    CALIBRATE_AUTO, /* The range that costs the model's outputs least. */
    CALIBRATE_MINMAX,
    CALIBRATE_AVERAGE,
    CALIBRATE_ENTROPY,
    CALIBRATE_PERCENTILE,
    CALIBRATE_MSE,
} calibration_method;

typedef struct calibration_settings {
    calibration_method method;
    double average_constant; /* The share by which each image moves a range. */
    double percentile;       /* Up to 100. */
    int thread_count;
    const char *device; /* NULL for the CPU. */
} calibration_settings;

/* For a prepared model. Gives the profile's observed tensors their ranges and channels. One that is
 * not finite gets none, and is an error if a layer reads it. */
pare_status quant_calibrate(const model *subject, quant_profile *profile,
                            const sample_source *source, const calibration_settings *settings,
                            pare_error *error);

#endif
