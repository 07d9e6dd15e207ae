/* The name under which clients ask for a model. */
#ifndef PARE_STEPS_SERVED_NAME_H
#define PARE_STEPS_SERVED_NAME_H

#include "workflow/step.h"

#define SERVED_NAME_OPTION                                                                         \
    {                                                                                              \
        .name = "name", .type = OPTION_TEXT,                                                       \
        .help = "what clients call the model, if not as its file"                                  \
    }

pare_status step_check_served_name(const step_call *call, pare_error *error);

/* From "name", or else from "model". */
pare_status step_served_name(step_call *call, const char **out, pare_error *error);

#endif
