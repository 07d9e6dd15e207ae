/* Expands the operators that exist only on import. A quantized operator becomes its float one
 * between DequantizeLinear and QuantizeLinear, which is how it is defined. The engine fuses those
 * again. */
#include "passes/import_only.h"

#include "graph/edit.h"
#include "ops/op.h"

#include <string.h>

#define MICROSOFT "com.microsoft"
#define NONE SIZE_MAX

/* A quantized operand is three inputs: integers, scale and zero point. */
typedef struct import_only {
    op_def def; /* First, so that a node's operator leads back here. */
    const char *domain;
    const op_def *op;
    size_t first_operand;
    size_t operand_count; /* 0 takes all the remaining inputs. */
    size_t output_scale;  /* The zero point follows. */
    size_t bias;
} import_only;

static const import_only table[] = {
    {{.name = "QGemm"}, MICROSOFT, &op_gemm, 0, 2, 7, 6},
    {{.name = "QLinearAdd"}, MICROSOFT, &op_add, 0, 2, 6, NONE},
    {{.name = "QLinearAveragePool"}, MICROSOFT, &op_average_pool, 0, 1, 3, NONE},
    {{.name = "QLinearConcat"}, MICROSOFT, &op_concat, 2, 0, 0, NONE},
    {{.name = "QLinearConv"}, "", &op_conv, 0, 2, 6, 8},
    {{.name = "QLinearGlobalAveragePool"}, MICROSOFT, &op_global_average_pool, 0, 1, 3, NONE},
    {{.name = "QLinearLeakyRelu"}, MICROSOFT, &op_leaky_relu, 0, 1, 3, NONE},
    {{.name = "QLinearMatMul"}, "", &op_matmul, 0, 2, 6, NONE},
    {{.name = "QLinearMul"}, MICROSOFT, &op_mul, 0, 2, 6, NONE},
    {{.name = "QLinearSigmoid"}, MICROSOFT, &op_sigmoid, 0, 1, 3, NONE},
    {{.name = "QLinearSoftmax"}, MICROSOFT, &op_softmax, 0, 1, 3, NONE},
    {{.name = "QLinearWhere"}, MICROSOFT, &op_where, 1, 2, 7, NONE},
};

/* Names under which an ordinary operator occurs too. Normalization sees to their inputs. */
static const struct {
    const char *domain;
    const char *name;
    const op_def *op;
} synonyms[] = {
    {MICROSOFT, "DequantizeLinear", &op_dequantize_linear},
    {MICROSOFT, "Gelu", &op_gelu},
    {MICROSOFT, "QuantizeLinear", &op_quantize_linear},
    {"", "Upsample", &op_resize},
};

const op_def *import_find_operator(const char *domain, const char *type) {
    for (size_t i = 0; i < ARRAY_COUNT(table); i++) {
        if (strcmp(domain, table[i].domain) == 0 && strcmp(type, table[i].def.name) == 0) {
            return &table[i].def;
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(synonyms); i++) {
        if (strcmp(domain, synonyms[i].domain) == 0 && strcmp(type, synonyms[i].name) == 0) {
            return synonyms[i].op;
        }
    }
    const op_def *op = domain[0] == '\0' ? op_find(type) : NULL;
    return op != NULL && op->is_internal ? NULL : op;
}

const char *import_only_name(size_t index) {
    return index < ARRAY_COUNT(table) ? table[index].def.name : NULL;
}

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

static graph_value *apply_float_operator(graph *network, const graph_node *node,
                                         const import_only *kind) {
    graph_value *result =
        graph_apply(network, kind->op, node->name, node->inputs, kind->op == &op_where ? 1 : 0);
    graph_node *core = value_producer(result);
    size_t count = kind->operand_count != 0 ? kind->operand_count
                                            : (node->input_count - kind->first_operand) / 3;
    int filter_axis = kind->op == &op_conv || gemm_attributes_of(node).transposes_b ? 0 : -1;
    for (size_t i = 0; core != NULL && i < count; i++) {
        size_t first = kind->first_operand + 3 * i;
        graph_value *inputs[] = {node_input(node, first), node_input(node, first + 1),
                                 node_input(node, first + 2)};
        node_set_input(network, core, core->input_count,
                       dequantize(network, node, inputs, i == 1 ? filter_axis : 1));
    }
    if (node_input(node, kind->bias) != NULL) {
        node_set_input(network, core, 2, dequantize_bias(network, node, kind->bias));
    }
    node_copy_attributes(network, core, node);
    node_remove_attribute(core, "channels_last");
    node_remove_attribute(core, "opset");
    if (core != NULL) {
        core->name = node->name;
    }
    return result;
}

pare_status import_expand(graph *network, graph_node *node, pare_error *error) {
    if (node->op->infer != NULL) {
        return PARE_OK;
    }
    const import_only *kind = (const import_only *)node->op;
    if (node->output_count != 1 || node->input_count < kind->first_operand + 2 ||
        node_int(node, "channels_last", 0) != 0) {
        return error_set(error, PARE_UNSUPPORTED, "%s node '%s' is not in a supported form",
                         node->op->name, node->name);
    }
    graph_value *result = apply_float_operator(network, node, kind);
    graph_value *scale = node_input(node, kind->output_scale);
    if (scale != NULL) {
        graph_value *inputs[] = {result, scale, node_input(node, kind->output_scale + 1)};
        result = graph_apply(network, &op_quantize_linear, node->name, inputs,
                             inputs[2] == NULL ? 2 : 3);
    }
    node_replace_output(value_producer(result), node->outputs[0]);
    node->is_removed = true;
    return graph_check(network, error);
}
