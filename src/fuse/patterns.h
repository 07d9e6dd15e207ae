/* The patterns of several nodes that have no weights. Each is a match_pattern. */
#ifndef PARE_FUSE_PATTERNS_H
#define PARE_FUSE_PATTERNS_H

#include "fuse/match.h"

/* Arithmetic on two tensors with broadcasting, or a batch norm, with its chain; or a chain alone,
 * which is an activation or a conversion between floats and bytes. Its inputs may be bytes. */
bool match_arithmetic(graph_match *found);

/* What the core of such a chain does; COMBINE_FIRST for NULL, and for a node that is none. */
combination combination_of(const graph_node *node);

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

/* A channel shuffle: [N, C, H, W] as [N, groups, C / groups, H, W], with those two axes swapped,
 * and back. */
bool match_shuffle(graph_match *found);

#endif
