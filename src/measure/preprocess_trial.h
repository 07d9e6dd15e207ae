/* Finds out how a foreign model takes its pixels, by trying the usual conventions on labelled
 * images. */
#ifndef PARE_MEASURE_PREPROCESS_TRIAL_H
#define PARE_MEASURE_PREPROCESS_TRIAL_H

#include "runtime/engine.h"

typedef struct trial_request {
    const char *path;      /* The model's, for messages. */
    const char *data_path; /* NULL for images that are no data set. */
    pare_engine *engine;   /* The one that holds the model; or NULL, and it is compiled. */
    bool
        has_color_order; /* The model's order of colours is known, and holds for each convention. */
    int thread_count;
} trial_request;

/* The model has its size and resize rule already, and gets the convention that is clearly more
 * accurate than each of the others. Without one, this fails with the choices of --preprocess. */
pare_status preprocess_trial_run(const trial_request *request, model *subject, pare_error *error);

#endif
