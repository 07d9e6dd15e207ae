/* Finds out how a foreign model takes its pixels, by trying the usual conventions on labelled
 * images. */
#ifndef PARE_STEPS_PREPROCESS_TRIAL_H
#define PARE_STEPS_PREPROCESS_TRIAL_H

#include "runtime/engine.h"
#include "workflow/step.h"

typedef struct trial_request {
    const step_call *call; /* For its threads, and its "color". */
    const char *path;      /* The model's, for messages. */
    const char *data_path; /* NULL for images that are no data set. */
    pare_engine *engine;   /* The one that holds the model; or NULL, and it is compiled. */
} trial_request;

/* The model has its size and resize rule already, and gets the convention that is clearly more
 * accurate than each of the others. Without one, this fails with the choices of --preprocess. */
pare_status preprocess_trial_run(const trial_request *request, model *subject, pare_error *error);

#endif
