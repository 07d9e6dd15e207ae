/* What users call nodes and parameters. */
#ifndef PARE_GRAPH_NAMES_H
#define PARE_GRAPH_NAMES_H

#include "ops/graph.h"

/* The path of the PyTorch module that a node came from. Its exporter's
 * "/layer1/layer1.0/conv1/Conv" gives "layer1.0.conv1"; a layer with the weights "fc.weight" gives
 * "fc"; any other node gives its own name. */
typedef struct module_name {
    char text[256];
} module_name;

module_name node_module_name(const graph_node *node);

/* The class of that module, such as "Conv2d"; or else the operator's name. */
const char *node_module_type(const graph_node *node);

/* By its own name, or its module's. */
bool layer_is_called(const graph_node *layer, const char *name);

/* Whether one of the names or shell patterns fits the node's name, or its module's. */
bool layer_matches(const graph_node *layer, const char *const *patterns, size_t count);

/* For --exclude: fails unless each fits some layer. */
pare_status layers_check_patterns(const graph *network, const char *const *patterns, size_t count,
                                  pare_error *error);

#endif
