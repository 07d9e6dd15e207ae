/* Binarize: weights -> their signs times their mean magnitude, where the sign of 0 is +1. With an
 * "axis", each index of that has a mean of its own. It is folded before an engine is made, and
 * passes/low_bit_onnx.h writes it in ONNX's operators. */
#ifndef PARE_GRAPH_BINARIZE_H
#define PARE_GRAPH_BINARIZE_H

#include "ops/levels.h"

extern const op_def op_binarize;

/* Whether it has a Binarize or a Levels node. */
bool graph_is_low_bit(const graph *network);

/* Whether the outputs hold nothing but values of the first input, and zeros. */
bool node_keeps_levels(const graph_node *node);

/* Whether a layer's constant float weights have one magnitude in each filter. Unless its input is
 * rounded, filters so plain that a float model may have them by chance or design do not count. */
bool layer_has_binary_weights(const graph_node *layer, bool reads_levels);

/* Puts a Binarize node between a layer and its weights. */
void layer_binarize(graph *network, graph_node *layer, bool scales_channels);

/* Gives binary weights back the Binarize that was folded into them, so that training keeps them. */
pare_status graph_restore_binarize(graph *network, pare_error *error);

/* The weights that training changes, for a value that Binarize makes of them; else the value. */
static inline graph_value *value_unbinarized(graph_value *value) {
    const graph_node *maker = value_producer(value);
    return maker != NULL && maker->op == &op_binarize ? maker->inputs[0] : value;
}

#endif
