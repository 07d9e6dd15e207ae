/* Where a Resize node's outputs lie in its input. */
#ifndef PARE_OPS_RESIZE_H
#define PARE_OPS_RESIZE_H

#include "ops/graph.h"

/* An output is input[first] * (1 - weight) + input[second] * weight, along one axis. */
typedef struct resize_taps {
    int64_t first;
    int64_t second;
    float weight;
} resize_taps;

typedef struct resize_mapping {
    shape input;
    shape output;
    double scales[RANK_LIMIT];
    int coordinates; /* Indices into the lists of modes. */
    int rounding;
    bool is_linear;
    bool is_copy;
} resize_mapping;

/* For a node that was inferred. */
resize_mapping resize_mapping_of(const graph_node *node);

resize_taps resize_taps_of(const resize_mapping *mapping, int axis, int64_t position);

#endif
