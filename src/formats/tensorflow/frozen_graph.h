/* TensorFlow's frozen graphs: a GraphDef whose variables have become constants. */
#ifndef PARE_FORMATS_TENSORFLOW_FROZEN_GRAPH_H
#define PARE_FORMATS_TENSORFLOW_FROZEN_GRAPH_H

#include "runtime/model.h"

typedef struct name_list {
    const char **names;
    size_t count;
} name_list;

typedef struct frozen_request {
    const char *path;

    /* Tensors, as "node" or "node:1". Empty lists stand for the placeholders, and for the nodes
     * that nothing reads. */
    name_list inputs;
    name_list outputs;

    /* Called when the graph has its inputs and nothing else, to fix sizes that the file leaves
     * open. */
    pare_status (*size_inputs)(const void *user, graph *network, pare_error *error);
    const void *user;
} frozen_request;

bool frozen_graph_is(const char *path);

/* Inputs and outputs keep their layouts. Integers become int64. The caller releases *out, on
 * failure too. */
pare_status frozen_graph_load(const frozen_request *request, model *out, pare_error *error);

#endif
