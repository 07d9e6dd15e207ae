/* What quantization does to each layer on its own: the root-mean-square error of its output, given
 * the exact input, as a share of that output's root mean square. */
#ifndef PARE_QUANT_LAYER_ERRORS_H
#define PARE_QUANT_LAYER_ERRORS_H

#include "quant/rounding.h"

/* For the float model that the choices were made for. Sets the errors, by node index, of the layers
 * that run in integers. Without a source they are estimated from the profile. */
pare_status quant_layer_errors(const model *subject, const quant_choices *choices,
                               const sample_source *source, int thread_count, double *errors,
                               pare_error *error);

#endif
