/* Files that the build makes from the table of steps. */
#ifndef PARE_GENERATE_GENERATE_H
#define PARE_GENERATE_GENERATE_H

#include "workflow/step.h"

void generate_manual(const step_def *const *table, FILE *out);

/* A module with a typed function for each step. */
void generate_python(const step_def *const *table, FILE *out);

#endif
