/* Works out every value's type and shape, and runs a graph on the reference operators. */
#ifndef PARE_OPS_INFER_H
#define PARE_OPS_INFER_H

#include "ops/graph.h"

/* Gives each input a concrete shape. A dynamic first axis becomes batch_size, and other dynamic
 * axes take their usual sizes. Without those, the image axes of a rank-4 input become height and
 * width, which are 0 when unknown, a pixel_mask follows the images, and any other is an error. */
pare_status graph_bind_inputs(graph *network, int64_t batch_size, int64_t height, int64_t width,
                              pare_error *error);

/* The second of two inputs, if it says which pixels of the first are no padding, as that of a DETR
 * from transformers does; else NULL. */
graph_value *graph_pixel_mask(const graph *network);

/* That input's shape beside images of [N, C, H, W]. */
shape pixel_mask_shape(const graph_value *mask, const shape *images);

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

/* The same without computing anything: the outputs are left with no data. */
pare_status node_infer_shapes(graph_node *node, pare_error *error);

/* A graph's tail is the nodes whose shapes depend on the data, as those of NonZero and
 * NonMaxSuppression do, and all that follow from them. Each run infers them again. graph_infer
 * gives them their types and, as a rule, their largest shapes, but no data.
 *
 * This infers the tail of an inferred graph as if each such length were this one, or its bound if
 * that is less. What follows from those shapes then has data, until the next inference. */
pare_status tail_infer_example(graph *network, int64_t length, pare_error *error);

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
