/* The rewrites that bring in the operators which only a back end's graphs hold. The trainer makes
 * its steps with them, and so does the check of a back end. */
#ifndef PARE_DEVICE_REWRITES_H
#define PARE_DEVICE_REWRITES_H

#include "ops/graph.h"

/* Fixes an inferred graph's indices at its present shapes, and joins its activations. */
pare_status graph_suit_device(graph *network, pare_error *error);

/* In an inferred graph, each Dropout becomes a product with a random mask. `rates` is the graph's
 * input of update_rates. */
void graph_activate_dropouts(graph *network, graph_value *rates, int64_t seed);

/* Whether an inferred node is a batch norm that can go into training mode. */
bool node_can_use_batch_statistics(const graph_node *node);

/* Has it do so. If it `tracks`, the updates of its running statistics become outputs. */
void node_use_batch_statistics(graph *network, graph_node *node, bool tracks);

/* AdamW if it has squares, and else SGD. */
typedef struct parameter_update {
    graph_value *weights, *momentum, *squares; /* Constants, whose next values become outputs. */
    graph_value *gradient, *rates;
    graph_value *pruned;  /* Optional. */
    float gradient_limit; /* Above 0: each number of the gradient is clipped to this size. */
    float rate_factor;
    bool is_unregularized; /* What is no layer's filters never is regularized. */
} parameter_update;

void graph_append_update(graph *network, parameter_update update);

/* "NAME.SUFFIX", in the graph's memory. */
static inline const char *suffixed_name(graph *network, const graph_value *value,
                                        const char *suffix) {
    return arena_format(&network->memory, "%s.%s", value->name, suffix);
}

#endif
