/* Sums up chosen tensors on a GPU, as a model runs over sample inputs there. */
#ifndef PARE_QUANT_DEVICE_OBSERVER_H
#define PARE_QUANT_DEVICE_OBSERVER_H

#include "compiler/observer.h"

typedef struct device_observer {
    const char *device;
    const sample_source *source;
    const char *label; /* For the progress bar. */
    const char *const *taps;
    size_t tap_count;
    void *user;

    /* Appends an op_statistics or op_histogram that reads the tap; or gives NULL, to pass over it.
     */
    graph_value *(*summarize)(void *user, size_t index, graph *network, graph_value *tap);

    /* Gets that node's row for each real image, which stands for element_count elements. */
    void (*see)(void *user, size_t index, const float *row, size_t element_count);
} device_observer;

pare_status device_observer_run(const model *subject, const device_observer *how,
                                size_t *image_count, pare_error *error);

#endif
