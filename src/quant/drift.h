/* Measures the drift of tensors: the mean error that rounding gives each channel. It is far from
 * zero where most of a channel's values are alike and lie between two levels, as those of an edge
 * detector do after SiLU. The biases of the layers that read the tensor can make up for it. */
#ifndef PARE_QUANT_DRIFT_H
#define PARE_QUANT_DRIFT_H

#include "quant/rounding.h"

/* Sets the `drift` of each integer layer's input, for its present grid, in the model's arena. Does
 * nothing without data or bias correction, or in the fused form, whose commonest value is an exact
 * zero. */
pare_status quant_measure_drift(const model *subject, const quant_choices *choices,
                                const sample_source *source, int thread_count, pare_error *error);

#endif
