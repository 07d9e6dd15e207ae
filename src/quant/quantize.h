/* Rewrites a prepared model with standard ONNX operators for integers. */
#ifndef PARE_QUANT_QUANTIZE_H
#define PARE_QUANT_QUANTIZE_H

#include "quant/rounding.h"

/* Assembles a clone that shares the model's constants, with the chosen layers less those excluded,
 * by node index. Release *out whatever happens. */
pare_status quant_assemble_copy(const model *subject, const quant_choices *choices,
                                const bool *is_excluded, model *out, pare_error *error);

/* Places, rounds and assembles, on one thread and without data. `is_excluded` may be NULL. */
pare_status quantize_model(model *subject, const quant_profile *profile, const quant_scheme *scheme,
                           const bool *is_excluded, pare_error *error);

/* The same with made-up ranges, on which no kernel's time depends. */
pare_status quantize_for_timing(model *subject, pare_error *error);

/* The pieces, for graphs that only imitate a quantized model. */

/* The floats that a tensor's integers stand for: QuantizeLinear, then DequantizeLinear. */
graph_value *quant_round_tensor(graph *network, const quant_choices *choices, graph_value *floats,
                                const graph_value *placed_like);

/* Gives a layer the rounded parameters of another, or its own. */
void quant_replace_parameters(graph *network, const quant_choices *choices, graph_node *layer,
                              const graph_node *rounded_like);

/* Appends nodes that do the layer's work in integers, on an input that gets its range anew on each
 * run. Returns their float result. */
graph_value *quant_add_dynamic_layer(graph *network, const quant_choices *choices,
                                     const graph_node *layer);

#endif
