/* Measures how much worse than its source a changed model does on some data. */
#ifndef PARE_MEASURE_DROP_METER_H
#define PARE_MEASURE_DROP_METER_H

#include "compiler/comparison.h"
#include "measure/image_pass.h"
#include "measure/sample_input.h"

typedef struct drop_meter {
    /* What is lost, in percentage points: with labels, the task's first metric on the validation
     * split. Without, "agreement" with a classifier's own answers, or else "fidelity", which is
     * lost by the relative error of the outputs. */
    const char *metric;
    double baseline;

    image_pass pass; /* Its data is NULL without labels. */
    recording exact;
} drop_meter;

/* `samples` were opened from `data`. Release the meter whatever happens. */
pare_status drop_meter_init(drop_meter *self, const sample_request *data, const model *source,
                            const sample_input *samples, const judged_tensors *judged,
                            pare_error *error);
void drop_meter_release(drop_meter *self);

/* `meter` is a drop_meter. */
pare_status drop_meter_measure(void *meter, const model *changed, double *drop, pare_error *error);

#endif
