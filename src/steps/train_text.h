/* The text of pare train. */
#ifndef PARE_STEPS_TRAIN_TEXT_H
#define PARE_STEPS_TRAIN_TEXT_H

#include "formats/json.h"

#include <stdio.h>

void train_render(const json_t *result, FILE *out);

#endif
