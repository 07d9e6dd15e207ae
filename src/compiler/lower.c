/* Rewrites a quantized graph so that more of it runs on bytes. Dequantizers sink below the
 * operators that only move or pick values, and quantizers rise above them, towards the layers that
 * can take them in. Where the two meet and undo each other, both go. */
#include "compiler/lower.h"

#include "compiler/free_axes.h"
#include "fuse/chain.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/op.h"

#include <string.h>

/* A quantizer rises past at most this many nodes. */
#define RISE_LIMIT 8

/* Appends a node like this conversion or Clip, from another input. Its output gets the type, and
 * the input's shape. */
static graph_value *convert_like(graph *network, const graph_node *pattern, graph_value *input,
                                 pare_type type) {
    graph_value *output =
        graph_apply(network, pattern->op, pattern->name, pattern->inputs, pattern->input_count);
    if (output == NULL || input == NULL) {
        return NULL;
    }
    node_redirect_input(network, output->producer, 0, input);
    output->tensor = (tensor){.type = type, .shape = input->tensor.shape};
    output->varying_axes = input->varying_axes;
    return output;
}

/* For a conversion with a scale for each channel: makes the channels those of this axis of its
 * input, and keeps as many of its scales and zero points as that has, from `first` on. */
static void select_channels(graph *network, graph_node *conversion, int axis, int64_t first) {
    if (conversion == NULL) {
        return;
    }
    const int64_t count = op_input(conversion, 0)->shape.dims[axis];
    node_set_int(network, conversion, "axis", axis);
    for (size_t i = 1; i < conversion->input_count; i++) {
        const tensor *all = op_input(conversion, i);
        if (all != NULL) {
            conversion->inputs[i] =
                graph_add_constant(network, conversion->name, all->type, SHAPE(count),
                                   (char *)all->data + (size_t)first * type_bytes(all->type));
        }
    }
}

static bool has_constant_settings(const graph_node *node) {
    bool is_constant = true;
    for (size_t i = 1; i < node->input_count; i++) {
        is_constant &= node->inputs[i] == NULL || value_is_constant(node->inputs[i]);
    }
    return is_constant;
}

/* Where a Slice with constant bounds starts along an axis; -1 unless it takes adjacent indices. */
static int64_t slice_start(const graph_node *node, int axis) {
    slice_region region;
    return has_constant_settings(node) && slice_read(node, &region, NULL) == PARE_OK &&
                   region.steps[axis] == 1 && region.sizes.dims[axis] > 0
               ? region.starts[axis]
               : -1;
}

/* Moves the bytes of its first inputs, and dequantizes afterwards. `axis` is that of the outputs'
 * channels, if those have a scale each. */
static void move_bytes(graph *network, graph_node *node, size_t input_count, int axis) {
    const graph_node *dequantizer = node->inputs[0]->producer;
    const bool cuts_channels =
        node->op == &op_split && op_axis(node, 0, op_output(node)->shape.rank) == axis;
    for (size_t i = 0; i < input_count; i++) {
        node_redirect_input(network, node, i, node->inputs[i]->producer->inputs[0]);
    }
    if (node->op == &op_pad) {
        node_set_input(network, node, 2, node_input(dequantizer, 2));
    }
    int64_t first_channel = node->op == &op_slice && axis != NO_AXIS ? slice_start(node, axis) : 0;
    for (size_t i = 0; i < node->output_count; i++) {
        graph_value *floats = node->outputs[i];
        graph_value *bytes = graph_add_value(network, floats->name);
        if (bytes == NULL) {
            return;
        }
        bytes->tensor = (tensor){.type = PARE_UINT8, .shape = floats->tensor.shape};
        bytes->producer = node;
        node->outputs[i] = bytes;
        graph_node *after = value_producer(convert_like(network, dequantizer, bytes, PARE_FLOAT32));
        node_replace_output(after, floats);
        if (axis != NO_AXIS) {
            select_channels(network, after, axis, first_channel);
            first_channel += cuts_channels ? floats->tensor.shape.dims[axis] : 0;
        }
    }
}

/* Where a node that moves values puts an axis whose indices it at most cuts; or NO_AXIS. */
static int axis_after(const graph_node *node, int axis) {
    if (node->op == &op_split || (node->op->pooling != POOLING_NONE && axis == 1) ||
        (node->op == &op_slice && slice_start(node, axis) >= 0)) {
        return axis;
    }
    const int routed = node->op->is_view || node->op == &op_transpose
                           ? node_route_axis(node, 0, axis).axis
                           : NO_AXIS;
    return routed == NO_AXIS || axis_is_free(node->outputs[0], routed) ? NO_AXIS : routed;
}

/* Whether the axis lasts through the views and Transposes that alone follow the node. If not, the
 * dequantizer would end up among them, and cut in two what is otherwise one copy or none. */
static bool axis_lasts(const graph_node *node, int axis) {
    const graph_node *next = value_sole_consumer(node->outputs[0]);
    while (axis != NO_AXIS && next != NULL && (next->op->is_view || next->op == &op_transpose)) {
        axis = axis_after(next, axis);
        next = value_sole_consumer(next->outputs[0]);
    }
    return axis != NO_AXIS;
}

static void sink_dequantizer(graph *network, graph_node *node) {
    const operand input =
        node_keeps_levels(node) ? wide_operand_behind(node->inputs[0]) : (operand){0};
    if (input.by_channel != NULL) {
        const int axis = axis_after(node, input.channel_axis);
        if (axis_lasts(node, axis) && has_constant_settings(input.by_channel)) {
            move_bytes(network, node, 1, axis);
        }
    } else if (input.is_quantized) {
        move_bytes(network, node, 1, NO_AXIS);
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
        move_bytes(network, node, node->input_count, NO_AXIS);
    }
}

/* Whether a Conv sets how many channels a value has, so that no input's shape can change that. */
static bool has_layer_channels(const graph_value *value) {
    const graph_node *maker = value->producer;
    while (maker != NULL && op_is_elementwise(maker->op) &&
           shape_equal(&op_input(maker, 0)->shape, &value->tensor.shape)) {
        maker = maker->inputs[0]->producer;
    }
    return maker != NULL && maker->op == &op_conv;
}

static bool joins_quantized_channels(const graph_node *node) {
    bool fits = node->op == &op_concat && op_axis(node, 0, op_output(node)->shape.rank) == 1;
    for (size_t i = 0; i < node->input_count && fits; i++) {
        const operand part = wide_operand_behind(node->inputs[i]);
        fits = part.is_quantized && (part.by_channel == NULL || part.channel_axis == 1) &&
               has_constant_settings(node->inputs[i]->producer) && has_layer_channels(part.value);
    }
    return fits;
}

/* The same for parts that differ, with a scale for each channel afterwards. Depthwise layers and
 * arithmetic read such bytes as they are. */
static void sink_below_mixed_concat(graph *network, graph_node *node) {
    if (!joins_quantized_channels(node)) {
        return;
    }
    const shape dims = SHAPE(op_output(node)->shape.dims[1]);
    graph_value *scales = graph_add_constant(network, node->name, PARE_FLOAT32, dims, NULL);
    graph_value *zero_points = graph_add_constant(network, node->name, PARE_UINT8, dims, NULL);
    if (scales == NULL || zero_points == NULL) {
        return;
    }
    int64_t channel = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        const operand part = wide_operand_behind(node->inputs[i]);
        for (size_t own = 0; own < (size_t)op_input(node, i)->shape.dims[1]; own++, channel++) {
            tensor_set(&scales->tensor, channel, operand_scale(&part, own));
            tensor_set_integer(&zero_points->tensor, channel, operand_zero_point(&part, own));
        }
    }
    const graph_value *floats = node->outputs[0];
    move_bytes(network, node, node->input_count, NO_AXIS);
    if (!network->memory.failed) {
        node_set_input(network, floats->producer, 1, scales);
        node_set_input(network, floats->producer, 2, zero_points);
        node_set_int(network, floats->producer, "axis", 1);
    }
}

static void drop_round_trip(graph *network, graph_node *node) {
    if (node->op != &op_quantize_linear || node->outputs[0]->is_output) {
        return;
    }
    const operand before = wide_operand_behind(node->inputs[0]);
    operand after;
    if (wide_operand_of_conversion(node, &after) && operands_round_alike(&before, &after)) {
        graph_bypass_node(network, node, node->inputs[0]->producer->inputs[0]);
    }
}

static bool have_same_data(const tensor *a, const tensor *b) {
    return a == b || (a != NULL && b != NULL && a->type == b->type &&
                      shape_count(&a->shape) == shape_count(&b->shape) &&
                      memcmp(a->data, b->data, tensor_bytes(a)) == 0);
}

/* Some quantizers give each reader of a tensor a QuantizeLinear of its own. With one in their
 * place, the tensor has one reader, and its layer can write the bytes. */
static void merge_twin(graph *network, graph_node *node) {
    const bool gives_bytes = op_output(node)->type == PARE_UINT8 &&
                             (node->op == &op_quantize_linear || node->op == &op_clip);
    if (!gives_bytes || node->outputs[0]->is_output || !has_constant_settings(node)) {
        return;
    }
    const graph_value *input = node->inputs[0];
    for (size_t i = 0; i < input->consumer_count && input->consumers[i] != node; i++) {
        const graph_node *twin = input->consumers[i];
        if (twin->op == node->op && !twin->is_removed && twin->inputs[0] == input &&
            has_constant_settings(twin) && have_same_data(op_input(twin, 1), op_input(node, 1)) &&
            have_same_data(op_input(twin, 2), op_input(node, 2)) &&
            node_int(twin, "axis", 1) == node_int(node, "axis", 1)) {
            graph_replace_uses(network, node->outputs[0], twin->outputs[0]);
            node->is_removed = true;
            return;
        }
    }
}

/* The node that alone reads the bytes, if it is a Clip with known bounds; or NULL. */
static graph_node *clip_after(const graph_value *bytes) {
    graph_node *clip = value_sole_consumer(bytes);
    int32_t least;
    int32_t most;
    return clip != NULL && byte_clip_bounds(clip, &least, &most) ? clip : NULL;
}

/* How many of the node's first inputs a quantizer after it can go to. Rounding keeps the order of
 * values, so the largest byte is that of the largest float. */
static size_t rising_input_count(const graph_node *node, const operand *output) {
    if (node->op == &op_concat) {
        bool has_fixed_channels = true;
        for (size_t i = 0; i < node->input_count && output->by_channel != NULL; i++) {
            has_fixed_channels &= !axis_is_free(node->inputs[i], output->channel_axis);
        }
        return has_fixed_channels ? node->input_count : 0;
    }
    const bool picks =
        node_only_moves(node) && (node->op->pooling != POOLING_NONE || node->op == &op_resize);
    return picks && output->by_channel == NULL && !operand_behind(node->inputs[0]).is_quantized;
}

/* Quantizes the inputs, and clips them as the output was to be. Returns whether it did. */
static bool raise_quantizer(graph *network, graph_node *node) {
    graph_node *after = node->is_removed ? NULL : value_sole_consumer(node->outputs[0]);
    operand output;
    if (after == NULL || after->op != &op_quantize_linear || !has_constant_settings(after) ||
        !wide_operand_of_conversion(after, &output) || rising_input_count(node, &output) == 0) {
        return false;
    }
    graph_node *clip = clip_after(after->outputs[0]);
    const int axis = output.channel_axis;
    const bool joins_channels = op_axis(node, 0, op_output(node)->shape.rank) == axis;
    int64_t first_channel = 0;
    for (size_t i = 0, count = rising_input_count(node, &output); i < count; i++) {
        graph_value *bytes = convert_like(network, after, node->inputs[i], PARE_UINT8);
        if (output.by_channel != NULL) {
            select_channels(network, value_producer(bytes), axis, first_channel);
            first_channel += joins_channels ? op_input(node, i)->shape.dims[axis] : 0;
        }
        node->inputs[i] = clip == NULL ? bytes : convert_like(network, clip, bytes, PARE_UINT8);
    }
    graph_node *last = clip == NULL ? after : clip;
    node_replace_output(node, last->outputs[0]);
    after->is_removed = last->is_removed = true;
    return true;
}

/* `is_last` says that no quantizer can rise any more, which would be better for a mixed Concat. */
static pare_status sink_and_merge(graph *network, bool is_last, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {
        sink_dequantizer, sink_below_concat, drop_round_trip, merge_twin, sink_below_mixed_concat};
    const size_t rewrite_count = ARRAY_COUNT(rewrites) - !is_last;
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        for (size_t k = 0; k < rewrite_count && !network->nodes[i]->is_removed; k++) {
            rewrites[k](network, network->nodes[i]);
            TRY(graph_check(network, error));
        }
    }
    return graph_tidy(network, error);
}

static bool has_conversion(const graph *network) {
    for (size_t i = 0; i < network->node_count; i++) {
        const op_def *op = network->nodes[i]->op;
        if (op == &op_quantize_linear || op == &op_dequantize_linear) {
            return true;
        }
    }
    return false;
}

pare_status lower_quantization(graph *network, pare_error *error) {
    TRY(lower_signed_activations(network, error));
    TRY(has_conversion(network) ? free_axes_mark(network, error) : PARE_OK);
    TRY(sink_and_merge(network, false, error));
    for (int round = 0; round < RISE_LIMIT; round++) {
        bool has_risen = false;
        const size_t node_count = network->node_count;
        for (size_t i = 0; i < node_count; i++) {
            has_risen |= raise_quantizer(network, network->nodes[i]);
            TRY(graph_check(network, error));
        }
        if (!has_risen) {
            break;
        }
        TRY(graph_tidy(network, error));
        TRY(sink_and_merge(network, false, error));
    }
    TRY(sink_and_merge(network, true, error));
    TRY(graph_refresh(network, error));
    return lower_byte_tops(network, error);
}
