/* Statements about channels, which operators' rules make and the pruner solves. */
#ifndef PARE_GRAPH_CHANNELS_H
#define PARE_GRAPH_CHANNELS_H

#include "ops/graph.h"

typedef struct channel_axis {
    graph_value *value;
    int axis;
} channel_axis;

/* Index i of `part` stays or goes with the `repeat` indices of `whole` from offset + i * repeat. */
typedef struct channel_tie {
    channel_axis part;
    channel_axis whole;
    int64_t offset;
    int64_t repeat;
} channel_tie;

/* An axis that must keep every index, and the node that needs it to. */
typedef struct channel_pin {
    channel_axis place;
    const graph_node *node;
} channel_pin;

/* Starts as {.memory = &arena}. A failure shows in that arena. */
typedef struct channel_links {
    arena *memory;
    channel_tie *ties;
    size_t tie_count;
    channel_pin *pins;
    size_t pin_count;
} channel_links;

void channels_add_tie(channel_links *links, channel_tie tie);

/* Two axes of one length keep the same indices. Does nothing when either value is NULL. */
void channels_tie(channel_links *links, graph_value *a, int a_axis, graph_value *b, int b_axis);

/* Keeps axes first .. end - 1 of a value whole. Accepts a NULL value. */
void channels_pin_axes(channel_links *links, const graph_node *node, graph_value *value, int first,
                       int end);

/* Ties each axis of an input that is not broadcast to the output's. Accepts NULL. */
void channels_tie_broadcast(channel_links *links, const graph_node *node, graph_value *input);

/* For windows over [N, C, H, W]: ties the batch axes, and pins the image axes. */
void channels_keep_image_axes(channel_links *links, const graph_node *node);

/* Rules that many operators share. */
void channels_pin_all(channel_links *links, const graph_node *node);
void channels_pass_through(channel_links *links, const graph_node *node);

#endif
