/* Matches linear layers, whether their parameters are floats or integers behind DequantizeLinear.
 */
#include "fuse/linear.h"

#include "kernels/binary.h"
#include "ops/levels.h"
#include "ops/strides.h"
#include "ops/window.h"

#include <math.h>

/* With at most so many filters for each channel, every kernel set uses its depthwise method. Only
 * that one pads with a zero point for each channel. */
#define DEPTHWISE_MULTIPLIER_LIMIT 3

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

double scaled_constant_at(const scaled_constant *source, size_t index) {
    index %= (size_t)shape_count(&source->stored->shape);
    return (tensor_get(source->stored, (int64_t)index) -
            (double)scaled_constant_zero_point(source, index)) *
           scaled_constant_scale(source, index);
}

int linear_channel_axis(const graph_node *node) {
    return node->op == &op_gemm || node->op == &op_matmul ? op_output(node)->shape.rank - 1 : 1;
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
    return scaled_constant_at(&bias, channel);
}

size_t linear_input_channel(const graph_match *found, size_t channel) {
    const graph_node *core = found->inner.core;
    return found->inputs[LINEAR_INPUT].by_channel == NULL
               ? 0
               : channel / (linear_output_channels(core) / (size_t)conv_groups(core));
}

float linear_sum_scale(const graph_match *found, size_t channel) {
    scaled_constant weights;
    scaled_constant_of(found->inner.core->inputs[1], &weights);
    const size_t scale_count = (size_t)shape_count(&weights.scales->shape);
    return operand_scale(&found->inputs[LINEAR_INPUT], linear_input_channel(found, channel)) *
           scaled_constant_scale(&weights, channel % scale_count);
}

double linear_integer_bias(const graph_match *found, size_t channel) {
    return rint(linear_bias(found, channel) / linear_sum_scale(found, channel));
}

/* The largest magnitude that a sum of products can have, by the types and zero points alone. */
static double largest_product_sum(const graph_node *node, const scaled_constant *weights) {
    const int64_t middle = weights->stored->type == PARE_UINT8 ? 128 : 0;
    int64_t largest_shift = 0;
    for (int64_t i = 0, count = shape_count(&weights->scales->shape); i < count; i++) {
        const int64_t shift = scaled_constant_zero_point(weights, (size_t)i) - middle;
        largest_shift = MAX(largest_shift, MAX(shift, -shift));
    }
    const int64_t depth =
        shape_count(&weights->stored->shape) / (int64_t)linear_output_channels(node);
    return (double)depth * UINT8_MAX * (double)(128 + largest_shift);
}

bool linear_biases_fit(const graph_match *found) {
    const graph_node *core = found->inner.core;
    scaled_constant weights;
    scaled_constant_of(core->inputs[1], &weights);
    const double room = INT32_MAX - largest_product_sum(core, &weights);
    bool fits = node_int(core, FLOAT_BIAS_ATTRIBUTE, 0) == 0;
    for (size_t i = 0, count = linear_output_channels(core); i < count && fits; i++) {
        fits = fabs(linear_integer_bias(found, i)) <= room;
    }
    return fits;
}

/* Whether an operand of the shape of the layer's output has one scale, or one for each filter. */
static bool follows_filters(const operand *source, const graph_node *core) {
    return source->by_channel == NULL || source->channel_axis == linear_channel_axis(core);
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

/* The input can have a scale for each channel where each filter reads only one of them. */
static bool suits_channel_scales(const graph_match *found) {
    const graph_node *core = found->inner.core;
    if (core->op != &op_conv || op_input(core, 1)->shape.dims[1] != 1 ||
        found->inputs[LINEAR_INPUT].channel_axis != 1) {
        return false;
    }
    const int64_t groups = conv_groups(core);
    return operand_has_one_zero_point(&found->inputs[LINEAR_INPUT]) ||
           (groups > 1 && op_output(core)->shape.dims[1] / groups <= DEPTHWISE_MULTIPLIER_LIMIT);
}

/* Whether the input and the weights are bytes, and no sum can pass an int32. */
static bool suits_integers(const graph_match *found) {
    const graph_node *core = found->inner.core;
    const operand *input = &found->inputs[LINEAR_INPUT];
    scaled_constant weights;
    return input->is_quantized && (input->by_channel == NULL || suits_channel_scales(found)) &&
           scaled_constant_of(core->inputs[1], &weights) && weights.scales != NULL &&
           type_bytes(weights.stored->type) == 1 &&
           largest_product_sum(core, &weights) <= INT32_MAX;
}

const graph_node *linear_core_of(const graph_node *node, const graph_value **bias) {
    /* MatMul has no bias, so exporters add one. */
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
    return is_linear_layer(node, *bias) ? node : NULL;
}

/* Sets the layer, its own chain and its input. */
static bool match_core(graph_match *found, const chain *fused) {
    if (fused->core == NULL) {
        return false;
    }
    found->inner = *fused;
    const graph_node *core = found->inner.core = linear_core_of(fused->core, &found->bias);
    if (core == NULL || !follows_filters(&fused->output, core)) {
        return false;
    }
    found->inputs[LINEAR_INPUT] = wide_operand_behind(core->inputs[0]);
    if (!suits_integers(found)) {
        found->inputs[LINEAR_INPUT] = (operand){.value = core->inputs[0]};
    }
    return true;
}

/* Whether a layer and its chain make this term of a sum, and for that alone. */
static bool match_own_term(graph_match *found, const graph_value *own) {
    const operand made = wide_operand_behind(own);
    const graph_node *maker = private_producer(made.value);
    if (private_producer(own) == NULL || maker == NULL) {
        return false;
    }
    const chain narrow = chain_ending_at(maker);
    const chain inner = chain_widened(&narrow, maker);
    if (inner.has_curve || made.is_quantized != inner.output.is_quantized ||
        !match_core(found, &inner)) {
        return false;
    }
    const graph_node *core = found->inner.core;
    bool fits = core->op != &op_conv_transpose && follows_filters(&made, core) &&
                follows_filters(&found->chain.output, core);
    for (size_t i = 0, count = linear_output_channels(core); i < count && fits; i++) {
        fits = operand_zero_point(&made, i) == operand_zero_point(&inner.output, i);
    }
    return fits;
}

static bool is_addend(const graph_value *value, const graph_node *core) {
    const shape *dims = &value->tensor.shape;
    const int axis = dims->rank - op_output(core)->shape.rank + linear_channel_axis(core);
    const int64_t count = shape_count(dims);
    scaled_constant numbers;
    return scaled_constant_of(value, &numbers) &&
           (count == 1 || (axis >= 0 && dims->dims[axis] == count &&
                           (size_t)count == linear_output_channels(core)));
}

/* The sum of a layer's output and a residual or an addend. */
static bool match_sum(graph_match *found, const graph_value *own, const graph_value *other) {
    const shape *dims = &op_output(found->chain.core)->shape;
    if (!shape_equal(&own->tensor.shape, dims) || !match_own_term(found, own)) {
        return false;
    }
    const graph_node *core = found->inner.core;
    if (!shape_equal(&other->tensor.shape, dims)) {
        return is_addend(other, core);
    }
    const operand residual = wide_operand_behind(other);
    if (!follows_filters(&residual, core)) {
        return false;
    }
    found->inputs[LINEAR_RESIDUAL] = residual;
    return true;
}

bool match_linear(graph_match *found) {
    found->chain = chain_widened(&found->chain, found->last);
    const graph_node *core = found->chain.core;
    return match_core(found, &found->chain) ||
           (core != NULL && core->op == &op_add && op_output(core)->type == PARE_FLOAT32 &&
            (match_sum(found, core->inputs[0], core->inputs[1]) ||
             match_sum(found, core->inputs[1], core->inputs[0])));
}

const graph_value *linear_addend(const graph_match *found) {
    const graph_node *sum = found->chain.core;
    if (found->inner.output.value == found->chain.output.value ||
        found->inputs[LINEAR_RESIDUAL].value != NULL) {
        return NULL;
    }
    return sum->inputs[shape_equal(&op_input(sum, 0)->shape, &op_output(sum)->shape)];
}

operand linear_own_term(const graph_match *found) {
    const operand first = wide_operand_behind(found->chain.core->inputs[0]);
    return first.value == found->inner.output.value
               ? first
               : wide_operand_behind(found->chain.core->inputs[1]);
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
