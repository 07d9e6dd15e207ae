/* The table of steps. Each is defined in the file of its name. */
#include "steps/table.h"

extern const step_def step_info;
extern const step_def step_init;
extern const step_def step_pull;
extern const step_def step_run;

const step_def *const step_table[] = {
    /* The whole job. */
    &step_init,
    &step_run,

    /* Getting a model. */
    &step_pull,

    /* Using it. */

    /* Making it small and fast. */

    /* Measuring. */
    &step_info,
    NULL,
};
