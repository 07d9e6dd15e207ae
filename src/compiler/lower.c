/* Rewrites a quantized graph so that more of it runs on bytes.
 *
 * The kernels take uint8, so int8 activations are raised by 128. Operators that only move or pick
 * values are then taken out from between their conversions. */
#include "compiler/lower.h"

#include "fuse/chain.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/infer.h"
#include "ops/op.h"

#define SIGN_OFFSET 128

/* Appends a node like this conversion or Clip, from another input. Its output gets the type, and
 * the input's shape. */
static graph_value *convert_like(graph *network, const graph_node *pattern, graph_value *input,
                                 pare_type type) {
    graph_value *output =
        graph_apply(network, pattern->op, pattern->name, pattern->inputs, pattern->input_count);
    if (output == NULL || input == NULL) {
        return NULL;
    }
    output->producer->inputs[0] = input;
    value_add_consumer(network, input, output->producer);
    output->tensor = (tensor){.type = type, .shape = input->tensor.shape};
    return output;
}

/* The same bytes as the other of int8 and uint8. The engine does this with a table. */
static graph_value *change_sign(graph *network, graph_value *bytes) {
    bool is_signed = bytes->tensor.type == PARE_INT8;
    graph_value *one = graph_add_constant(network, "one", PARE_FLOAT32, (shape){0}, &(float){1});
    graph_value *zero_points[] = {
        graph_add_constant(network, "middle", PARE_UINT8, (shape){0}, &(uint8_t){SIGN_OFFSET}),
        graph_add_constant(network, "zero", PARE_INT8, (shape){0}, NULL)};
    graph_value *floats = graph_apply(network, &op_dequantize_linear, bytes->name,
                                      INPUTS(bytes, one, zero_points[is_signed]));
    return graph_apply(network, &op_quantize_linear, bytes->name,
                       INPUTS(floats, one, zero_points[!is_signed]));
}

/* Whether an input is left out, or an int8 constant. */
static bool can_raise(const graph_node *node, size_t index) {
    const graph_value *input = node_input(node, index);
    return input == NULL || (value_is_constant(input) && input->tensor.type == PARE_INT8);
}

/* Replaces such an input with uint8 of this shape. One that is left out stands for zeros. */
static void raise_constant(graph *network, graph_node *node, size_t index, shape dims) {
    const tensor *given = op_input(node, index);
    graph_value *raised = graph_add_constant(network, node->name, PARE_UINT8, dims, NULL);
    for (int64_t i = 0; raised != NULL && i < shape_count(&dims); i++) {
        tensor_set_integer(&raised->tensor, i,
                           SIGN_OFFSET + (given == NULL ? 0 : tensor_get_byte(given, i)));
    }
    node_set_input(network, node, index, raised);
}

/* The zero points of a conversion, or the bounds of a Clip. */
static void raise_settings(graph *network, graph_node *node) {
    if (node->op != &op_clip) {
        raise_constant(network, node, 2, op_input(node, 1)->shape);
        return;
    }
    for (size_t i = 1; i < node->input_count; i++) {
        if (node->inputs[i] != NULL) {
            raise_constant(network, node, i, (shape){0});
        }
    }
}

/* The node's outputs become uint8. Their old values are made from those, in case anything else
 * reads them. */
static void raise_outputs(graph *network, graph_node *node, graph_value **raised) {
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *old = node->outputs[i];
        graph_value *bytes = raised[old->index] = graph_add_value(network, old->name);
        if (bytes != NULL) {
            bytes->tensor.type = PARE_UINT8;
            bytes->producer = node;
            node->outputs[i] = bytes;
            node_replace_output(value_producer(change_sign(network, bytes)), old);
        }
    }
}

static void raise_node(graph *network, graph_node *node, graph_value **raised) {
    if (node->op == &op_quantize_linear) {
        if (op_output(node)->type == PARE_INT8 && can_raise(node, 2) &&
            op_input(node, 0)->data == NULL) {
            raise_settings(network, node);
            raise_outputs(network, node, raised);
        }
        return;
    }
    size_t count = node->op == &op_concat ? node->input_count : 1;
    bool dequantizes = node->op == &op_dequantize_linear && can_raise(node, 2);
    bool clips = node->op == &op_clip && can_raise(node, 1) && can_raise(node, 2);
    bool is_raised = dequantizes || clips || node->op == &op_concat ||
                     node->op->reads_only_shapes || node_only_moves(node);
    for (size_t i = 0; i < count && is_raised; i++) {
        is_raised = raised[node->inputs[i]->index] != NULL;
    }
    for (size_t i = 0; i < count && is_raised; i++) {
        node->inputs[i] = raised[node->inputs[i]->index];
    }
    if (is_raised && (dequantizes || clips)) {
        raise_settings(network, node);
    }
    if (is_raised && !dequantizes && !node->op->reads_only_shapes) {
        raise_outputs(network, node, raised);
    }
}

static pare_status raise_signed_activations(graph *network, pare_error *error) {
    size_t node_count = network->node_count;
    graph_value **raised =
        arena_allocate(&network->memory, network->value_count, sizeof(graph_value *));
    for (size_t i = 0; i < network->input_count && raised != NULL; i++) {
        if (network->inputs[i]->tensor.type == PARE_INT8) {
            raised[network->inputs[i]->index] = change_sign(network, network->inputs[i]);
        }
    }
    for (size_t i = 0; i < node_count && raised != NULL; i++) {
        raise_node(network, network->nodes[i], raised);
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}

/* Moves the bytes of its first inputs, and dequantizes afterwards. */
static void move_bytes(graph *network, graph_node *node, size_t input_count) {
    const graph_node *dequantizer = node->inputs[0]->producer;
    for (size_t i = 0; i < input_count; i++) {
        node->inputs[i] = node->inputs[i]->producer->inputs[0];
        value_add_consumer(network, node->inputs[i], node);
    }
    if (node->op == &op_pad) {
        node_set_input(network, node, 2, node_input(dequantizer, 2));
    }
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *floats = node->outputs[i];
        graph_value *bytes = graph_add_value(network, floats->name);
        if (bytes != NULL) {
            bytes->tensor = (tensor){.type = PARE_UINT8, .shape = floats->tensor.shape};
            bytes->producer = node;
            node->outputs[i] = bytes;
            node_replace_output(
                value_producer(convert_like(network, dequantizer, bytes, PARE_FLOAT32)), floats);
        }
    }
}

static void sink_dequantizer(graph *network, graph_node *node) {
    if (node_keeps_levels(node) && operand_behind(node->inputs[0]).is_quantized) {
        move_bytes(network, node, 1);
    }
}

/* Joins the bytes of parts that all have the same scale and zero point, and dequantizes afterwards.
 */
static void sink_below_concat(graph *network, graph_node *node) {
    bool is_alike = node->op == &op_concat;
    for (size_t i = 0; i < node->input_count && is_alike; i++) {
        const operand part = operand_behind(node->inputs[i]);
        const operand first = operand_behind(node->inputs[0]);
        is_alike =
            part.is_quantized && part.scale == first.scale && part.zero_point == first.zero_point;
    }
    if (is_alike) {
        move_bytes(network, node, node->input_count);
    }
}

/* The bytes that the quantizer would only make again from this value, or NULL. */
static graph_value *undone_source(const graph_node *quantizer, const graph_value *value) {
    operand before = operand_behind(value);
    operand after;
    bool undoes = before.is_quantized && operand_of_conversion(quantizer, &after) &&
                  before.scale == after.scale && before.zero_point == after.zero_point;
    return undoes ? value->producer->inputs[0] : NULL;
}

/* The node that alone reads the bytes, if it is a Clip with known bounds; or NULL. */
static graph_node *clip_after(const graph_value *bytes) {
    graph_node *clip = value_sole_consumer(bytes);
    int32_t least;
    int32_t most;
    return clip != NULL && byte_clip_bounds(clip, &least, &most) ? clip : NULL;
}

/* Quantizes the parts, clips them as the whole was to be, and joins their bytes. */
static void hoist_quantizer(graph *network, graph_node *node) {
    graph_node *after = node->op == &op_concat ? value_sole_consumer(node->outputs[0]) : NULL;
    if (after == NULL || after->op != &op_quantize_linear ||
        !operand_of_conversion(after, &(operand){0})) {
        return;
    }
    graph_node *clip = clip_after(after->outputs[0]);
    for (size_t i = 0; i < node->input_count; i++) {
        graph_value *bytes = undone_source(after, node->inputs[i]);
        bytes = bytes != NULL ? bytes : convert_like(network, after, node->inputs[i], PARE_UINT8);
        node->inputs[i] = clip == NULL ? bytes : convert_like(network, clip, bytes, PARE_UINT8);
    }
    graph_node *last = clip == NULL ? after : clip;
    node_replace_output(node, last->outputs[0]);
    after->is_removed = last->is_removed = true;
}

static void drop_round_trip(graph *network, graph_node *node) {
    graph_value *bytes =
        node->op == &op_quantize_linear ? undone_source(node, node->inputs[0]) : NULL;
    if (bytes != NULL && !node->outputs[0]->is_output) {
        graph_bypass_node(network, node, bytes);
    }
}

pare_status lower_quantization(graph *network, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {sink_dequantizer, hoist_quantizer,
                                                              sink_below_concat, drop_round_trip};

    TRY(raise_signed_activations(network, error));
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        for (size_t k = 0; k < ARRAY_COUNT(rewrites) && !network->nodes[i]->is_removed; k++) {
            rewrites[k](network, network->nodes[i]);
        }
        TRY(graph_check(network, error));
    }
    TRY(graph_refresh(network, error));
    return lower_byte_tops(network, error);
}
