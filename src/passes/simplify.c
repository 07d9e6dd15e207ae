/* The rewrites of pass_simplify. Each looks at one node of an inferred, linked graph. */
#include "passes/simplify.h"

#include "graph/edit.h"
#include "graph/measure.h"
#include "graph/rules.h"
#include "ops/infer.h"

static pare_status fold_constant(graph_node *node, pare_error *error) {
    bool is_constant = node->op != &op_dequantize_linear;
    for (size_t i = 0; i < node->input_count; i++) {
        is_constant &= node->inputs[i] == NULL || value_is_constant(node->inputs[i]);
    }
    if (!is_constant) {
        return PARE_OK;
    }
    TRY(node_evaluate(node, error));
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->kind = VALUE_CONSTANT;
        node->outputs[i]->producer = NULL;
    }
    node->is_removed = true;
    return PARE_OK;
}

static void drop_copy(graph *network, graph_node *node) {
    bool is_idle_cast =
        node->op == &op_cast && op_output(node)->type == node->inputs[0]->tensor.type;
    if (node->op == &op_identity || node->op == &op_dropout || is_idle_cast) {
        graph_bypass_node(network, node, node->inputs[0]);
    }
}

/* ONNX Runtime has an integer kernel for GlobalAveragePool and none for ReduceMean. */
static void mean_to_pool(graph *network, graph_node *node) {
    if (node->op != &op_reduce_mean || node->inputs[0]->tensor.shape.rank != 4 ||
        !value_is_constant(node_input(node, 1)) || reduce_axes(node) != (1U << 2 | 1U << 3)) {
        return;
    }
    bool keeps_axes = node_int(node, "keepdims", 1) != 0;
    node->input_count = 1;
    node->attribute_count = 0;
    node->op = keeps_axes ? &op_global_average_pool : &op_flatten;
    if (!keeps_axes) {
        node->inputs[0] =
            graph_apply(network, &op_global_average_pool, node->name, INPUTS(node->inputs[0]));
    }
}

static void matmul_to_gemm(graph *network, graph_node *node) {
    (void)network;
    if (node->op == &op_matmul && node->inputs[0]->tensor.shape.rank == 2 &&
        node->inputs[1]->tensor.shape.rank == 2 && value_is_constant(node->inputs[1])) {
        node->op = &op_gemm;
    }
}

/* The Conv or Gemm that makes a value for one reader alone, if its parameters can be rewritten. */
static graph_node *foldable_layer(const graph_value *value) {
    graph_node *layer = value->producer;
    if (layer == NULL || value_sole_consumer(value) == NULL || layer_weights(layer) == NULL ||
        layer->op->input_count.max < 3 || node_float(layer, "beta", 1) != 1) {
        return NULL;
    }
    const graph_value *bias = node_input(layer, 2);
    bool has_plain_bias = value_is_constant(bias) &&
                          shape_equal(&bias->tensor.shape, &SHAPE(value->tensor.shape.dims[1]));
    return bias == NULL || has_plain_bias ? layer : NULL;
}

/* The layer's bias, for it alone to change; added if it has none. */
static float *own_bias(graph *network, graph_node *layer) {
    if (node_input(layer, 2) == NULL) {
        const char *name = arena_format(&network->memory, "%s.bias", layer->name);
        graph_value *bias = graph_add_constant(network, name, PARE_FLOAT32,
                                               SHAPE(op_output(layer)->shape.dims[1]), NULL);
        if (bias == NULL) {
            return NULL;
        }
        node_set_input(network, layer, 2, bias);
        value_add_consumer(network, bias, layer);
        return bias->tensor.data;
    }
    graph_value *bias = node_own_constant(network, layer, 2);
    return bias == NULL ? NULL : bias->tensor.data;
}

static void absorb(graph_node *layer, graph_node *follower) {
    follower->is_removed = true;
    node_replace_output(layer, follower->outputs[0]);
}

static void fold_batch_normalization(graph *network, graph_node *node) {
    bool is_foldable = node->op == &op_batch_normalization;
    for (size_t i = 1; i < node->input_count; i++) {
        is_foldable &= value_is_constant(node->inputs[i]);
    }
    graph_node *layer = is_foldable ? foldable_layer(node->inputs[0]) : NULL;
    graph_value *weights = layer == NULL ? NULL : node_own_constant(network, layer, 1);
    float *bias = weights == NULL ? NULL : own_bias(network, layer);
    if (bias == NULL) {
        return;
    }
    filter_layout filters = layer_filter_layout(layer);
    for (int64_t filter = 0; filter < filters.count; filter++) {
        channel_affine affine = batch_normalization_affine(node, filter);
        bias[filter] = (float)(bias[filter] * affine.factor + affine.offset);
        float *values = (float *)weights->tensor.data + filter * filters.filter_step;
        for (int64_t i = 0; i < filters.size; i++) {
            values[i * filters.element_step] =
                (float)(values[i * filters.element_step] * affine.factor);
        }
    }
    absorb(layer, node);
}

/* Whether a constant holds one number for each index of the other operand's axis 1. */
static bool is_per_channel(const graph_value *constant, const shape *full) {
    const shape *dims = &constant->tensor.shape;
    int axis = dims->rank - full->rank + 1;
    return value_is_constant(constant) && dims->rank <= full->rank && axis >= 0 &&
           dims->dims[axis] == full->dims[1] && shape_count(dims) == full->dims[1];
}

static void fold_bias(graph *network, graph_node *node) {
    for (size_t side = 0; side < 2 && node->op == &op_add && !node->is_removed; side++) {
        graph_node *layer = foldable_layer(node->inputs[side]);
        const graph_value *addend = node->inputs[1 - side];
        if (layer == NULL || !is_per_channel(addend, &op_output(layer)->shape)) {
            continue;
        }
        float *bias = own_bias(network, layer);
        for (int64_t i = 0; bias != NULL && i < shape_count(&addend->tensor.shape); i++) {
            bias[i] += ((float *)addend->tensor.data)[i];
        }
        absorb(layer, node);
    }
}

pare_status pass_simplify(model *subject, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {
        drop_copy, matmul_to_gemm, fold_batch_normalization, fold_bias, mean_to_pool};

    graph *network = subject->graph;
    TRY(graph_tidy(network, error));
    TRY(model_infer_typical(subject, error));
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        TRY(fold_constant(node, error));
        for (size_t k = 0; k < ARRAY_COUNT(rewrites) && !node->is_removed; k++) {
            rewrites[k](network, node);
        }
        TRY(graph_check(network, error));
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
