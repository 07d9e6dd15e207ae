/* Differentiation as a graph rewrite: each operator's rule appends nodes, and computes nothing. */
#ifndef PARE_GRAPH_GRADIENT_H
#define PARE_GRAPH_GRADIENT_H

#include "graph/gradient_ops.h"
#include "graph/rules.h"

/* Lists the constants of an inferred graph that training may change: those that a node reads as a
 * parameter or bias, in the order of their first use, and then those that reach such a place
 * through nodes that only move values, as Concat, Expand and Gather do. NULL when there are none,
 * or when memory ran out. */
graph_value **graph_parameters(const graph *network, arena *memory, size_t *count);

/* Called once for each parameter that the loss depends on, when no later node of the backward pass
 * will read it. It may append nodes. */
typedef pare_status gradient_listener(void *user, graph_value *parameter, graph_value *gradient,
                                      pare_error *error);

/* Appends the backward pass of an inferred graph, from a scalar loss down to these parameters and
 * no further. An operator without a rule on that path is PARE_UNSUPPORTED, and is named. */
pare_status graph_differentiate(graph *network, graph_value *loss, graph_value *const *parameters,
                                size_t parameter_count, gradient_listener *listener, void *user,
                                pare_error *error);

/* For writing rules. Only the forward pass's values have shapes yet. */

struct gradient_builder {
    graph *network;
    graph_value *dy;     /* The gradient of the first output of the node whose rule is running. */
    const char *refusal; /* A rule that cannot handle its node says why here. */
    struct gradient_sum *sums;
};

/* Whether a parameter's gradient flows through this value. Accepts NULL. */
bool gradient_is_wanted(const gradient_builder *builder, const graph_value *value);

/* The gradient of any output of the node whose rule is running; NULL if the loss does not need it.
 */
graph_value *gradient_of(const gradient_builder *builder, const graph_value *output);

/* Adds a term to a value's gradient, if that is wanted. */
void gradient_add(gradient_builder *builder, graph_value *value, graph_value *term);

/* Appends a node with one output, which is named after `value`, and returns that output. */
graph_value *gradient_apply(gradient_builder *builder, const graph_value *value, const op_def *op,
                            graph_value *const *inputs, size_t input_count);

/* If the value's gradient is wanted, appends such a node, adds its output as a term and returns
 * the node; else NULL, which the attribute setters accept. */
graph_node *gradient_add_node(gradient_builder *builder, graph_value *value, const op_def *op,
                              graph_value *const *inputs, size_t input_count);

/* Adds a term that has the shape of the node's output to the gradient of an input, which may have
 * been broadcast. */
void gradient_add_broadcast(gradient_builder *builder, const graph_node *node, graph_value *input,
                            graph_value *term);

/* A constant list of the sizes. */
graph_value *gradient_list(gradient_builder *builder, shape list);

/* Appends a Reshape of `source`, named after `value`. */
graph_value *gradient_reshape(gradient_builder *builder, const graph_value *value,
                              graph_value *source, shape dims);

#endif
