/* The sizes of layers and of whole graphs. */
#ifndef PARE_GRAPH_MEASURE_H
#define PARE_GRAPH_MEASURE_H

#include "ops/graph.h"

/* Element i of filter f is at f * filter_step + i * element_step in a layer's weights. */
typedef struct filter_layout {
    int64_t count;
    int64_t size;
    int64_t filter_step;
    int64_t element_step;
} filter_layout;

/* For a node that has layer_weights. */
filter_layout layer_filter_layout(const graph_node *node);

typedef struct graph_size {
    int64_t parameters; /* As PyTorch counts them: batch norm's running statistics are left out. */
    int64_t macs;       /* For the whole batch that the graph was inferred at. */
    int64_t weights;    /* The parameters that are layers' filters, */
    int64_t zeros;      /* and how many of those are zero. */
} graph_size;

/* A parameter that several nodes share counts for the first. Both need an inferred graph. */
graph_size node_measure(const graph_node *node);
graph_size graph_measure(const graph *network);

#endif
