/* pare prune --sparsity. */
#ifndef PARE_STEPS_PRUNE_ZEROS_H
#define PARE_STEPS_PRUNE_ZEROS_H

#include "compiler/observer.h"
#include "prune/masks.h"
#include "workflow/step.h"

/* Reads the "pattern" option. */
pare_status step_pattern(const step_call *call, mask_pattern *out, pare_error *error);

pare_status prune_zeros_check(const step_call *call, pare_error *error);

/* `data` may be NULL. *details is a new object with "layers". */
pare_status prune_zeros(const step_call *call, model *subject, const sample_source *data,
                        json_t **details, pare_error *error);
void prune_zeros_render(const json_t *result, FILE *out);

#endif
