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

/* A number in a node that counts the indices of an axis before `end`, and so must follow a cut: an
 * attribute, or else an entry of an input. A Split that has no such input is given one. */
typedef struct channel_count {
    const graph_node *node;
    const char *attribute;
    size_t input;
    int64_t entry;
    channel_axis place;
    int64_t end;
} channel_count;

/* Starts as {.memory = &arena}. A failure shows in that arena. */
typedef struct channel_links {
    arena *memory;
    channel_tie *ties;
    size_t tie_count;
    channel_pin *pins;
    size_t pin_count;
    channel_count *counts; /* Those of one node are adjacent. */
    size_t count_count;

    /* Convolutions whose groups must each keep as many inputs as the others, and as many outputs.
     * Axis 1 of their weights stands for other channels in each group. */
    const graph_node **grouped;
    size_t grouped_count;
} channel_links;

void channels_add_tie(channel_links *links, channel_tie tie);
void channels_add_count(channel_links *links, channel_count count);
void channels_add_grouped(channel_links *links, const graph_node *node);

/* An entry of an input is the length of an axis. */
void channels_count_whole(channel_links *links, const graph_node *node, size_t input, int64_t entry,
                          channel_axis place);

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
void channels_tie_elementwise(channel_links *links, const graph_node *node);

#endif
