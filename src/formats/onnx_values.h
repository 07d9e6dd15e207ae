/* Reads ONNX's tensors, inputs and attributes. */
#ifndef PARE_FORMATS_ONNX_VALUES_H
#define PARE_FORMATS_ONNX_VALUES_H

#include "ops/graph.h"

#include <onnx.pb-c.h>

static inline const char *text_or_empty(const char *text) {
    return text == NULL ? "" : text;
}

/* External data is looked for beside model_path. */
pare_status onnx_read_constant(const char *model_path, graph *network,
                               const Onnx__TensorProto *source, graph_value **out,
                               pare_error *error);

pare_status onnx_read_input(graph *network, const Onnx__ValueInfoProto *source, graph_value **out,
                            pare_error *error);

/* Gives the node the source's value, under this name. */
pare_status onnx_read_attribute(graph *network, graph_node *node, const char *name,
                                const Onnx__AttributeProto *source, pare_error *error);

#endif
