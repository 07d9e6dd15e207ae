/* Reads chains and quantization parameters off the graph. */
#include "fuse/chain.h"

#include "fuse/curve.h"
#include "ops/op.h"

#include <math.h>

bool operand_of_conversion(const graph_node *node, operand *out) {
    const graph_value *integers =
        node->op == &op_quantize_linear ? node->outputs[0] : node->inputs[0];

    const tensor *scale = &node->inputs[1]->tensor;
    const tensor *zero_point = op_input(node, 2);
    if (integers->tensor.type != PARE_UINT8 || scale->data == NULL ||
        shape_count(&scale->shape) != 1 || !isnormal(*(float *)scale->data) ||
        tensor_get(scale, 0) < 0 || (zero_point != NULL && zero_point->data == NULL)) {
        return false;
    }
    *out = (operand){.value = integers, .is_quantized = true, .scale = *(float *)scale->data};
    out->zero_point = zero_point == NULL ? 0 : (int32_t)tensor_get_integer(zero_point, 0);

    return true;
}

operand operand_behind(const graph_value *value) {
    operand result = {.value = value};
    if (value->producer != NULL && value->producer->op == &op_dequantize_linear) {
        operand_of_conversion(value->producer, &result);
    }
    return result;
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

chain chain_ending_at(const graph_node *last) {
    chain fused = {.start = last->outputs[0], .core = last, .low = -INFINITY, .high = INFINITY};
    curve part;
    if (curve_of_bytes(last, &part)) {
        fused.has_curve = true;
        step_over_curve(&fused, &part);
    }
    fused.output.value = fused.start;
    if (fused.core != NULL && fused.core->op == &op_quantize_linear &&
        operand_of_conversion(fused.core, &fused.output)) {
        step_over_core(&fused);
    }
    float low;
    float high;
    if (fused.core != NULL && clamp_bounds(fused.core, &low, &high) && low <= high) {
        fused.low = low;
        fused.high = high;
        step_over_core(&fused);
    } else if (fused.core != NULL && !fused.output.is_quantized &&
               curve_of_activation(fused.core, &part, &fused.activation)) {
        step_over_curve(&fused, &part);
    }
    return fused;
}

rounding chain_rounding(const chain *fused) {
    const operand *output = &fused->output;
    if (!output->is_quantized) {
        return (rounding){fused->low, fused->high, 0};
    }
    float least = (float)-output->zero_point;
    float most = (float)(UINT8_MAX - output->zero_point);
    return (rounding){.low = fminf(fmaxf(fused->low / output->scale, least), most),
                      .high = fminf(fmaxf(fused->high / output->scale, least), most),
                      .zero_point = output->zero_point};
}

bool is_plain_sum(const graph_node *node) {
    return node->op == &op_add && op_output(node)->type == PARE_FLOAT32 &&
           shape_equal(&node->inputs[0]->tensor.shape, &node->inputs[1]->tensor.shape);
}
