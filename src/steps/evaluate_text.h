/* The result of `pare evaluate`, for people. */
#ifndef PARE_STEPS_EVALUATE_TEXT_H
#define PARE_STEPS_EVALUATE_TEXT_H

#include "workflow/step.h"

void evaluate_render(const json_t *result, FILE *out);

#endif
