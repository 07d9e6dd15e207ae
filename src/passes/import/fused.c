/* The nodes that ONNX Runtime's optimizer makes of several. They are taken apart, so that pruning
 * and quantization see ordinary layers; the engine does its own fusing. */
#include "passes/import/expansion.h"

#include <string.h>

/* The layer itself: the node's first three inputs, and its attributes but the activation's. */
static graph_value *new_layer(const expansion *work, const op_def *op) {
    const graph_node *node = work->node;
    graph_value *y = expansion_apply(work, op, node->inputs, MIN(node->input_count, 3));
    for (size_t i = 0; i < node->attribute_count; i++) {
        if (strncmp(node->attributes[i].name, "activation", strlen("activation")) != 0) {
            node_set_attribute(work->network, value_producer(y), &node->attributes[i]);
        }
    }
    return y;
}

/* Yields the activation of x that the node names, with its default settings. */
static pare_status yield_activation(expansion *work, graph_value *x) {
    const char *name = node_text(work->node, "activation", "Identity");
    const op_def *op = import_find_operator("", name);
    return op == NULL || op->input_count.min != 1
               ? expansion_refuse(work, "the activation '%s' is not supported", name)
               : expansion_yield(work, NEW_NODE(work, op, x));
}

/* activation(Conv(x, w, b) + z). The activation's settings are a list, in their usual order. */
static pare_status expand_fused_conv(expansion *work) {
    TRY(yield_activation(work,
                         new_bias(work, new_layer(work, &op_conv), expansion_input(work, 3))));
    const bool is_clip = strcmp(node_text(work->node, "activation", ""), "Clip") == 0;
    const char *const *names = is_clip ? NAMES("min", "max") : NAMES("alpha", "beta");
    const attribute *settings = node_attribute(work->node, "activation_params");
    for (int i = 0; settings != NULL && i < 2 && i < shape_count(&settings->value.shape); i++) {
        with_float(work, work->results[0], names[i], (float)tensor_get(&settings->value, i));
    }
    return PARE_OK;
}

static pare_status expand_fused_gemm(expansion *work) {
    static const char *const settings[] = {"activation_alpha", "activation_beta",
                                           "activation_gamma"};
    TRY(yield_activation(work, new_layer(work, &op_gemm)));
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++) {
        if (node_attribute(work->node, settings[i]) != NULL) {
            with_float(work, work->results[0], settings[i] + strlen("activation_"),
                       node_float(work->node, settings[i], 0));
        }
    }
    return PARE_OK;
}

/* transBatch moves the first axis behind the batch's; then trans swaps the last two. */
static pare_status transpose_factor(expansion *work, const char *batch_setting, const char *setting,
                                    graph_value **factor) {
    const bool moves_batch = node_int(work->node, batch_setting, 0) != 0;
    const bool swaps = node_int(work->node, setting, 0) != 0;
    TRY(moves_batch || swaps ? expansion_require_shapes(work) : PARE_OK);
    const int rank = (*factor)->tensor.shape.rank;
    if ((!moves_batch && !swaps) || rank < 2) {
        return PARE_OK;
    }
    shape order = {.rank = rank};
    for (int axis = 0; axis < rank - 2; axis++) {
        order.dims[axis] = moves_batch ? axis + 1 : axis;
    }
    const int rows = moves_batch ? 0 : rank - 2;
    order.dims[rank - 2] = swaps ? rank - 1 : rows;
    order.dims[rank - 1] = swaps ? rows : rank - 1;
    *factor = new_transpose(work, *factor, order);
    return PARE_OK;
}

static pare_status expand_fused_matmul(expansion *work) {
    graph_value *a = expansion_input(work, 0);
    graph_value *b = expansion_input(work, 1);
    TRY(transpose_factor(work, "transBatchA", "transA", &a));
    TRY(transpose_factor(work, "transBatchB", "transB", &b));
    graph_value *y = NEW_NODE(work, &op_matmul, a, b);
    const float alpha = node_float(work->node, "alpha", 1);
    return expansion_yield(work,
                           alpha == 1 ? y : NEW_NODE(work, &op_mul, y, new_number(work, alpha)));
}

/* x sigmoid(alpha x), which is also how SiLU is saved. */
static pare_status expand_quick_gelu(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    const float alpha = node_float(work->node, "alpha", 1.702F);
    graph_value *scaled = alpha == 1 ? x : NEW_NODE(work, &op_mul, x, new_number(work, alpha));
    return expansion_yield(work, NEW_NODE(work, &op_mul, x, NEW_NODE(work, &op_sigmoid, scaled)));
}

static pare_status expand_bias_gelu(expansion *work) {
    graph_value *sum = new_bias(work, expansion_input(work, 0), expansion_input(work, 1));
    return expansion_yield(work, NEW_NODE(work, &op_gelu, sum));
}

static pare_status expand_fast_gelu(expansion *work) {
    TRY(expand_bias_gelu(work));
    node_set_text(work->network, value_producer(work->results[0]), "approximate", "tanh");
    return PARE_OK;
}

/* Normalizes x + bias + skip, which is also the fourth output. */
static pare_status yield_skip_normalization(expansion *work, const op_def *op, graph_value *shift,
                                            graph_value *bias) {
    graph_value *sum = NEW_NODE(work, &op_add, new_bias(work, expansion_input(work, 0), bias),
                                expansion_input(work, 1));
    graph_value *y = NEW_NODE(work, op, sum, expansion_input(work, 2), shift);
    work->results[3] = sum;
    return expansion_yield(
        work, with_float(work, y, "epsilon", node_float(work->node, "epsilon", 1e-12F)));
}

static pare_status expand_skip_layer_normalization(expansion *work) {
    return yield_skip_normalization(work, &op_layer_normalization, expansion_input(work, 3),
                                    expansion_input(work, 4));
}

static pare_status expand_skip_rms_normalization(expansion *work) {
    return yield_skip_normalization(work, import_find_operator("", "RMSNormalization"), NULL,
                                    expansion_input(work, 3));
}

/* The inputs are a, b, their scales, their zero points, and a bias. */
static pare_status yield_integer_product(expansion *work, graph_value *const inputs[7]) {
    graph_value *sums =
        NEW_NODE(work, &op_matmul_integer, inputs[0], inputs[1], inputs[4], inputs[5]);
    graph_value *scale = NEW_NODE(work, &op_mul, inputs[2], inputs[3]);
    graph_value *y = NEW_NODE(work, &op_mul, new_cast(work, sums, PARE_FLOAT32), scale);
    return expansion_yield(work, new_bias(work, y, inputs[6]));
}

static pare_status expand_matmul_integer_to_float(expansion *work) {
    graph_value *inputs[7];
    for (size_t i = 0; i < ARRAY_COUNT(inputs); i++) {
        inputs[i] = expansion_input(work, i);
    }
    return yield_integer_product(work, inputs);
}

static pare_status expand_dynamic_quantize_matmul(expansion *work) {
    graph_value *bytes = NEW_NODE(work, &op_dynamic_quantize_linear, expansion_input(work, 0));
    graph_value *scale = new_next_output(work, bytes);
    graph_value *zero_point = new_next_output(work, bytes);
    return yield_integer_product(
        work, (graph_value *[]){bytes, expansion_input(work, 1), scale, expansion_input(work, 2),
                                zero_point, expansion_input(work, 3), expansion_input(work, 4)});
}

const expansion_rule fused_expansions[] = {
    EXPANSION(MICROSOFT, "BiasGelu", 2, 2, expand_bias_gelu),
    EXPANSION(MICROSOFT, "DynamicQuantizeMatMul", 3, 5, expand_dynamic_quantize_matmul),
    EXPANSION(MICROSOFT, "FastGelu", 1, 2, expand_fast_gelu),
    EXPANSION(MICROSOFT, "FusedConv", 2, 4, expand_fused_conv),
    EXPANSION(MICROSOFT, "FusedGemm", 2, 3, expand_fused_gemm),
    EXPANSION(MICROSOFT, "FusedMatMul", 2, 2, expand_fused_matmul),
    EXPANSION(MICROSOFT, "MatMulIntegerToFloat", 4, 7, expand_matmul_integer_to_float),
    EXPANSION(MICROSOFT, "QuickGelu", 1, 1, expand_quick_gelu),
    EXPANSION(MICROSOFT, "SkipLayerNormalization", 3, 5, expand_skip_layer_normalization),
    EXPANSION(MICROSOFT, "SkipSimplifiedLayerNormalization", 3, 4, expand_skip_rms_normalization),
    {.expand = NULL},
};
