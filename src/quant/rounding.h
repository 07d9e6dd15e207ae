/* Turns layers' weights into integers. */
#ifndef PARE_QUANT_ROUNDING_H
#define PARE_QUANT_ROUNDING_H

#include "compiler/observer.h"
#include "quant/plan.h"

/* Fills in plan->layers, in the graph's arena. Only adaptive rounding needs the source. A weight of
 * zero stays zero. Warns of filters that are all zeros. */
pare_status quant_round_layers(const model *subject, quant_plan *plan, const sample_source *source,
                               int thread_count, pare_error *error);

/* A layer's rounded weights as a constant of the scheme's type, with the zero point added. */
graph_value *quant_add_integers(graph *network, const quant_plan *plan, const graph_node *layer);

#endif
