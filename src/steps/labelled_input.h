/* The "data" option as labelled batches, for scores that need the loss. */
#ifndef PARE_STEPS_LABELLED_INPUT_H
#define PARE_STEPS_LABELLED_INPUT_H

#include "prune/taylor.h"
#include "workflow/step.h"

typedef struct labelled_input {
    labelled_batches batches;
    dataset *images;
} labelled_input;

/* For an inferred model; reads SAMPLE_OPTIONS too. Release it whatever happens. */
pare_status labelled_input_init(labelled_input *data, const step_call *call, const model *subject,
                                pare_error *error);
void labelled_input_release(labelled_input *data);

#endif
