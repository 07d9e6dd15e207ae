/* Brings a graph from the canonical opset to an older one. */
#ifndef PARE_PASSES_OPSET_H
#define PARE_PASSES_OPSET_H

#include "runtime/model.h"

#define OLDEST_WRITTEN_OPSET 11

/* Spells out the operators and settings that the opset lacks, or names the node for which it
 * cannot. Takes and leaves an inferred graph, which is still one of the canonical opset. */
pare_status pass_restrict_to_opset(graph *network, int opset, pare_error *error);

/* Gives the nodes of such a graph that opset's form. It can then only be written. */
pare_status pass_encode_for_opset(graph *network, int opset, pare_error *error);

#endif
