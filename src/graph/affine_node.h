/* One view of the nodes that scale and shift each channel by constants. */
#ifndef PARE_GRAPH_AFFINE_NODE_H
#define PARE_GRAPH_AFFINE_NODE_H

#include "graph/rules.h"

/* A node that gives x * factor + offset. */
typedef struct affine_node {
    graph_node *node;
    graph_value *x;
    const tensor *numbers; /* NULL for a batch norm. */
    int axis;              /* Of the channels; NO_AXIS where one number serves all. */
} affine_node;

/* False for an inferred node of any other kind. */
bool affine_node_read(graph_node *node, affine_node *out);

channel_affine affine_at(const affine_node *affine, int64_t channel);

/* Whether its channels are those of this axis, and its constants finite. */
bool affine_follows_axis(const affine_node *affine, int axis);

#endif
