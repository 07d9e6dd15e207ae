/* Cross-layer equalization: one layer's filter is multiplied by a factor, and the weights that read
 * its channel are divided by it, so that the channel makes better use of its tensor's range. */
#ifndef PARE_QUANT_EQUALIZE_H
#define PARE_QUANT_EQUALIZE_H

#include "quant/placement.h"

/* Changes the float weights and the profile's statistics to match, but not what the model computes.
 * A channel before a ReLU6 is scaled only if it stays well below 6 either way. Rounded tensors keep
 * their ranges, and layers that stay float their weights. */
pare_status quant_equalize(graph *network, quant_profile *profile, const quant_scheme *scheme,
                           const quant_placement *places, pare_error *error);

#endif
