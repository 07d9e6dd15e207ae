/* Recognizes instance, group and global response normalization, as exporters spell them. */
#include "fuse/image_norm.h"

#include "fuse/reduction.h"

static const graph_node *maker_if(const graph_value *value, const op_def *op) {
    return value->producer != NULL && value->producer->op == op ? value->producer : NULL;
}

/* The input that is no constant, of a node whose other input is one; otherwise NULL. */
static const graph_value *computed_input(const graph_node *node) {
    if (node->input_count != 2 ||
        (op_input(node, 0)->data == NULL) == (op_input(node, 1)->data == NULL)) {
        return NULL;
    }
    return node->inputs[op_input(node, 0)->data != NULL];
}

static const tensor *constant_input(const graph_node *node) {
    return op_input(node, op_input(node, 0)->data == NULL);
}

/* The value that a node scales or shifts by constants; NULL if it does anything else. */
static const graph_value *step_input(const graph_node *node) {
    if (node->op == &op_batch_normalization) {
        bool is_known = true;
        for (size_t i = 1; i < node->input_count; i++) {
            is_known &= op_input(node, i)->data != NULL;
        }
        return is_known ? node->inputs[0] : NULL;
    }
    const graph_value *input =
        node->op == &op_mul || node->op == &op_add ? computed_input(node) : NULL;
    return input != NULL && shape_equal(&input->tensor.shape, &op_output(node)->shape) ? input
                                                                                       : NULL;
}

static bool step_follows_channels(const graph_node *node, int channel_axis) {
    if (node->op == &op_batch_normalization) {
        return channel_axis == 1;
    }
    const shape *dims = &constant_input(node)->shape;
    const int axis = channel_axis - (op_output(node)->shape.rank - dims->rank);
    return shape_count(dims) == 1 || (axis >= 0 && dims->dims[axis] == shape_count(dims));
}

channel_affine image_norm_steps(const image_norm *norm, int64_t channel) {
    channel_affine total = {1, 0};
    for (size_t i = norm->step_count; i-- > 0;) {
        const graph_node *node = norm->steps[i];
        channel_affine step;
        if (node->op == &op_batch_normalization) {
            step = batch_normalization_affine(node, channel);
        } else {
            const tensor *numbers = constant_input(node);
            const double number = tensor_get(numbers, channel % shape_count(&numbers->shape));
            step = node->op == &op_mul ? (channel_affine){number, 0} : (channel_affine){1, number};
        }
        total =
            (channel_affine){total.factor * step.factor, total.offset * step.factor + step.offset};
    }
    return total;
}

/* `dims` is the shape of the result. The node's own channels are groups of that one's. */
static bool read_groups(const graph_node *node, const shape *dims, image_norm *out) {
    const shape *own = &op_output(node)->shape;
    if (dims->rank < 3 || dims->dims[0] != own->dims[0] || dims->dims[1] % own->dims[1] != 0) {
        return false;
    }
    out->core = node;
    out->group_count = (size_t)own->dims[1];
    out->epsilon = normalization_epsilon(node);
    out->channel_axis = 1;

    /* A dequantizer may stand on either side of the first Reshape. */
    out->input = operand_behind(node->inputs[0]);
    const graph_node *reshape = value_producer(out->input.value);
    if (!shape_equal(own, dims) && reshape != NULL && reshape->op->is_view &&
        shape_equal(&op_input(reshape, 0)->shape, dims)) {
        out->input.value = reshape->inputs[0];
        out->input = out->input.is_quantized ? out->input : operand_behind(out->input.value);
    }
    out->is_flat = !shape_equal(&out->input.value->tensor.shape, dims);
    return true;
}

/* Whether the gate is n / (the mean of n + epsilon), where n is the L2 norm of each of x's
 * channels.
 */
static bool read_response(const graph_value *x, const graph_value *gate, image_norm *out) {
    const graph_node *quotient = maker_if(gate, &op_div);
    const graph_node *root = quotient == NULL ? NULL : maker_if(quotient->inputs[0], &op_sqrt);
    const graph_node *sum = root == NULL ? NULL : maker_if(root->inputs[0], &op_reduce_sum);
    const graph_node *raised = sum == NULL ? NULL : maker_if(quotient->inputs[1], &op_add);
    if (x == NULL || raised == NULL || computed_input(raised) == NULL ||
        x->tensor.shape.rank != 4 || squared_value(sum->inputs[0]->producer) != x) {
        return false;
    }
    const graph_node *mean = maker_if(computed_input(raised), &op_reduce_mean);
    const unsigned axes = reduce_axes(sum);
    out->channel_axis = axes == (1U << 1 | 1U << 2) ? 3 : 1;
    if (mean == NULL || mean->inputs[0] != root->outputs[0] ||
        reduce_axes(mean) != 1U << out->channel_axis ||
        (axes | reduce_axes(mean)) != (1U << 1 | 1U << 2 | 1U << 3) ||
        (axes & reduce_axes(mean)) != 0 || op_output(sum)->shape.rank != 4 ||
        op_output(mean)->shape.rank != 4 || gate->tensor.shape.rank != 4 ||
        shape_count(&constant_input(raised)->shape) != 1) {
        return false;
    }
    out->epsilon = (float)tensor_get(constant_input(raised), 0);
    out->input = operand_behind(x);
    return true;
}

/* The steps and the normalization that end in this node, which may be NULL. */
static bool read_normalized(const graph_node *node, const shape *dims, image_norm *out) {
    out->step_count = 0;
    while (node != NULL && out->step_count < CHANNEL_STEP_LIMIT && step_input(node) != NULL) {
        out->steps[out->step_count++] = node;
        node = private_producer(step_input(node));
    }
    if (node == NULL || op_output(node)->type != PARE_FLOAT32) {
        return false;
    }
    const graph_node *inner = node->op->is_view ? private_producer(node->inputs[0]) : node;
    bool fits = false;
    if (inner != NULL && inner->op == &op_instance_normalization) {
        fits = read_groups(inner, dims, out);
    } else if (node->op == &op_mul) {
        out->core = node;
        out->group_count = 0;
        out->is_flat = false;
        fits = read_response(node->inputs[0], node->inputs[1], out) ||
               read_response(node->inputs[1], node->inputs[0], out);
    }
    for (size_t i = 0; i < out->step_count && fits; i++) {
        fits = step_follows_channels(out->steps[i], out->channel_axis);
    }
    return fits;
}

bool image_norm_of(const graph_match *found, image_norm *out) {
    const graph_node *last = found->last;
    const shape *dims = &op_output(last)->shape;
    *out = (image_norm){.ending = found->chain, .ending_node = last};

    /* In a quantized group normalization, the second Reshape moves bytes. */
    if (last->op->is_view && last->output_count == 1 && op_output(last)->type == PARE_UINT8) {
        const graph_node *quantizer = private_producer(last->inputs[0]);
        if (quantizer == NULL || quantizer->op != &op_quantize_linear) {
            return false;
        }
        out->ending = chain_ending_at(quantizer);
        out->ending_node = quantizer;
        const graph_node *core = out->ending.core;
        return core != NULL && core->op == &op_instance_normalization &&
               read_groups(core, dims, out);
    }
    const graph_node *core = out->ending.core;
    if (core == NULL || core->output_count != 1) {
        return false;
    }
    if (read_normalized(core, dims, out)) {
        return true;
    }
    for (size_t side = 0; side < 2 && is_plain_sum(core); side++) {
        if (read_normalized(private_producer(core->inputs[side]), dims, out)) {
            out->residual = operand_behind(core->inputs[1 - side]);
            return true;
        }
    }
    return false;
}

bool match_image_norm(graph_match *found) {
    image_norm norm;
    if (!image_norm_of(found, &norm)) {
        return false;
    }
    found->inputs[IMAGE_NORM_INPUT] = norm.input;
    found->inputs[IMAGE_NORM_RESIDUAL] = norm.residual;
    if (norm.group_count > 0) {
        found->inputs[IMAGE_NORM_SCALES].value = norm.core->inputs[1];
        found->inputs[IMAGE_NORM_BIASES].value = norm.core->inputs[2];
    }
    return true;
}
