/* Dynamic quantization, in which a layer's input gets its range anew on each run. */
#ifndef PARE_QUANT_DYNAMIC_H
#define PARE_QUANT_DYNAMIC_H

#include "quant/plan.h"

/* Appends nodes that do the layer's work in integers, and returns their float result. */
graph_value *dynamic_add_layer(graph *network, const quant_plan *plan, const graph_node *layer);

#endif
