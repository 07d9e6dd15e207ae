/* The rewrites of pass_simplify. Each looks at one node of an inferred, linked graph. */
#include "passes/simplify.h"

#include "graph/edit.h"
#include "graph/layer.h"
#include "ops/infer.h"
#include "ops/strides.h"
#include "ops/window.h"
#include "passes/transposes.h"

#include <string.h>

static void drop_copy(graph *network, graph_node *node) {
    bool is_idle_cast =
        node->op == &op_cast && op_output(node)->type == node->inputs[0]->tensor.type;
    if (node->op == &op_identity || (node->op == &op_dropout && node->output_count == 1) ||
        is_idle_cast) {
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

static void sum_to_add(graph *network, graph_node *node) {
    (void)network;
    if (node->op == &op_sum && node->input_count == 2) {
        node->op = &op_add;
    }
}

/* Exporters from TensorFlow pad with zeros in a node of its own. */
static void fold_padding(graph *network, graph_node *node) {
    const graph_node *pad = node->op == &op_conv ? node->inputs[0]->producer : NULL;
    if (pad == NULL || pad->op != &op_pad ||
        strcmp(node_text(pad, "mode", "constant"), "constant") != 0 ||
        strcmp(node_text(node, "auto_pad", "NOTSET"), "NOTSET") != 0) {
        return;
    }
    pad_amounts amounts;
    bool is_foldable = pad_read(pad, &amounts, NULL) == PARE_OK;
    for (size_t i = 1; i < pad->input_count; i++) {
        is_foldable &= pad->inputs[i] == NULL || value_is_constant(pad->inputs[i]);
    }
    for (int axis = 0; is_foldable && axis < 4; axis++) {
        int64_t most = axis < 2 ? 0 : INT8_MAX;
        is_foldable = MIN(amounts.before[axis], amounts.after[axis]) >= 0 &&
                      MAX(amounts.before[axis], amounts.after[axis]) <= most;
    }
    if (is_foldable && (op_input(pad, 2) == NULL || tensor_get(op_input(pad, 2), 0) == 0)) {
        window frame = window_of(node);
        int64_t pads[] = {frame.y.pad_begin + amounts.before[2],
                          frame.x.pad_begin + amounts.before[3], frame.y.pad_end + amounts.after[2],
                          frame.x.pad_end + amounts.after[3]};
        node_set_ints(network, node, "pads", pads, ARRAY_COUNT(pads));
        node->inputs[0] = pad->inputs[0];
        value_add_consumer(network, node->inputs[0], node);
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
    if (layer == NULL || value_sole_consumer(value) == NULL || layer_weights(layer) == NULL) {
        return NULL;
    }
    const layer_view view = layer_view_of(layer);
    return view.takes_bias && view.has_plain_bias && gemm_attributes_of(layer).beta == 1 ? layer
                                                                                         : NULL;
}

/* Whether a constant holds one number, or one for each index of the other operand's axis 1. */
static bool is_per_channel(const graph_value *constant, const shape *full) {
    const shape *dims = &constant->tensor.shape;
    int axis = dims->rank - full->rank + 1;
    return value_is_constant(constant) && dims->rank <= full->rank &&
           (shape_count(dims) == 1 ||
            (axis >= 0 && dims->dims[axis] == full->dims[1] && shape_count(dims) == full->dims[1]));
}

/* The input of a node that only scales and shifts each of its channels by constants; else NULL. */
static graph_value *affine_input(const graph_node *node) {
    if (node->op == &op_batch_normalization) {
        bool is_constant = true;
        for (size_t i = 1; i < node->input_count; i++) {
            is_constant &= value_is_constant(node->inputs[i]);
        }
        return is_constant ? node->inputs[0] : NULL;
    }
    for (size_t side = 0; side < 2 && (node->op == &op_add || node->op == &op_mul); side++) {
        if (is_per_channel(node->inputs[1 - side], &node->inputs[side]->tensor.shape)) {
            return node->inputs[side];
        }
    }
    return NULL;
}

static channel_affine affine_of(const graph_node *node, int64_t channel) {
    if (node->op == &op_batch_normalization) {
        return batch_normalization_affine(node, channel);
    }
    const tensor *numbers = &node->inputs[value_is_constant(node->inputs[1])]->tensor;
    double number = tensor_get(numbers, channel % shape_count(&numbers->shape));
    return node->op == &op_add ? (channel_affine){1, number} : (channel_affine){number, 0};
}

static void fold_affine(graph *network, graph_node *node) {
    graph_node *layer = affine_input(node) == NULL ? NULL : foldable_layer(affine_input(node));
    graph_value *weights = layer == NULL ? NULL : node_own_constant(network, layer, 1);
    float *bias = weights == NULL ? NULL : layer_own_bias(network, layer);
    if (bias == NULL) {
        return;
    }
    filter_layout filters = layer_filter_layout(layer);
    for (int64_t filter = 0; filter < filters.count; filter++) {
        channel_affine affine = affine_of(node, filter);
        bias[filter] = (float)(bias[filter] * affine.factor + affine.offset);

        for (int64_t i = 0; i < filters.size && affine.factor != 1; i++) {
            float *weight = (float *)weights->tensor.data + filter_element(filters, filter, i);
            *weight = (float)(*weight * affine.factor);
        }
    }
    node->is_removed = true;
    node_replace_output(layer, node->outputs[0]);
}

/* What makes this input of the node, if that is one of this operator. Accepts NULL. */
static const graph_node *made_by(const graph_node *node, size_t input, const op_def *op) {
    const graph_node *maker = node == NULL ? NULL : value_producer(node_input(node, input));
    return maker != NULL && maker->op == op ? maker : NULL;
}

static bool is_mean_of_rows(const graph_node *node) {
    return node != NULL && node_int(node, "keepdims", 1) != 0 && op_output(node)->shape.rank > 0 &&
           reduce_axes(node) == 1U << (op_output(node)->shape.rank - 1);
}

static bool has_constant(const graph_node *node, shape dims) {
    return node != NULL && value_is_constant(node->inputs[1]) &&
           shape_equal(&node->inputs[1]->tensor.shape, &dims);
}

/* Before opset 17, exporters wrote (x - mean) / sqrt(mean((x - mean)^2) + epsilon) * scale + bias.
 */
static void join_layer_normalization(graph *network, graph_node *node) {
    const graph_node *scaled = node->op == &op_add ? made_by(node, 0, &op_mul) : NULL;
    const graph_node *quotient = made_by(scaled, 0, &op_div);
    const graph_node *centered = made_by(quotient, 0, &op_sub);
    const graph_node *mean = made_by(centered, 1, &op_reduce_mean);
    const graph_node *raised = made_by(made_by(quotient, 1, &op_sqrt), 0, &op_add);
    const graph_node *variance = made_by(raised, 0, &op_reduce_mean);
    const graph_node *squares = made_by(variance, 0, &op_pow);
    if (!is_mean_of_rows(mean) || !is_mean_of_rows(variance) ||
        !has_constant(squares, (shape){0}) || !has_constant(raised, (shape){0}) ||
        tensor_get(op_input(squares, 1), 0) != 2 || squares->inputs[0] != centered->outputs[0] ||
        mean->inputs[0] != centered->inputs[0]) {
        return;
    }
    shape row = SHAPE(shape_row_length(&op_output(centered)->shape));
    if (has_constant(scaled, row) && has_constant(node, row)) {
        node->op = &op_layer_normalization;
        node_set_input(network, node, 2, node->inputs[1]);
        node->inputs[0] = centered->inputs[0];
        node->inputs[1] = scaled->inputs[1];
        value_add_consumer(network, node->inputs[0], node);
        value_add_consumer(network, node->inputs[1], node);
        node_set_float(network, node, "epsilon", (float)tensor_get(op_input(raised, 1), 0));
    }
}

pare_status pass_simplify(model *subject, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {drop_copy,
                                                              sum_to_add,
                                                              fold_padding,
                                                              matmul_to_gemm,
                                                              fold_affine,
                                                              mean_to_pool,
                                                              join_layer_normalization};

    graph *network = subject->graph;
    TRY(graph_tidy(network, error));
    TRY(model_infer_typical(subject, error));
    TRY(pass_remove_transposes(network, error));
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        TRY(node_fold_constant(node, error));
        for (size_t k = 0; k < ARRAY_COUNT(rewrites) && !node->is_removed; k++) {
            rewrites[k](network, node);
        }
        TRY(graph_check(network, error));
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
