/* Gains let equalization scale the channels after an activation such as SiLU, which no factor
 * passes through. They are a Mul by a constant for each channel, as the activation's last node. In
 * the quantized model that Mul becomes part of the quantizer, which then has a scale for each
 * channel, while all readers see bytes with one scale. On the gate of squeeze-and-excite it stays,
 * and lets the gated tensor have other factors than the one that goes in. */
#ifndef PARE_QUANT_GAINS_H
#define PARE_QUANT_GAINS_H

#include "quant/placement.h"

/* Gives gains of 1 to each activation that ends in a quantizer or a gate. The graph is renumbered,
 * and the profile and *is_excluded, by node index, follow it; `places` does not. */
pare_status quant_add_gains(model *subject, quant_profile *profile, const quant_placement *places,
                            bool **is_excluded, pare_error *error);

/* The gains, for each channel, of a tensor that has them. */
static inline float *gains_of(const graph_value *value) {
    return value->producer->inputs[1]->tensor.data;
}

#endif
