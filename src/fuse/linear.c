/* Matches linear layers, whether their parameters are floats or integers behind DequantizeLinear.
 */
#include "fuse/linear.h"

#include "kernels/binary.h"
#include "ops/levels.h"
#include "ops/strides.h"

#include <math.h>

bool scaled_constant_of(const graph_value *value, scaled_constant *out) {
    const graph_node *node = value->producer;
    if (node == NULL || node->op != &op_dequantize_linear) {
        *out = (scaled_constant){.stored = &value->tensor};
        return value->tensor.data != NULL;
    }
    *out = (scaled_constant){&node->inputs[0]->tensor, &node->inputs[1]->tensor, op_input(node, 2),
                             op_axis(node, 1, value->tensor.shape.rank)};
    return out->stored->data != NULL && out->scales->data != NULL &&
           (out->zero_points == NULL || out->zero_points->data != NULL);
}

static bool is_per_tensor(const scaled_constant *source) {
    return source->scales == NULL || shape_count(&source->scales->shape) == 1;
}

float scaled_constant_scale(const scaled_constant *source, size_t filter) {
    const size_t index = is_per_tensor(source) ? 0 : filter;
    return source->scales == NULL ? 1 : ((float *)source->scales->data)[index];
}

int64_t scaled_constant_zero_point(const scaled_constant *source, size_t filter) {
    const int64_t index = is_per_tensor(source) ? 0 : (int64_t)filter;
    return source->zero_points == NULL ? 0 : tensor_get_integer(source->zero_points, index);
}

int linear_filter_axis(const graph_node *node) {
    return node->op == &op_conv || node_int(node, "transB", 0) ? 0 : 1;
}

size_t linear_output_channels(const graph_node *node) {
    return (size_t)(node->op == &op_conv_transpose
                        ? op_output(node)->shape.dims[1]
                        : node->inputs[1]->tensor.shape.dims[linear_filter_axis(node)]);
}

double linear_bias(const graph_match *found, size_t channel) {
    scaled_constant bias;
    if (found->bias == NULL || !scaled_constant_of(found->bias, &bias)) {
        return 0;
    }
    channel %= (size_t)shape_count(&bias.stored->shape);
    return (tensor_get(bias.stored, (int64_t)channel) -
            (double)scaled_constant_zero_point(&bias, channel)) *
           scaled_constant_scale(&bias, channel);
}

double linear_integer_bias(const graph_match *found, size_t channel, float sum_scale) {
    return rint(linear_bias(found, channel) / sum_scale);
}

/* Whether the node applies constant filters, and has one bias for all of them or one for each. */
static bool is_linear_layer(const graph_node *node, const graph_value *bias) {
    bool is_plain_product = (node->op == &op_gemm || node->op == &op_matmul) &&
                            node->inputs[1]->tensor.shape.rank == 2 &&
                            !node_int(node, "transA", 0) && node_float(node, "alpha", 1) == 1 &&
                            node_float(node, "beta", 1) == 1;
    bool is_layer = node->op == &op_conv || node->op == &op_conv_transpose || is_plain_product;
    scaled_constant source;
    if (!is_layer || op_output(node)->type != PARE_FLOAT32 ||
        shape_count(&node->inputs[0]->tensor.shape) == 0 ||
        !scaled_constant_of(node->inputs[1], &source) ||
        !(is_per_tensor(&source) || source.axis == linear_filter_axis(node))) {
        return false;
    }
    if (bias == NULL) {
        return true;
    }
    const shape *dims = &bias->tensor.shape;
    bool is_per_channel = (size_t)shape_count(dims) == linear_output_channels(node) &&
                          shape_row_length(dims) == shape_count(dims);
    return scaled_constant_of(bias, &source) && (is_per_channel || shape_count(dims) == 1) &&
           (is_per_tensor(&source) || source.axis == dims->rank - 1);
}

/* Whether the input and the weights are bytes, and no sum with its bias can pass an int32. */
static bool suits_integers(const graph_match *found) {
    const graph_node *node = found->inner.core;
    const operand *input = &found->inputs[LINEAR_INPUT];
    scaled_constant weights;
    if (!input->is_quantized || !scaled_constant_of(node->inputs[1], &weights) ||
        weights.scales == NULL || type_bytes(weights.stored->type) != 1) {
        return false;
    }
    size_t channels = linear_output_channels(node);
    int64_t depth = shape_count(&weights.stored->shape) / (int64_t)channels;
    size_t stored_count = (size_t)weights.stored->shape.dims[linear_filter_axis(node)];
    int64_t middle = weights.stored->type == PARE_UINT8 ? 128 : 0;
    for (size_t channel = 0; channel < channels; channel++) {
        size_t filter = channel % stored_count;
        double largest_weight =
            128 + fabs((double)(scaled_constant_zero_point(&weights, filter) - middle));
        double offset = linear_integer_bias(found, channel,
                                            input->scale * scaled_constant_scale(&weights, filter));
        if (!(fabs(offset) + (double)depth * UINT8_MAX * largest_weight <= INT32_MAX)) {
            return false;
        }
    }
    return true;
}

/* MatMul has no bias, so exporters add one. */
static const graph_node *core_under_bias(const graph_node *node, const graph_value **bias) {
    for (size_t side = 0; side < 2 && node->op == &op_add; side++) {
        const graph_node *maker = private_producer(node->inputs[side]);
        if (maker != NULL && maker->op == &op_matmul &&
            shape_equal(&op_output(maker)->shape, &op_output(node)->shape) &&
            is_linear_layer(maker, node->inputs[1 - side])) {
            *bias = node->inputs[1 - side];
            return maker;
        }
    }
    *bias = node_input(node, 2);
    return node;
}

/* Sets the layer's input. A chain that ends in bytes must be computed in integers. */
static bool match_core(graph_match *found, const chain *fused) {
    if (fused->core == NULL) {
        return false;
    }
    found->inner = *fused;
    const graph_node *core = found->inner.core = core_under_bias(fused->core, &found->bias);
    if (!is_linear_layer(core, found->bias)) {
        return false;
    }
    found->inputs[LINEAR_INPUT] = operand_behind(core->inputs[0]);
    if (suits_integers(found)) {
        return true;
    }
    found->inputs[LINEAR_INPUT] = (operand){.value = core->inputs[0]};
    return !fused->output.is_quantized;
}

/* The sum of this term, if a convolution makes it, and the other, which is the residual. */
static bool match_term(graph_match *found, const graph_value *own, const graph_value *other) {
    bool is_quantized = found->chain.output.is_quantized;
    operand made = is_quantized ? operand_behind(own) : (operand){.value = own};
    found->inputs[LINEAR_RESIDUAL] =
        is_quantized ? operand_behind(other) : (operand){.value = other};
    const graph_node *maker = private_producer(made.value);
    if (private_producer(own) == NULL || maker == NULL || made.is_quantized != is_quantized ||
        found->inputs[LINEAR_RESIDUAL].is_quantized != is_quantized) {
        return false;
    }
    chain inner = chain_ending_at(maker);
    return chain_only_rounds(&inner) && inner.output.is_quantized == is_quantized &&
           inner.output.scale == made.scale && inner.output.zero_point == made.zero_point &&
           match_core(found, &inner) && found->inner.core->op != &op_conv_transpose;
}

bool match_linear(graph_match *found) {
    const graph_node *core = found->chain.core;
    return match_core(found, &found->chain) ||
           (core != NULL && is_plain_sum(core) &&
            (match_term(found, core->inputs[0], core->inputs[1]) ||
             match_term(found, core->inputs[1], core->inputs[0])));
}

static bool is_known_vector(const tensor *values, int64_t count) {
    return values->data != NULL && values->type == PARE_FLOAT32 &&
           shape_count(&values->shape) == count;
}

static bool match_binary_core(graph_match *found, const graph_node *core) {
    if (core == NULL || core->op != &op_conv || node_int(core, BINARY_ATTRIBUTE, 0) == 0) {
        return false;
    }
    const graph_node *weights = core->inputs[1]->producer;
    const int64_t filters = op_output(core)->shape.dims[1];
    found->inner.core = core;
    found->inputs[LINEAR_INPUT] = operand_behind(core->inputs[0]);
    return found->inputs[LINEAR_INPUT].is_quantized && weights != NULL &&
           weights->op == &op_dequantize_linear && op_input(weights, 0)->type == PARE_INT8 &&
           op_input(weights, 0)->data != NULL && is_known_vector(op_input(weights, 1), filters) &&
           (op_input(core, 2) == NULL || is_known_vector(op_input(core, 2), filters));
}

bool match_binary(graph_match *found) {
    const graph_node *last = found->last;
    if (last->op == &op_levels) {
        return op_output(last)->type == PARE_UINT8 && level_scale_of(last).steps <= CODE_LIMIT &&
               match_binary_core(found, private_producer(last->inputs[0]));
    }
    const graph_node *core = found->chain.core;
    if (core == NULL || found->chain.output.is_quantized || found->chain.has_curve) {
        return false;
    }
    for (size_t side = 0; side < 2 && is_plain_sum(core); side++) {
        if (match_binary_core(found, private_producer(core->inputs[side]))) {
            found->inputs[LINEAR_RESIDUAL].value = core->inputs[1 - side];
            return true;
        }
    }
    return match_binary_core(found, core);
}
