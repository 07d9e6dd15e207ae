/* pare predict --input: raw tensors in, raw tensors out. */
#ifndef PARE_STEPS_PREDICT_TENSORS_H
#define PARE_STEPS_PREDICT_TENSORS_H

#include "workflow/step.h"

/* Reads the options "model", "input" and "output". The result lists the files under "outputs". */
pare_status predict_tensors(step_call *call, json_t **result, pare_error *error);

#endif
