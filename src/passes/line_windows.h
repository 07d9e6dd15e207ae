/* One-dimensional convolutions and pools become two-dimensional ones, on an image of one row. */
#ifndef PARE_PASSES_LINE_WINDOWS_H
#define PARE_PASSES_LINE_WINDOWS_H

#include "ops/graph.h"

/* Whether the node is one. It looks at the inputs' shapes only where they are inferred. */
bool node_is_line_window(const graph_node *node);

/* Whether it is an activation, a batch norm or the like that reads only what such windows made.
 * It then works on the image too, so that it can be fused. */
bool node_follows_line_windows(const graph_node *node);

/* Replaces a node of either kind by new ones at the end of a linked graph. */
void node_widen_line(graph *network, graph_node *node);

/* The same for a pool over [N, C, D, H, W] whose window reaches along D alone, which is how PyTorch
 * writes local response normalization. Leaves any other node as it is. */
void node_flatten_volume_pool(graph *network, graph_node *node);

#endif
