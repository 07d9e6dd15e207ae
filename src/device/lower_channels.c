/* Kernel calls for batch norm, with the adds and clamps around it, and for sums by channel.
 *
 * A fused group is lowered where its last node stands. That node looks back at those which deferred
 * their work to it. */
#include "device/lower.h"

static bool has_channels(const listing *self, const graph_value *value) {
    return is_image(self, value) || rank_of(value) == 2;
}

static bool is_normalization(const listing *self, const graph_node *node) {
    return node != NULL && node->op == &op_batch_normalization &&
           has_channels(self, node->outputs[0]);
}

static bool is_even_add(const graph_node *node) {
    return node != NULL && node->op == &op_add &&
           shape_equal(&op_input(node, 0)->shape, &op_input(node, 1)->shape);
}

static bool is_clamp(const graph_node *node) {
    float low;
    float high;
    return node != NULL && clamp_bounds(node, &low, &high);
}

/* Whether the node sums its input 1 for each channel. */
static bool is_channel_sum(const listing *self, const graph_node *node) {
    if (node->op == &op_batch_norm_parameter_gradient) {
        return has_channels(self, node->inputs[1]);
    }
    if (node->op != &op_broadcast_gradient || !has_channels(self, node->inputs[1])) {
        return false;
    }
    const shape source = broadcast_gradient_source(node);
    const int64_t channels = op_input(node, 1)->shape.dims[1];
    return source.dims[1] == channels && shape_count(&source) == channels;
}

bool is_deferred(const listing *self, const graph_node *node) {
    if (node == NULL || node->outputs[0]->is_output || node->outputs[0]->consumer_count == 0) {
        return false;
    }
    const graph_value *output = node->outputs[0];
    const graph_node *reader = output->consumers[0];
    if (node->op == &op_clamp_gradient) {
        return is_channel_sum(self, reader) && reader->inputs[1] == output;
    }
    if (output->consumer_count != 1) {
        return false;
    }
    if (is_normalization(self, node) && is_even_add(reader)) {
        /* An add takes in one normalization: that of its first input, if it can. */
        const graph_value *first = reader->inputs[0];
        return first == output || !is_normalization(self, first->producer) ||
               value_sole_consumer(first) == NULL;
    }
    if (is_even_add(node) && reader->op == &op_clamp_gradient) {
        return reader->inputs[1] == output && !is_normalization(self, node->inputs[0]->producer) &&
               !is_normalization(self, node->inputs[1]->producer);
    }
    return (is_normalization(self, node) || is_even_add(node)) && is_clamp(reader) &&
           reader->inputs[0] == output;
}

/* The producer of a node's input, if that left its work to this node. */
static const graph_node *deferred_input(const listing *self, const graph_node *node, size_t index) {
    const graph_value *input = node->inputs[index];
    return is_deferred(self, input->producer) && input->consumers[0] == node ? input->producer
                                                                             : NULL;
}

bool lower_statistics(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *x = node->inputs[0];
    if (!has_channels(self, x)) {
        return false;
    }
    statistics_params statistics = {.x = listing_read(self, x, format_of(self, x))};
    statistics.mean = write_plain(self, node->outputs[0]);
    statistics.variance = write_plain(self, node->outputs[1]);
    APPEND_CALL(self, kind, statistics);
    return true;
}

/* If the last call only adds a convolution's bias to the value, and nothing else reads that, this
 * takes the call back and gives the bias to `norm`. Accepts NULL. */
static bool take_over_bias(listing *self, const graph_value *value, normalize_params *norm) {
    if (value == NULL || value_sole_consumer(value) == NULL || self->instruction_count == 0) {
        return false;
    }
    const instruction *last = &self->instructions[self->instruction_count - 1];
    if (last->node != value->producer || last->node->op != &op_conv ||
        last->kind != INSTRUCTION_CALL || last->call.kind != KERNEL_NORMALIZE) {
        return false;
    }
    norm->bias = ((const normalize_params *)last->call.params)->bias;
    self->instruction_count--;
    return true;
}

/* Any of BatchNormalization, Add and a clamp, in that order. */
bool lower_normalize(listing *self, const graph_node *node, kernel_kind kind) {
    if (!is_clamp(node) && !is_even_add(node) && !is_normalization(self, node)) {
        return false;
    }
    normalize_params norm = {.low = -INFINITY, .high = INFINITY};
    const graph_node *rest = node;
    const graph_value *x = NULL;
    const graph_value *addend = NULL;
    if (clamp_bounds(rest, &norm.low, &norm.high)) {
        x = rest->inputs[0];
        rest = deferred_input(self, rest, 0);
    }
    if (is_even_add(rest)) {
        const size_t side = deferred_input(self, rest, 1) != NULL ? 1 : 0;
        x = rest->inputs[side];
        addend = rest->inputs[1 - side];
        rest = deferred_input(self, rest, side);
    }
    if (rest != NULL) {
        x = rest->inputs[0];
        norm.scale = read_plain(self, rest->inputs[1]);
        norm.bias = read_plain(self, rest->inputs[2]);
        norm.mean = read_plain(self, rest->inputs[3]);
        norm.variance = read_plain(self, rest->inputs[4]);
        norm.epsilon = normalization_epsilon(rest);
    } else if (!take_over_bias(self, x, &norm)) {
        take_over_bias(self, addend, &norm);
    }

    /* The gradients of filters that two layers share are added as they are. */
    device_format format = norm.bias.region != NULL && rank_of(x) != 2
                               ? image_format(self)
                               : format_of(self, node->outputs[0]);
    const device_format home = listing_home(self, x, format).format;
    format = rest == NULL && home.layout == DEVICE_LAYOUT_FILTERS ? home : format;
    norm.x = listing_read(self, x, format);
    norm.addend = listing_read(self, addend, format);
    norm.y = listing_write(self, node->outputs[0], format);
    ALLOW_IN_PLACE(norm.y, norm.x, norm.addend);
    APPEND_CALL(self, kind, norm);
    return true;
}

/* A clamp's gradient, and the sum of two terms that may come before it. */
static gate_params read_gate(listing *self, const graph_node *node) {
    const graph_node *add = deferred_input(self, node, 1);
    const device_format format = format_of(self, node->outputs[0]);
    gate_params gate = {.low = node_float(node, "low", -INFINITY),
                        .high = node_float(node, "high", INFINITY)};
    gate.y = listing_read(self, node->inputs[0], format);
    gate.dy = listing_read(self, add == NULL ? node->inputs[1] : add->inputs[0], format);
    gate.addend = listing_read(self, add == NULL ? NULL : add->inputs[1], format);
    gate.dx = listing_write(self, node->outputs[0], format);
    return gate;
}

static gate_params without_gate(device_tensor dy) {
    return (gate_params){.dy = dy, .low = -INFINITY, .high = INFINITY};
}

bool lower_gate(listing *self, const graph_node *node, kernel_kind kind) {
    const gate_params gate = read_gate(self, node);
    ALLOW_IN_PLACE(gate.dx, gate.dy, gate.addend);
    APPEND_CALL(self, kind, gate);
    return true;
}

bool lower_channel_sum(listing *self, const graph_node *node, kernel_kind kind) {
    if (!is_channel_sum(self, node)) {
        return false;
    }
    const graph_node *clamp = deferred_input(self, node, 1);
    const device_format format = format_of(self, node->inputs[1]);
    gate_params gate = clamp != NULL ? read_gate(self, clamp)
                                     : without_gate(listing_read(self, node->inputs[1], format));
    if (node->op == &op_batch_norm_parameter_gradient) {
        gate.mean = read_plain(self, node->inputs[2]);
        gate.variance = read_plain(self, node->inputs[3]);
        gate.x = listing_read(self, node->inputs[0], format);
        gate.dscale = write_plain(self, node->outputs[0]);
        gate.epsilon = normalization_epsilon(node);
    }
    gate.dbias = write_plain(self, node->outputs[node->output_count - 1]);
    if (clamp != NULL) {
        ALLOW_IN_PLACE(gate.dx, gate.dy, gate.x, gate.addend);
    }
    APPEND_CALL(self, kind, gate);
    return true;
}

void append_row_sum(listing *self, device_tensor rows, int64_t length, const graph_value *sum) {
    gate_params gate = without_gate(rows);
    gate.dy.shape = SHAPE(shape_count(&rows.shape) / length, length);
    gate.dbias = write_plain(self, sum);
    APPEND_CALL(self, KERNEL_GATE_AND_SUM, gate);
}

/* The gradient of what was broadcast over leading axes alone. */
bool lower_row_sum(listing *self, const graph_node *node, kernel_kind kind) {
    (void)kind;
    const shape source = broadcast_gradient_source(node);
    const shape *dims = &op_input(node, 1)->shape;
    int first = 0;
    while (first < source.rank && source.dims[first] == 1) {
        first++;
    }
    const int64_t length = shape_count(&source);
    if (length == 0 || shape_count(dims) == 0 || length != shape_product(dims, first, dims->rank)) {
        return false;
    }
    append_row_sum(self, read_plain(self, node->inputs[1]), length, node->outputs[0]);
    return true;
}

bool lower_normalize_gradient(listing *self, const graph_node *node, kernel_kind kind) {
    if (!has_channels(self, node->outputs[0])) {
        return false;
    }
    const device_format format = format_of(self, node->outputs[0]);
    normalize_gradient_params norm = {.epsilon = normalization_epsilon(node)};
    norm.scale = read_plain(self, node->inputs[1]);
    norm.mean = read_plain(self, node->inputs[2]);
    norm.variance = read_plain(self, node->inputs[3]);
    norm.dscale = read_plain(self, node_input(node, 5));
    norm.dbias = read_plain(self, node_input(node, 6));
    norm.dy = listing_read(self, node->inputs[0], format);
    norm.x = listing_read(self, node_input(node, 4), format);
    norm.dx = listing_write(self, node->outputs[0], format);
    ALLOW_IN_PLACE(norm.dx, norm.dy, norm.x);
    APPEND_CALL(self, kind, norm);
    return true;
}
