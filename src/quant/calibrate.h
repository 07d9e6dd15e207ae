/* Finds tensors' ranges by running the float model on data, in constant memory. */
#ifndef PARE_QUANT_CALIBRATE_H
#define PARE_QUANT_CALIBRATE_H

#include "quant/placement.h"

typedef enum calibration_method {
    CALIBRATE_MINMAX,
    CALIBRATE_ENTROPY,
    CALIBRATE_MSE,
} calibration_method;

/* Batches of input for a model that has one input. */
typedef struct calibration_source {
    shape batch_shape;
    size_t batch_count;

    /* Gives a whole batch, of which the first *count items are real. It lasts until the next call.
     * Each batch may be asked for twice. */
    pare_status (*read)(void *user, size_t batch, const float **values, size_t *count,
                        pare_error *error);
    void *user;
} calibration_source;

/* For a prepared model. Fills in a range for each observed tensor, and counts the items used. */
pare_status calibrate_ranges(const model *subject, const quant_placement *places,
                             const calibration_source *source, calibration_method method,
                             int thread_count, value_range *ranges, size_t *item_count,
                             pare_error *error);

#endif
