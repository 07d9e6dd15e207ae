/* Rewrites a prepared model into standard QDQ form. */
#ifndef PARE_QUANT_QUANTIZE_H
#define PARE_QUANT_QUANTIZE_H

#include "quant/placement.h"

/* Activations become uint8 with a zero point, weights symmetric int8 with a scale for each filter,
 * and biases int32. `ranges` has one for each observed tensor. The placement is stale afterwards.
 */
pare_status quantize_model(model *subject, const quant_placement *places, const value_range *ranges,
                           pare_error *error);

#endif
