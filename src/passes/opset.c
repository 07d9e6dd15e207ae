/* Rewrites a graph for the opset that it is exported at. The reverse of normalization, by ONNX's
 * change log of each operator. */
#include "passes/opset.h"

#include "graph/edit.h"
#include "ops/op.h"

#include <math.h>
#include <string.h>

/* Operators that came after the oldest opset that is written, and are not spelled out. Those that
 * came after the canonical one are the writer's to know. */
static const struct {
    const op_def *op;
    int since;
} new_operators[] = {
    {&op_bitwise_and, 18}, {&op_bitwise_not, 18},
    {&op_bitwise_or, 18},  {&op_bitwise_xor, 18},
    {&op_col2im, 18},      {&op_einsum, 12},
    {&op_grid_sample, 16}, {&op_layer_normalization, 17},
    {&op_trilu, 14},
};

/* Lists that were attributes before they became the second input. */
static const struct {
    const op_def *op;
    const char *name;
    int since;
} list_inputs[] = {
    {&op_reduce_max, "axes", 18},  {&op_reduce_mean, "axes", 18}, {&op_reduce_min, "axes", 18},
    {&op_reduce_prod, "axes", 18}, {&op_reduce_sum, "axes", 13},  {&op_split, "split", 13},
    {&op_squeeze, "axes", 13},     {&op_unsqueeze, "axes", 13},
};

/* Attributes that older opsets lack. Some can be left out whatever they hold; the others only when
 * they are 0. */
static const struct {
    const op_def *op;
    const char *name;
    int since;
    bool is_idle;
} new_attributes[] = {
    {&op_argmax, "select_last_index", 12, false},
    {&op_argmin, "select_last_index", 12, false},
    {&op_batch_normalization, "training_mode", 14, false},
    {&op_dequantize_linear, "axis", 13, true},
    {&op_gather_nd, "batch_dims", 12, false},
    {&op_gru, "layout", 14, false},
    {&op_lstm, "layout", 14, false},
    {&op_quantize_linear, "axis", 13, true},
    {&op_reduce_max, "noop_with_empty_axes", 18, false},
    {&op_reduce_mean, "noop_with_empty_axes", 18, false},
    {&op_reduce_min, "noop_with_empty_axes", 18, false},
    {&op_reduce_prod, "noop_with_empty_axes", 18, false},
    {&op_reduce_sum, "noop_with_empty_axes", 13, false},
    {&op_reshape, "allowzero", 14, true},
    {&op_resize, "antialias", 18, false},
    {&op_resize, "keep_aspect_ratio_policy", 18, true},
    {&op_rnn, "layout", 14, false},
    {&op_roi_align, "coordinate_transformation_mode", 16, true},
    {&op_scatter_elements, "reduction", 16, true},
    {&op_scatter_nd, "reduction", 16, true},
    {&op_split, "num_outputs", 18, true},
};

static graph_value *number(graph *network, const graph_node *node, double value) {
    return graph_add_constant(network, node->name, PARE_FLOAT32, (shape){0},
                              &(float){(float)value});
}

static graph_value *list(graph *network, const graph_node *node, const int64_t *items, int count) {
    return graph_add_constant(network, node->name, PARE_INT64, SHAPE(count), items);
}

static graph_value *join(graph *network, const graph_node *node, const op_def *op, graph_value *a,
                         graph_value *b) {
    return graph_apply(network, op, node->name, (graph_value *[]){a, b}, op->input_count.min);
}

/* Each of these returns what takes the place of the node's output, or NULL to keep the node. */

static graph_value *spell_hard_swish(graph *network, graph_node *node) {
    graph_value *gate = join(network, node, &op_hard_sigmoid, node->inputs[0], NULL);
    node_set_float(network, value_producer(gate), "alpha", 1.0F / 6);
    return join(network, node, &op_mul, node->inputs[0], gate);
}

static graph_value *spell_swish(graph *network, graph_node *node) {
    graph_value *x = node->inputs[0];
    const float alpha = node_float(node, "alpha", 1);
    graph_value *scaled =
        alpha == 1 ? x : join(network, node, &op_mul, x, number(network, node, alpha));
    return join(network, node, &op_mul, x, join(network, node, &op_sigmoid, scaled, NULL));
}

static graph_value *spell_gelu(graph *network, graph_node *node) {
    graph_value *x = node->inputs[0];
    graph_value *gate;
    if (strcmp(node_text(node, "approximate", "none"), "tanh") == 0) {
        gate = join(network, node, &op_pow, x, number(network, node, 3));
        gate = join(network, node, &op_mul, gate, number(network, node, 0.044715));
        gate = join(network, node, &op_add, x, gate);
        gate = join(network, node, &op_mul, gate, number(network, node, sqrt(2 / M_PI)));
        gate = join(network, node, &op_tanh, gate, NULL);
    } else {
        gate = join(network, node, &op_div, x, number(network, node, M_SQRT2));
        gate = join(network, node, &op_erf, gate, NULL);
    }
    gate = join(network, node, &op_add, gate, number(network, node, 1));
    return join(network, node, &op_mul, join(network, node, &op_mul, x, gate),
                number(network, node, 0.5));
}

static graph_value *spell_mish(graph *network, graph_node *node) {
    graph_value *soft = join(network, node, &op_softplus, node->inputs[0], NULL);
    return join(network, node, &op_mul, node->inputs[0], join(network, node, &op_tanh, soft, NULL));
}

static graph_value *spell_or_equal(graph *network, graph_node *node) {
    const op_def *strict = node->op == &op_greater_or_equal ? &op_greater : &op_less;
    graph_value *differs = join(network, node, strict, node->inputs[0], node->inputs[1]);
    return join(network, node, &op_or, differs,
                join(network, node, &op_equal, node->inputs[0], node->inputs[1]));
}

static graph_value *mean_of_rows(graph *network, const graph_node *node, graph_value *input) {
    static const int64_t last_axes[RANK_LIMIT] = {-1, -2, -3, -4, -5, -6, -7, -8};
    const int rank = op_output(node)->shape.rank;
    return graph_apply(
        network, &op_reduce_mean, node->name,
        INPUTS(input, list(network, node, last_axes, rank - op_axis(node, -1, rank))));
}

static graph_value *spell_layer_normalization(graph *network, graph_node *node) {
    graph_value *x = node->inputs[0];
    graph_value *centered = join(network, node, &op_sub, x, mean_of_rows(network, node, x));
    graph_value *spread = mean_of_rows(
        network, node, join(network, node, &op_pow, centered, number(network, node, 2)));
    spread =
        join(network, node, &op_add, spread, number(network, node, normalization_epsilon(node)));
    x = join(network, node, &op_div, centered, join(network, node, &op_sqrt, spread, NULL));
    x = join(network, node, &op_mul, x, node->inputs[1]);
    return node_input(node, 2) == NULL ? x : join(network, node, &op_add, x, node->inputs[2]);
}

static graph_value *spell_shape(graph *network, graph_node *node) {
    const int64_t bounds[] = {node_int(node, "start", 0), node_int(node, "end", RANK_LIMIT)};
    return node->attribute_count == 0
               ? NULL
               : graph_apply(network, &op_slice, node->name,
                             INPUTS(join(network, node, &op_shape, node->inputs[0], NULL),
                                    list(network, node, bounds, 1),
                                    list(network, node, bounds + 1, 1)));
}

static graph_value *swap_with_last(graph *network, const graph_node *node, graph_value *input,
                                   int axis) {
    int64_t order[RANK_LIMIT];
    const int rank = op_output(node)->shape.rank;
    for (int i = 0; i < rank; i++) {
        order[i] = i == axis ? rank - 1 : i == rank - 1 ? axis : i;
    }
    graph_value *swapped = join(network, node, &op_transpose, input, NULL);
    node_set_ints(network, value_producer(swapped), "perm", order, (size_t)rank);
    return swapped;
}

/* The old form works on all axes from its own on, so that must be the last. */
static graph_value *spell_softmax(graph *network, graph_node *node) {
    const int last = op_output(node)->shape.rank - 1;
    const int axis = op_axis(node, -1, last + 1);
    if (axis == last) {
        node_set_int(network, node, "axis", last);
        return NULL;
    }
    graph_value *result =
        join(network, node, node->op, swap_with_last(network, node, node->inputs[0], axis), NULL);
    node_set_int(network, value_producer(result), "axis", last);
    return swap_with_last(network, node, result, axis);
}

static graph_value *spell_pad(graph *network, graph_node *node) {
    pad_amounts amounts;
    if (node_input(node, 3) != NULL && value_is_constant(node->inputs[1]) &&
        pad_read(node, &amounts, NULL) == PARE_OK) {
        const int rank = op_output(node)->shape.rank;
        int64_t pads[2 * RANK_LIMIT];
        memcpy(pads, amounts.before, (size_t)rank * sizeof *pads);
        memcpy(pads + rank, amounts.after, (size_t)rank * sizeof *pads);
        node->inputs[1] = list(network, node, pads, 2 * rank);
        node->input_count = node->inputs[2] == NULL ? 2 : 3;
    }
    return NULL;
}

static graph_value *spell_resize(graph *network, graph_node *node) {
    for (size_t i = 1; i < 3; i++) {
        if (node_input(node, i) == NULL) {
            node_set_input(network, node, i,
                           graph_add_constant(network, node->name, PARE_FLOAT32, SHAPE(0), NULL));
        }
    }
    return NULL;
}

/* Without a list, the old form takes only equal parts. */
static graph_value *spell_split(graph *network, graph_node *node) {
    const int axis = op_axis(node, 0, op_output(node)->shape.rank);
    const int64_t count = (int64_t)node->output_count;
    if (node_input(node, 1) == NULL && op_input(node, 0)->shape.dims[axis] % count != 0) {
        graph_value *sizes = list(network, node, NULL, (int)count);
        for (int64_t i = 0; i < count && sizes != NULL; i++) {
            tensor_set_integer(&sizes->tensor, i, node->outputs[i]->tensor.shape.dims[axis]);
        }
        node_set_input(network, node, 1, sizes);
        node_remove_attribute(node, "num_outputs");
    }
    return NULL;
}

static const struct {
    const op_def *op;
    int since;
    graph_value *(*spell)(graph *network, graph_node *node);
} spellings[] = {
    {&op_gelu, 20, spell_gelu},
    {&op_greater_or_equal, 12, spell_or_equal},
    {&op_hard_swish, 14, spell_hard_swish},
    {&op_layer_normalization, 17, spell_layer_normalization},
    {&op_less_or_equal, 12, spell_or_equal},
    {&op_log_softmax, 13, spell_softmax},
    {&op_mish, 18, spell_mish},
    {&op_pad, 18, spell_pad},
    {&op_resize, 13, spell_resize},
    {&op_shape, 15, spell_shape},
    {&op_softmax, 13, spell_softmax},
    {&op_split, 18, spell_split},
    {&op_swish, 24, spell_swish},
};

static int least_opset_by_inputs(const graph_node *node) {
    const op_def *op = node->op;
    const pare_type type = node->input_count == 0 ? PARE_UNDEFINED : op_input(node, 0)->type;
    if ((op == &op_pad && node_input(node, 3) != NULL) ||
        (op == &op_resize &&
         (node_attribute(node, "axes") != NULL ||
          strcmp(node_text(node, "keep_aspect_ratio_policy", "stretch"), "stretch") != 0))) {
        return 18;
    }
    if (op == &op_scatter_elements || op == &op_scatter_nd) {
        const char *reduction = node_text(node, "reduction", "none");
        if (strcmp(reduction, "none") != 0) {
            return strcmp(reduction, "max") == 0 || strcmp(reduction, "min") == 0 ? 18 : 16;
        }
    }
    if (op == &op_roi_align &&
        strcmp(node_text(node, "coordinate_transformation_mode", ""), "output_half_pixel") != 0) {
        return 16;
    }
    if (op == &op_reshape && shape_count(&op_output(node)->shape) == 0) {
        return 14;
    }
    if (op == &op_quantize_linear || op == &op_dequantize_linear) {
        return shape_count(&op_input(node, 1)->shape) > 1 ? 13 : OLDEST_WRITTEN_OPSET;
    }
    const bool took_only_floats = op == &op_clip || op == &op_max || op == &op_max_pool ||
                                  op == &op_max_pool_with_indices || op == &op_min || op == &op_pow;
    return (took_only_floats && !type_is_float(type)) ||
                   (op == &op_pow && op_input(node, 1)->type != type) ||
                   (op == &op_dropout && node->input_count > 1)
               ? 12
               : OLDEST_WRITTEN_OPSET;
}

static int least_opset(const graph_node *node) {
    int least = least_opset_by_inputs(node);
    for (size_t i = 0; i < ARRAY_COUNT(new_operators); i++) {
        least = new_operators[i].op == node->op ? MAX(least, new_operators[i].since) : least;
    }
    for (size_t i = 0; i < ARRAY_COUNT(list_inputs); i++) {
        if (list_inputs[i].op == node->op && node_input(node, 1) != NULL &&
            !value_is_constant(node->inputs[1])) {
            least = MAX(least, list_inputs[i].since);
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(new_attributes); i++) {
        if (new_attributes[i].op == node->op && !new_attributes[i].is_idle &&
            node_int(node, new_attributes[i].name, 0) != 0) {
            least = MAX(least, new_attributes[i].since);
        }
    }
    return least;
}

static void spell_out(graph *network, graph_node *node, int opset) {
    for (size_t i = 0; i < ARRAY_COUNT(spellings); i++) {
        const bool applies = spellings[i].op == node->op && opset < spellings[i].since &&
                             (node->output_count == 1 || node->op == &op_split);
        const graph_value *result = applies ? spellings[i].spell(network, node) : NULL;
        if (result != NULL) {
            node_replace_output(result->producer, node->outputs[0]);
            node->is_removed = true;
        }
    }
}

pare_status pass_restrict_to_opset(graph *network, int opset, pare_error *error) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        spell_out(network, network->nodes[i], opset);
    }
    TRY(graph_refresh(network, error));
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (least_opset(node) > opset) {
            return error_set(error, PARE_UNSUPPORTED, "%s node '%s' needs opset %d or later",
                             node->op->name, node->name, least_opset(node));
        }
    }
    return PARE_OK;
}

/* Opset 20 renamed bilinear and bicubic to linear and cubic. */
static void encode_grid_mode(graph *network, graph_node *node, int opset) {
    const char *mode = node_text(node, "mode", "linear");
    if (strstr(mode, "linear") != NULL) {
        node_set_text(network, node, "mode", opset < 20 ? "bilinear" : "linear");
    } else if (strstr(mode, "cubic") != NULL) {
        node_set_text(network, node, "mode", opset < 20 ? "bicubic" : "cubic");
    }
}

static void encode_node(graph *network, graph_node *node, int opset) {
    if (node->op == &op_grid_sample) {
        encode_grid_mode(network, node, opset);
    } else if (node->op == &op_max_pool_with_indices) {
        node->op = &op_max_pool;
    }
    for (size_t i = 0; i < ARRAY_COUNT(new_attributes); i++) {
        if (new_attributes[i].op == node->op && opset < new_attributes[i].since) {
            node_remove_attribute(node, new_attributes[i].name);
        }
    }
    for (size_t i = 0; i < ARRAY_COUNT(list_inputs); i++) {
        if (list_inputs[i].op != node->op || opset >= list_inputs[i].since) {
            continue;
        }
        const tensor *given = op_input(node, 1);
        const int64_t count = given == NULL ? 0 : shape_count(&given->shape);
        int64_t *items = arena_allocate(&network->memory, (size_t)count, sizeof *items);
        for (int64_t k = 0; k < count && items != NULL; k++) {
            items[k] = tensor_get_integer(given, k);
        }
        if (count > 0 && items != NULL) {
            node_set_ints(network, node, list_inputs[i].name, items, (size_t)count);
        }
        node->input_count = 1;
    }
}

pare_status pass_encode_for_opset(graph *network, int opset, pare_error *error) {
    for (size_t i = 0; i < network->node_count; i++) {
        encode_node(network, network->nodes[i], opset);
    }
    return graph_tidy(network, error);
}
