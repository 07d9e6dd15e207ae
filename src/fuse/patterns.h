/* The patterns of several nodes that have no weights. Each is a match_pattern. */
#ifndef PARE_FUSE_PATTERNS_H
#define PARE_FUSE_PATTERNS_H

#include "fuse/formula.h"

/* A curve from bytes to bytes: a quantized activation, or a change of scale. */
bool match_table(graph_match *found);

/* Pooling or resizing of a rank-4 tensor. One that blends may also dequantize, clamp and round. */
bool match_pool(graph_match *found);

/* Whether such a node adds up its taps, as opposed to picking one. */
bool pool_blends(const graph_node *node);

/* The mean of whole images, likewise. */
bool match_image_mean(graph_match *found);

/* The axis of the channels, 1 or 3; 0 for a node that is no such mean. */
int image_mean_channel_axis(const graph_node *node);

#endif
