/* Reads chains and quantization parameters off the graph. */
#include "fuse/chain.h"

#include "fuse/curve.h"
#include "ops/op.h"

#include <math.h>

static bool has_usable_scales(const graph_node *conversion) {
    const tensor *scales = op_input(conversion, 1);
    const tensor *zero_points = op_input(conversion, 2);
    const int64_t count = shape_count(&scales->shape);
    bool is_usable =
        count > 0 && scales->data != NULL && (zero_points == NULL || zero_points->data != NULL);
    for (int64_t i = 0; i < count && is_usable; i++) {
        const float scale = ((const float *)scales->data)[i];
        is_usable = isnormal(scale) && scale > 0;
    }
    return is_usable;
}

static bool read_conversion(const graph_node *node, bool is_wide, operand *out) {
    const graph_value *integers =
        node->op == &op_quantize_linear ? node->outputs[0] : node->inputs[0];
    const bool is_by_channel = shape_count(&op_input(node, 1)->shape) != 1;
    if (integers->tensor.type != PARE_UINT8 || (is_by_channel && !is_wide) ||
        !has_usable_scales(node)) {
        return false;
    }
    const tensor *zero_points = op_input(node, 2);
    *out = (operand){.value = integers,
                     .is_quantized = true,
                     .scale = *(const float *)op_input(node, 1)->data,
                     .zero_point = zero_points == NULL ? 0 : tensor_get_byte(zero_points, 0),
                     .top = (uint8_t)node_int(node, TOP_ATTRIBUTE, UINT8_MAX)};
    if (is_by_channel) {
        out->by_channel = node;
        out->channel_axis = op_axis(node, 1, integers->tensor.shape.rank);
    }
    return true;
}

bool operand_of_conversion(const graph_node *node, operand *out) {
    return read_conversion(node, false, out);
}

bool wide_operand_of_conversion(const graph_node *node, operand *out) {
    return read_conversion(node, true, out);
}

static operand read_behind(const graph_value *value, bool is_wide) {
    operand result = {.value = value};
    if (value->producer != NULL && value->producer->op == &op_dequantize_linear) {
        read_conversion(value->producer, is_wide, &result);
    }
    return result;
}

operand operand_behind(const graph_value *value) {
    return read_behind(value, false);
}

operand wide_operand_behind(const graph_value *value) {
    return read_behind(value, true);
}

float operand_scale(const operand *source, size_t channel) {
    if (source->by_channel != NULL) {
        return ((const float *)op_input(source->by_channel, 1)->data)[channel];
    }
    return source->is_quantized ? source->scale : 1;
}

int32_t operand_zero_point(const operand *source, size_t channel) {
    const tensor *zero_points = source->by_channel == NULL ? NULL : op_input(source->by_channel, 2);
    return zero_points == NULL ? source->zero_point
                               : tensor_get_byte(zero_points, (int64_t)channel);
}

size_t operand_scale_count(const operand *source) {
    return source->by_channel == NULL
               ? 1
               : (size_t)shape_count(&op_input(source->by_channel, 1)->shape);
}

bool operands_round_alike(const operand *a, const operand *b) {
    const size_t count = operand_scale_count(a);
    bool is_same = a->is_quantized == b->is_quantized && a->channel_axis == b->channel_axis &&
                   count == operand_scale_count(b);
    for (size_t i = 0; i < count && is_same; i++) {
        is_same = operand_scale(a, i) == operand_scale(b, i) &&
                  operand_zero_point(a, i) == operand_zero_point(b, i);
    }
    return is_same;
}

bool operand_has_one_zero_point(const operand *source) {
    bool is_same = true;
    for (size_t i = 1, count = operand_scale_count(source); i < count && is_same; i++) {
        is_same = operand_zero_point(source, i) == source->zero_point;
    }
    return is_same;
}

bool byte_clip_bounds(const graph_node *node, int32_t *least, int32_t *most) {
    if (node->op != &op_clip || op_output(node)->type != PARE_UINT8) {
        return false;
    }
    int32_t bounds[] = {0, UINT8_MAX};
    for (size_t i = 0; i < ARRAY_COUNT(bounds); i++) {
        const tensor *given = op_input(node, i + 1);
        if (given != NULL && (given->data == NULL || given->type != PARE_UINT8)) {
            return false;
        }
        bounds[i] = given == NULL ? bounds[i] : tensor_get_byte(given, 0);
    }
    *least = bounds[0];
    *most = bounds[1];
    return bounds[0] <= bounds[1];
}

const graph_node *private_producer(const graph_value *value) {
    size_t reader_count = 0;
    for (size_t i = 0; i < value->consumer_count && reader_count < 2; i++) {
        reader_count += !value->consumers[i]->op->reads_only_shapes;
    }
    return reader_count == 1 && !value->is_output && value->tensor.data == NULL ? value->producer
                                                                                : NULL;
}

static void step_over_curve(chain *fused, const curve *part) {
    fused->start = part->source;
    fused->core = part->is_private ? part->source->producer : NULL;
}

static void step_over_core(chain *fused) {
    fused->start = fused->core->inputs[0];
    fused->core = private_producer(fused->start);
}

/* Takes in a QuantizeLinear, and the Clip of its bytes if there is one. */
static void step_over_quantizer(chain *fused, bool is_wide) {
    chain longer = *fused;
    if (fused->core != NULL &&
        byte_clip_bounds(fused->core, &longer.least_byte, &longer.most_byte)) {
        step_over_core(&longer);
    }
    if (longer.core != NULL && longer.core->op == &op_quantize_linear &&
        read_conversion(longer.core, is_wide, &longer.output)) {
        step_over_core(&longer);
        longer.output.value = fused->start;
        *fused = longer;
    }
}

static chain read_chain(const graph_node *last, bool is_wide) {
    chain fused = {.start = last->outputs[0],
                   .core = last,
                   .low = -INFINITY,
                   .high = INFINITY,
                   .most_byte = UINT8_MAX};
    curve part;
    if (curve_of_bytes(last, &part)) {
        fused.has_curve = true;
        step_over_curve(&fused, &part);
    }
    fused.output.value = fused.start;
    step_over_quantizer(&fused, is_wide);
    float low;
    float high;
    if (fused.core != NULL && clamp_bounds(fused.core, &low, &high) && low <= high) {
        fused.low = low;
        fused.high = high;
        step_over_core(&fused);
    } else if (fused.core != NULL && (is_wide || !fused.output.is_quantized) &&
               curve_of_activation(fused.core, &part, &fused.activation)) {
        step_over_curve(&fused, &part);
    }
    return fused;
}

chain chain_ending_at(const graph_node *last) {
    return read_chain(last, false);
}

chain chain_widened(const chain *narrow, const graph_node *last) {
    return narrow->output.value->tensor.type == PARE_UINT8 ? read_chain(last, true) : *narrow;
}

rounding chain_channel_rounding(const chain *fused, size_t channel) {
    if (!fused->output.is_quantized) {
        return (rounding){fused->low, fused->high, 0};
    }
    const float scale = operand_scale(&fused->output, channel);
    const int32_t zero_point = operand_zero_point(&fused->output, channel);
    const float least = (float)(fused->least_byte - zero_point);
    const float most = (float)(fused->most_byte - zero_point);
    return (rounding){.low = fminf(fmaxf(fused->low / scale, least), most),
                      .high = fminf(fmaxf(fused->high / scale, least), most),
                      .zero_point = zero_point};
}

bool is_plain_sum(const graph_node *node) {
    return node->op == &op_add && op_output(node)->type == PARE_FLOAT32 &&
           shape_equal(&node->inputs[0]->tensor.shape, &node->inputs[1]->tensor.shape);
}
