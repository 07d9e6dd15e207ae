/* Reads chains and quantization parameters off the graph. */
#include "runtime/fusion.h"

#include "ops/op.h"

#include <math.h>

bool operand_of_conversion(const graph_node *node, operand *out) {
    const graph_value *integers =
        node->op == &op_quantize_linear ? node->outputs[0] : node->inputs[0];
    pare_type type = integers->tensor.type;
    const tensor *scale = &node->inputs[1]->tensor;
    const tensor *zero_point = op_input(node, 2);
    if ((type != PARE_UINT8 && type != PARE_INT8) || scale->data == NULL ||
        shape_count(&scale->shape) != 1 || !isnormal(*(float *)scale->data) ||
        tensor_get(scale, 0) < 0 || (zero_point != NULL && zero_point->data == NULL)) {
        return false;
    }
    *out = (operand){.value = integers, .is_quantized = true, .scale = *(float *)scale->data};
    out->zero_point = zero_point == NULL ? 0 : (int32_t)tensor_get_integer(zero_point, 0);
    out->zero_point += type == PARE_INT8 ? 128 : 0;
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
    return value_sole_consumer(value) != NULL && value->tensor.data == NULL ? value->producer
                                                                            : NULL;
}

chain chain_ending_at(const graph_node *last) {
    chain fused = {.core = last, .low = -INFINITY, .high = INFINITY};
    fused.output.value = last->outputs[0];
    if (last->op == &op_quantize_linear && private_producer(last->inputs[0]) != NULL &&
        operand_of_conversion(last, &fused.output)) {
        fused.core = last->inputs[0]->producer;
    }
    float low;
    float high;
    if (clamp_bounds(fused.core, &low, &high) && low <= high &&
        private_producer(fused.core->inputs[0]) != NULL) {
        fused.core = fused.core->inputs[0]->producer;
        fused.low = low;
        fused.high = high;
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

quantized_sum quantized_sum_of(const operand *a, const operand *b, const operand *output) {
    return (quantized_sum){.a_ratio = a->scale / output->scale,
                           .b_ratio = b->scale / output->scale,
                           .b_zero_point = b->zero_point};
}

bool is_plain_sum(const graph_node *node) {
    return node->op == &op_add && op_output(node)->type == PARE_FLOAT32 &&
           shape_equal(&node->inputs[0]->tensor.shape, &node->inputs[1]->tensor.shape);
}
