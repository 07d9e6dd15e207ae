/* Judges a model whose task is raw by its distance from a baseline. */
#ifndef PARE_MEASURE_RAW_COMPARISON_H
#define PARE_MEASURE_RAW_COMPARISON_H

#include "measure/image_pass.h"

/* Runs both models over pass->data, each with its own preprocessing. *figures becomes a new object
 * with "images", the "relative_error" of each of the "outputs", and the largest of those. */
pare_status raw_outputs_compare(image_pass *pass, const image_pass *baseline, json_t **figures,
                                pare_error *error);

#endif
