/* Every step of pare. */
#ifndef PARE_STEPS_TABLE_H
#define PARE_STEPS_TABLE_H

#include "workflow/step.h"

/* In the order that --help lists them. Ends with NULL. */
extern const step_def *const step_table[];

#endif
