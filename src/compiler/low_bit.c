/* Gives a low-bit graph the form that the engine's binary kernels take.
 *
 * Binary weights are known by their values, so it does not matter how a file made them, or whether
 * batch norm was folded into them: a negative scale turns the signs round, and one of zero leaves a
 * magnitude of zero. */
#include "compiler/lower.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/infer.h"
#include "ops/levels.h"
#include "runtime/layers/convolution.h"

#include <math.h>

/* The levels that all of a value's elements lie on; `steps` is 0 if there are none. */
typedef struct value_levels {
    level_scale scale;
    bool is_packed;
} value_levels;

static size_t moved_input_count(const graph_node *node) {
    return node->op == &op_concat ? node->input_count : node_keeps_levels(node) ? 1 : 0;
}

static void follow_levels(const graph_node *node, value_levels *levels) {
    level_scale scale = {0};
    if (node->op == &op_levels && op_output(node)->type == PARE_FLOAT32) {
        scale = level_scale_of(node);
    }
    for (size_t i = 0; i < moved_input_count(node); i++) {
        const level_scale own = levels[node->inputs[i]->index].scale;
        scale =
            i == 0 || (own.steps == scale.steps && own.top == scale.top) ? own : (level_scale){0};
    }
    for (size_t i = 0; i < node->output_count; i++) {
        levels[node->outputs[i]->index].scale = scale;
    }
}

static void store_as_signs(graph *network, graph_node *node) {
    const graph_value *weights = node->inputs[1];
    const filter_layout filters = layer_filter_layout(node);
    graph_value *signs =
        graph_add_constant(network, weights->name, PARE_INT8, weights->tensor.shape, NULL);
    graph_value *sizes =
        graph_add_constant(network, weights->name, PARE_FLOAT32, SHAPE(filters.count), NULL);
    for (int64_t filter = 0; filter < filters.count && !network->memory.failed; filter++) {
        for (int64_t i = 0; i < filters.size; i++) {
            const int64_t at = filter_element(filters, filter, i);
            const float weight = ((const float *)weights->tensor.data)[at];
            ((int8_t *)signs->tensor.data)[at] = weight < 0 ? -1 : 1;
            ((float *)sizes->tensor.data)[filter] = fabsf(weight);
        }
    }
    const int axis = rules_of(node)->filter_axis(node);
    node->inputs[1] =
        graph_apply(network, &op_dequantize_linear, weights->name, INPUTS(signs, sizes));
    node_set_int(network, value_producer(node->inputs[1]), "axis", axis);
}

/* The INT8 kernels would round the bias to a whole sum, which with so few levels moves thresholds.
 */
static void add_bias_afterwards(graph *network, graph_node *node) {
    graph_value *bias = node_input(node, 2);
    if (!value_is_constant(bias) || node_float(node, "beta", 1) != 1) {
        return;
    }
    if (op_output(node)->shape.rank == 4) {
        bias = graph_add_constant(network, bias->name, PARE_FLOAT32,
                                  SHAPE(shape_count(&bias->tensor.shape), 1, 1), bias->tensor.data);
    }
    graph_value *output = node->outputs[0];
    node->input_count = 2;
    node_replace_output(node, graph_add_value(network, node->name));
    node_add_output(network,
                    graph_add_node(network, &op_add, node->name, INPUTS(node->outputs[0], bias)),
                    output);
}

static void lower_layer(graph *network, graph_node *node, value_levels *input) {
    const int steps = input->scale.steps;
    if (!layer_has_binary_weights(node, steps > 0) ||
        (steps == 0 && operand_behind(node->inputs[0]).is_quantized)) {
        return;
    }
    const bool is_binary =
        node->op == &op_conv && steps > 0 && steps <= CODE_LIMIT && binary_takes_shape(node);
    store_as_signs(network, node);
    if (is_binary) {
        node_set_int(network, node, BINARY_ATTRIBUTE, 1);
        input->is_packed = true;
    } else if (steps > 0) {
        add_bias_afterwards(network, node);
    }
}

static void give_codes(graph *network, graph_node *node, bool is_packed) {
    graph_value *output = node->outputs[0];
    const float spacing = level_scale_of(node).spacing;
    node_set_int(network, node, "gives_codes", 1);
    node_set_int(network, node, PACKING_ATTRIBUTE, is_packed);
    node_replace_output(node, graph_add_value(network, node->name));
    graph_value *scale = graph_add_constant(network, "spacing", PARE_FLOAT32, (shape){0}, &spacing);
    node_add_output(
        network,
        graph_add_node(network, &op_dequantize_linear, node->name, INPUTS(node->outputs[0], scale)),
        output);
}

pare_status lower_low_bit(graph *network, pare_error *error) {
    value_levels *levels = arena_allocate(&network->memory, network->value_count, sizeof *levels);
    TRY(graph_check(network, error));
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        follow_levels(network->nodes[i], levels);
    }
    for (size_t i = node_count; i-- > 0;) {
        graph_node *node = network->nodes[i];
        const value_levels output = levels[node->outputs[0]->index];
        const bool takes_bytes = node->op == &op_max_pool || node->op == &op_pad;
        for (size_t k = 0; k < moved_input_count(node) && !takes_bytes; k++) {
            levels[node->inputs[k]->index].is_packed |= output.is_packed;
        }
        if (node->op == &op_levels && output.scale.steps > 0) {
            give_codes(network, node, output.is_packed);
        } else if (layer_weights(node) != NULL) {
            lower_layer(network, node, &levels[node->inputs[0]->index]);
        }
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
