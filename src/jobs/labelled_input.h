/* A data set as labelled batches, for scores that need the loss. */
#ifndef PARE_JOBS_LABELLED_INPUT_H
#define PARE_JOBS_LABELLED_INPUT_H

#include "measure/sample_input.h"
#include "prune/taylor.h"

typedef struct labelled_input {
    labelled_batches batches;
    dataset *images;
} labelled_input;

/* For an inferred model. Release it whatever happens. */
pare_status labelled_input_init(labelled_input *data, const sample_request *request,
                                const model *subject, pare_error *error);
void labelled_input_release(labelled_input *data);

#endif
