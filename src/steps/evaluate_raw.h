/* How `pare evaluate` judges a model whose task is raw: by its distance from a baseline. */
#ifndef PARE_STEPS_EVALUATE_RAW_H
#define PARE_STEPS_EVALUATE_RAW_H

#include "steps/image_pass.h"

/* Runs both models over pass->data, each with its own preprocessing. *figures becomes a new object
 * with "images", the "relative_error" of each of the "outputs", and the largest of those. */
pare_status evaluate_raw(image_pass *pass, const image_pass *baseline, const step_call *call,
                         json_t **figures, pare_error *error);

#endif
