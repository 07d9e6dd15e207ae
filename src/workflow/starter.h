/* Writes a first pipeline for a data set: train, prune, retrain, quantize and measure. */
#ifndef PARE_WORKFLOW_STARTER_H
#define PARE_WORKFLOW_STARTER_H

#include "formats/json.h"

/* *result becomes a new object, which says what was found and chosen. */
pare_status starter_write(const char *data_path, const char *output, json_t **result,
                          pare_error *error);

#endif
