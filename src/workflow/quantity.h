/* Options whose values have a unit, such as 2ms or 1.5 MB. */
#ifndef PARE_WORKFLOW_QUANTITY_H
#define PARE_WORKFLOW_QUANTITY_H

#include "workflow/step.h"

typedef enum quantity_kind {
    QUANTITY_SECONDS,
    QUANTITY_BYTES,
} quantity_kind;

/* Above zero; infinite for an option without a value. A number without a unit is refused. */
pare_status step_quantity(const step_call *call, const char *name, quantity_kind kind, double *out,
                          pare_error *error);

#endif
