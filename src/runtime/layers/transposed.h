/* A transposed convolution of stride s is an ordinary one with s x s times the filters, one set for
 * each phase of the output, whose results are then interleaved. Its filters are ordered
 * [group][phase][filter]. */
#ifndef PARE_RUNTIME_LAYERS_TRANSPOSED_H
#define PARE_RUNTIME_LAYERS_TRANSPOSED_H

#include "runtime/plan.h"

/* The ordinary convolution's. */
window transposed_window(const graph_node *node);

size_t transposed_phase_count(const graph_node *node);

/* Copies the node's stored weights into that convolution's, and leaves the rest as it is. */
void transposed_gather(const graph_node *node, const tensor *stored, const tensor *filters);

/* Adds the operation that makes the node's output from that convolution's. */
void transposed_interleave(plan *work, const graph_node *node, const buffer *phases,
                           const graph_value *output);

#endif
