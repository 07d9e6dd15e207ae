/* Runs the nodes of a graph's tail, whose shapes depend on the data. */
#ifndef PARE_RUNTIME_PLAN_TAIL_H
#define PARE_RUNTIME_PLAN_TAIL_H

#include "runtime/plan/plan.h"

/* The state of such a node's operation. Gives the outputs their first memory. */
void *tail_reserve(plan *work, const graph_node *node);

/* Infers the node from this run's inputs, finds room for its outputs, and computes them. */
pare_status tail_run(plan *work, const operation *next, pare_error *error);

#endif
