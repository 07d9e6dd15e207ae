/* The rewrites of pass_simplify. Each looks at one node of an inferred, linked graph. */
#include "passes/simplify.h"

#include "graph/edit.h"
#include "graph/einsum_lowering.h"
#include "graph/layer.h"
#include "ops/infer.h"
#include "ops/strides.h"
#include "ops/window.h"

#include <math.h>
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
    graph_value *x = node->inputs[0];
    if (node_int(node, "keepdims", 1) != 0) {
        node_become(node, &op_global_average_pool, x);
    } else {
        node_become(node, &op_flatten,
                    graph_apply(network, &op_global_average_pool, node->name, INPUTS(x)));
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
        node_redirect_input(network, node, 0, pad->inputs[0]);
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
    return node == NULL ? NULL : value_made_by(node_input(node, input), op);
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
        node_redirect_input(network, node, 0, centered->inputs[0]);
        node_redirect_input(network, node, 1, scaled->inputs[1]);
        node_set_float(network, node, "epsilon", (float)tensor_get(op_input(raised, 1), 0));
    }
}

/* Whether an attention mask is made of finite constants, by picking and moving them. */
static bool is_finite_mask(const graph_value *mask) {
    const graph_node *maker = mask->producer;
    while (maker != NULL && (maker->op->is_view || maker->op == &op_expand)) {
        mask = maker->inputs[0];
        maker = mask->producer;
    }
    const bool picks = maker != NULL && maker->op == &op_where;
    for (size_t side = 1; side <= (picks ? 2 : 1); side++) {
        const graph_value *numbers = picks ? maker->inputs[side] : mask;
        if (!value_is_constant(numbers)) {
            return false;
        }
        for (int64_t i = 0, count = shape_count(&numbers->tensor.shape); i < count; i++) {
            if (!isfinite(tensor_get(&numbers->tensor, i))) {
                return false;
            }
        }
    }
    return true;
}

/* PyTorch follows the softmax of attention with Where(IsNaN(p), 0, p), for rows in which a mask of
 * minus infinity hides every key. A finite mask leaves no such row. */
static void drop_nan_guard(graph *network, graph_node *node) {
    const graph_node *test = node->op == &op_where ? made_by(node, 0, &op_is_nan) : NULL;
    const graph_node *softmax = made_by(test, 0, &op_softmax);
    const graph_node *sum = made_by(softmax, 0, &op_add);
    if (softmax != NULL && made_by(sum == NULL ? softmax : sum, 0, &op_matmul) != NULL &&
        node->inputs[2] == test->inputs[0] && value_is_constant(node->inputs[1]) &&
        op_input(node, 1)->shape.rank == 0 && (sum == NULL || is_finite_mask(sum->inputs[1]))) {
        graph_bypass_node(network, node, node->inputs[2]);
    }
}

static const int64_t to_channels_last[] = {0, 2, 3, 1};
static const int64_t to_channels_first[] = {0, 3, 1, 2};

static bool transposes_by(const graph_node *node, const int64_t order[4]) {
    bool fits = node != NULL && node->op == &op_transpose && op_output(node)->shape.rank == 4;
    for (int axis = 0; fits && axis < 4; axis++) {
        fits = transpose_source_axis(node, axis) == order[axis];
    }
    return fits;
}

/* Its other inputs are settings, some of which name axes. */
static bool reads_one_image(const graph_node *node) {
    return node->op->is_reduction || node->op == &op_pad;
}

static bool can_sink_through(const graph_node *node) {
    if (reads_one_image(node)) {
        return transposes_by(node->inputs[0]->producer, to_channels_last) &&
               value_is_constant(node_input(node, 1)) && node_input(node, 3) == NULL &&
               (op_output(node)->shape.rank == 4 || reduce_axes(node) == (1U << 1 | 1U << 2));
    }
    bool converts = node->op == &op_quantize_linear || node->op == &op_dequantize_linear;
    bool fits =
        (op_is_elementwise(node->op) || node->op == &op_concat) && op_output(node)->shape.rank == 4;
    bool has_image = false;
    for (size_t i = 0; fits && i < node->input_count; i++) {
        const graph_value *input = node->inputs[i];
        if (value_is_constant(input)) {
            fits = !converts || shape_count(&input->tensor.shape) == 1;
        } else if (input != NULL) {
            fits = has_image = transposes_by(input->producer, to_channels_last);
        }
    }
    return fits && has_image;
}

static graph_value *apply_transpose(graph *network, const char *name, graph_value *input,
                                    const int64_t order[4]) {
    graph_value *output = graph_apply(network, &op_transpose, name, INPUTS(input));
    node_set_ints(network, value_producer(output), "perm", order, 4);
    return output;
}

static pare_status transpose_constant(graph *network, graph_value **constant, pare_error *error) {
    const tensor *given = &(*constant)->tensor;
    shape dims = SHAPE(1, 1, 1, 1);
    for (int axis = 0; axis < given->shape.rank; axis++) {
        dims.dims[4 - given->shape.rank + axis] = given->shape.dims[axis];
    }
    const char *name = (*constant)->name;
    *constant = apply_transpose(network, name,
                                graph_add_constant(network, name, given->type, dims, given->data),
                                to_channels_first);
    TRY(graph_check(network, error));
    return node_infer((*constant)->producer, error);
}

static void move_axes(graph *network, graph_node *node) {
    shape list = {0};
    for (int i = 0; i < 8 && node->op == &op_pad; i++) {
        list.dims[list.rank++] =
            tensor_get_integer(op_input(node, 1), i / 4 * 4 + to_channels_first[i % 4]);
    }
    for (int axis = 0; axis < 4 && node->op->is_reduction; axis++) {
        if ((reduce_axes(node) >> to_channels_first[axis] & 1) != 0) {
            list.dims[list.rank++] = axis;
        }
    }
    if (reads_one_image(node)) {
        node->inputs[1] = graph_add_constant(network, node->inputs[1]->name, PARE_INT64,
                                             SHAPE(list.rank), list.dims);
    } else if (node->op == &op_concat) {
        node_set_int(network, node, "axis", to_channels_last[op_axis(node, 0, 4)]);
    }
}

static pare_status sink_through(graph *network, graph_node *node, pare_error *error) {
    move_axes(network, node);
    for (size_t i = 0; i < (reads_one_image(node) ? 1 : node->input_count); i++) {
        graph_value *input = node->inputs[i];
        if (input != NULL && !value_is_constant(input)) {
            node_redirect_input(network, node, i, input->producer->inputs[0]);
        } else if (input != NULL && shape_count(&input->tensor.shape) > 1) {
            TRY(transpose_constant(network, &node->inputs[i], error));
        }
    }
    graph_value *old = node->outputs[0];
    if (old->tensor.shape.rank == 4) {
        graph_value *moved = graph_add_value(network, old->name);
        node_replace_output(node, moved);
        node_replace_output(
            value_producer(apply_transpose(network, node->name, moved, to_channels_last)), old);
    }
    TRY(graph_check(network, error));
    return node_infer(node, error);
}

/* Each transposition to NHWC sinks through the nodes that can work in either layout, until it meets
 * the one that undoes it. Those that are left cost the engine nothing, but they would keep it from
 * fusing. */
static pare_status remove_transposes(graph *network, pare_error *error) {
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (can_sink_through(node)) {
            TRY(sink_through(network, node, error));
        } else if (transposes_by(node, to_channels_first) && !node->outputs[0]->is_output &&
                   transposes_by(node->inputs[0]->producer, to_channels_last)) {
            graph_bypass_node(network, node, node->inputs[0]->producer->inputs[0]);
        }
    }
    return graph_refresh(network, error);
}

pare_status pass_simplify(model *subject, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {
        drop_copy,   sum_to_add,   fold_padding,   matmul_to_gemm,
        fold_affine, mean_to_pool, drop_nan_guard, join_layer_normalization};

    graph *network = subject->graph;
    TRY(graph_tidy(network, error));
    TRY(model_infer_typical(subject, error));
    TRY(graph_lower_einsums(network, error));
    TRY(remove_transposes(network, error));
    size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        TRY(node_fold_constant(node, error));
        for (size_t k = 0; k < ARRAY_COUNT(rewrites) && !node->is_removed; k++) {
            rewrites[k](network, node);
        }
        TRY(graph_check(network, error));
    }
    return graph_refresh(network, error);
}
