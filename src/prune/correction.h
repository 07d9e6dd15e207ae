/* Second-order pruning of one layer: the weights that stay make up for those that go. */
#ifndef PARE_PRUNE_CORRECTION_H
#define PARE_PRUNE_CORRECTION_H

#include "prune/masks.h"
#include "train/layer_sampler.h"

/* Sets each weight's score to the root of the share of the layer's output variance that it makes by
 * itself, so that layers can be compared. Without a covariance, all inputs count as alike. */
void correction_score(const input_statistics *statistics, float *scores);

/* Changes the layer's weights and bias. The covariance is used up. */
pare_status correction_prune(const input_statistics *statistics, mask_pattern pattern,
                             double sparsity, pare_error *error);

#endif
