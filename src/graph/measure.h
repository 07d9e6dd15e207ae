/* The sizes of layers and of whole graphs. */
#ifndef PARE_GRAPH_MEASURE_H
#define PARE_GRAPH_MEASURE_H

#include "ops/graph.h"

typedef struct graph_size {
    int64_t parameters; /* As PyTorch counts them: batch norm's running statistics are left out. */
    int64_t macs;       /* For the whole batch that the graph was inferred at. */
    int64_t weights;    /* The parameters that are layers' filters, */
    int64_t zeros;      /* and how many of those are zero. */
} graph_size;

static inline double graph_size_sparsity(graph_size size) {
    return (double)size.zeros / (double)MAX(size.weights, 1);
}

int64_t tensor_count_zeros(const tensor *values);

/* A parameter that several nodes share counts for the first. Both need an inferred graph. */
graph_size node_measure(const graph_node *node);
graph_size graph_measure(const graph *network);

/* Whether any of its tensors are integers that stand for floats. */
bool graph_is_quantized(const graph *network);

#endif
