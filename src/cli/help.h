/* The text of --help, from the steps' declarations. */
#ifndef PARE_CLI_HELP_H
#define PARE_CLI_HELP_H

#include "workflow/step.h"

void help_write_overview(const step_def *const *table, FILE *out);
void help_write_step(const step_def *step, FILE *out);

#endif
