/* Moves Shape nodes to the other side of QuantizeLinear and DequantizeLinear. */
#include "compiler/shape_readers.h"

#include "fuse/chain.h"
#include "graph/edit.h"
#include "ops/op.h"

/* A quantizer with a computed scale might itself follow from the shape. */
static bool can_stand_in(const graph_node *node) {
    if (op_output(node)->data != NULL || node_is_in_tail(node)) {
        return false;
    }
    return node->op == &op_dequantize_linear ||
           (node->op == &op_quantize_linear && private_producer(node->inputs[0]) != NULL &&
            value_is_constant(node->inputs[1]) &&
            (node_input(node, 2) == NULL || value_is_constant(node->inputs[2])));
}

/* Returns whether any node was changed. */
static bool read_shapes_from_bytes(const graph_node *conversion) {
    const bool quantizes = conversion->op == &op_quantize_linear;
    const graph_value *floats = quantizes ? conversion->inputs[0] : conversion->outputs[0];
    bool has_changed = false;
    for (size_t i = 0; i < floats->consumer_count; i++) {
        graph_node *reader = floats->consumers[i];
        if (reader->op == &op_shape && reader->inputs[0] == floats) {
            reader->inputs[0] = quantizes ? conversion->outputs[0] : conversion->inputs[0];
            has_changed = true;
        }
    }
    return has_changed;
}

pare_status shape_readers_prefer_bytes(graph *network, pare_error *error) {
    bool has_changed = false;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_eye_like) {
            /* Otherwise it takes the type of what it reads. */
            node_set_int(network, node, "dtype", op_output(node)->type);
        }
        has_changed |= can_stand_in(node) && read_shapes_from_bytes(node);
    }
    return has_changed ? graph_refresh(network, error) : PARE_OK;
}
