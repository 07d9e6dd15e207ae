/* The quantized operators of QOperator files. Each becomes its float one between DequantizeLinear
 * and QuantizeLinear, which is how it is defined. The engine fuses those again. */
#include "passes/import/expansion.h"

#include "formats/onnx.h"

#define NONE SIZE_MAX

/* A quantized operand is three inputs: integers, scale and zero point. */
typedef struct quantized_form {
    const op_def *op;
    size_t first_operand;
    size_t operand_count; /* 0 takes all the remaining inputs. */
    size_t output_scale;  /* The zero point follows. */
    size_t bias;
} quantized_form;

/* In the order of quantized_expansions. */
static const quantized_form forms[] = {
    {&op_gemm, 0, 2, 7, 6},
    {&op_add, 0, 2, 6, NONE},
    {&op_average_pool, 0, 1, 3, NONE},
    {&op_concat, 2, 0, 0, NONE},
    {&op_conv, 0, 2, 6, 8},
    {&op_global_average_pool, 0, 1, 3, NONE},
    {&op_leaky_relu, 0, 1, 3, NONE},
    {&op_matmul, 0, 2, 6, NONE},
    {&op_mul, 0, 2, 6, NONE},
    {&op_sigmoid, 0, 1, 3, NONE},
    {&op_softmax, 0, 1, 3, NONE},
    {&op_where, 1, 2, 7, NONE},
};

static graph_value *dequantize(graph *network, const graph_node *node, graph_value *const inputs[3],
                               int axis) {
    graph_value *floats =
        graph_apply(network, &op_dequantize_linear, node->name, inputs, inputs[2] == NULL ? 2 : 3);
    node_set_int(network, value_producer(floats), "axis", axis);
    return floats;
}

/* A bias counts in units of the product of the first two scales, and of Gemm's alpha. */
static graph_value *dequantize_bias(graph *network, const graph_node *node, size_t index) {
    graph_value *scale =
        graph_apply(network, &op_mul, node->name, INPUTS(node_input(node, 1), node_input(node, 4)));
    float alpha = node_float(node, "alpha", 1);
    if (alpha != 1) {
        graph_value *factor =
            graph_add_constant(network, node->name, PARE_FLOAT32, (shape){0}, &alpha);
        scale = graph_apply(network, &op_mul, node->name, INPUTS(scale, factor));
    }
    return dequantize(network, node, (graph_value *[]){node->inputs[index], scale, NULL}, -1);
}

static graph_value *apply_float_operator(const expansion *work, const quantized_form *kind) {
    graph *network = work->network;
    const graph_node *node = work->node;
    const size_t count = kind->operand_count != 0 ? kind->operand_count
                                                  : (node->input_count - kind->first_operand) / 3;
    graph_value **operands = arena_allocate(&network->memory, count + 1, sizeof(graph_value *));
    /* The value comes first, so that it gets the node's name. */
    graph_value *result = graph_add_value(network, node->name);
    if (operands == NULL) {
        return NULL;
    }
    size_t length = 0;
    if (kind->op == &op_where) {
        operands[length++] = node->inputs[0];
    }
    int filter_axis = kind->op == &op_conv || gemm_attributes_of(node).transposes_b ? 0 : -1;
    for (size_t i = 0; i < count; i++) {
        size_t first = kind->first_operand + 3 * i;
        graph_value *inputs[] = {node_input(node, first), node_input(node, first + 1),
                                 node_input(node, first + 2)};
        operands[length++] = dequantize(network, node, inputs, i == 1 ? filter_axis : 1);
    }
    if (node_input(node, kind->bias) != NULL) {
        operands[length++] = dequantize_bias(network, node, kind->bias);
    }
    graph_node *core = graph_add_node(network, kind->op, node->name, operands, length);
    node_add_output(network, core, result);
    node_copy_attributes(network, core, node);
    node_remove_attribute(core, "channels_last");
    node_remove_attribute(core, "opset");
    return result;
}

static pare_status expand_quantized(expansion *work) {
    const graph_node *node = work->node;
    const quantized_form *kind = &forms[(const expansion_rule *)node->op - quantized_expansions];
    if (node_int(node, "channels_last", 0) != 0) {
        return expansion_refuse(work, "its layout is for one kind of CPU; " ONNX_RUNTIME_CURE);
    }
    graph_value *result = apply_float_operator(work, kind);
    graph_value *scale = node_input(node, kind->output_scale);
    if (scale != NULL) {
        result = NEW_NODE(work, &op_quantize_linear, result, scale,
                          node_input(node, kind->output_scale + 1));
    }
    return expansion_yield(work, result);
}

const expansion_rule quantized_expansions[] = {
    EXPANSION(MICROSOFT, "QGemm", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearAdd", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearAveragePool", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearConcat", 4, SIZE_MAX, expand_quantized),
    EXPANSION("", "QLinearConv", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearGlobalAveragePool", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearLeakyRelu", 2, SIZE_MAX, expand_quantized),
    EXPANSION("", "QLinearMatMul", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearMul", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearSigmoid", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearSoftmax", 2, SIZE_MAX, expand_quantized),
    EXPANSION(MICROSOFT, "QLinearWhere", 3, SIZE_MAX, expand_quantized),
    {.expand = NULL},
};
