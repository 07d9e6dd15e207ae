/* Works out every value's type and shape, and runs a graph on the reference operators. */
#ifndef PARE_OPS_INFER_H
#define PARE_OPS_INFER_H

#include "ops/graph.h"

/* Gives each input a concrete shape. A dynamic first axis becomes batch_size, and other dynamic
 * axes take their usual sizes. Without those, the image axes of a rank-4 input become height and
 * width, which are 0 when unknown, and any other is an error. */
pare_status graph_bind_inputs(graph *network, int64_t batch_size, int64_t height, int64_t width,
                              pare_error *error);

/* Fails unless the input's declared shape allows this one. */
pare_status input_check_shape(const graph_value *input, const shape *dims, pare_error *error);

/* The size of the first input's first axis where the graph fixes it, and otherwise 0. */
int64_t graph_fixed_batch_size(const graph *network);

/* For a graph from a file. */
#define NODE_COUNT_LIMIT 200000
pare_status graph_check_node_count(size_t count, pare_error *error);

/* Checks every node and infers its outputs from the inputs' concrete shapes. Links the graph too.
 * An error names the node. */
pare_status graph_infer(graph *network, pare_error *error);

/* The same for one node, whose inputs are inferred already. */
pare_status node_infer(graph_node *node, pare_error *error);

/* What follows from constants and shapes alone is computed as a model loads, and a few bytes of a
 * file could ask for any amount of it. This counts it. Starts as {0}. */
typedef struct fixed_work {
    double stored_bytes; /* Of constants that the file really holds. */
    double computed_bytes;
    double macs;
} fixed_work;

/* Each fails once the work is past its limits. The node is inferred. */
pare_status fixed_work_add_node(fixed_work *work, graph_node *node, pare_error *error);
pare_status fixed_work_add_bytes(fixed_work *work, size_t bytes, pare_error *error);

/* Gives an inferred node's outputs memory of their own, and computes them from its inputs' data. */
pare_status node_evaluate(graph_node *node, pare_error *error);

/* The same into memory that the outputs have already. */
pare_status node_forward(const graph_node *node, pare_error *error);

/* Runs an inferred graph slowly and plainly: the oracle for every fast path. inputs holds the data
 * of each graph input. Every value keeps its data until the next inference. */
pare_status graph_evaluate(graph *network, const void *const *inputs, pare_error *error);

#endif
