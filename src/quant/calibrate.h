/* Finds tensors' ranges by running the float model on data, in constant memory. */
#ifndef PARE_QUANT_CALIBRATE_H
#define PARE_QUANT_CALIBRATE_H

#include "compiler/observer.h"
#include "quant/placement.h"

typedef enum calibration_method {
    CALIBRATE_MINMAX,
    CALIBRATE_ENTROPY,
    CALIBRATE_MSE,
} calibration_method;

/* For a prepared model. Fills in a range for each observed tensor, and counts the items used. */
pare_status calibrate_ranges(const model *subject, const quant_placement *places,
                             const sample_source *source, calibration_method method,
                             int thread_count, value_range *ranges, size_t *item_count,
                             pare_error *error);

#endif
