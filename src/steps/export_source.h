/* The model that `pare export` starts from. */
#ifndef PARE_STEPS_EXPORT_SOURCE_H
#define PARE_STEPS_EXPORT_SOURCE_H

#include "runtime/model.h"
#include "workflow/step.h"

/* Opens ONNX or a frozen graph, gives it the size and the description that the options ask for,
 * and infers it. Release it whatever happens. */
pare_status export_open_source(const step_call *call, model *out, pare_error *error);

/* Applies "batch-size" and "dynamic-batch" to an inferred model. */
pare_status export_set_batch(const step_call *call, model *subject, pare_error *error);

#endif
