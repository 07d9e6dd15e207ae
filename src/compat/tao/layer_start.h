/* How a convolution of TAO's ResNet starts, beyond the weights that it is given. Each of these
 * comes after the layers before it have theirs. */
#ifndef PARE_COMPAT_TAO_LAYER_START_H
#define PARE_COMPAT_TAO_LAYER_START_H

#include "ops/graph.h"

void layer_start_as_identity(const graph_node *layer);

/* For a block's first 3x3 layer. If the block's other layers are identities, it then gives about
 * the largest value of each window. */
void layer_start_as_pooling(const graph_node *layer);

/* These scale filters, and batch norm makes up for it; without that they do nothing. */

/* A spec's rate and penalty were chosen for weights of another size than timm's. */
void layer_bring_to_usual_size(const graph_node *layer);

/* TAO prunes the short filters, but the lengths of timm's say nothing of their worth. So within a
 * block, a filter becomes the longer the more the next layer takes from it, which needs its weights
 * too. Between blocks all become equally long, and so stay. */
void layer_size_by_importance(const graph_node *layer, arena *memory);

#endif
