/* Writes TensorBoard's event files, whose names must contain "tfevents". A failure to write stays
 * on the stream. */
#ifndef PARE_FORMATS_TENSORBOARD_H
#define PARE_FORMATS_TENSORBOARD_H

#include "base/common.h"

#include <stdio.h>

#define TENSORBOARD_TAG_LIMIT 100

/* The record that a file starts with. */
void tensorboard_write_header(FILE *stream);

/* A longer tag is cut off at the limit. */
void tensorboard_write_scalar(FILE *stream, const char *tag, int64_t step, float value);

#endif
