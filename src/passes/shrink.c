/* The rewrites of pass_shrink. Each looks at one node of an inferred, linked graph. */
#include "passes/shrink.h"

#include "graph/edit.h"
#include "ops/op.h"
#include "passes/shapes.h"
#include "passes/simplify.h"

#include <string.h>

/* A repeat is sought among this many of a tensor's readers, which bounds the work for each node. */
#define COMPARED_READER_LIMIT 256

static bool tensors_equal(const tensor *a, const tensor *b) {
    return a->type == b->type && shape_equal(&a->shape, &b->shape) &&
           (tensor_bytes(a) == 0 || memcmp(a->data, b->data, tensor_bytes(a)) == 0);
}

static bool nodes_equal(const graph_node *a, const graph_node *b) {
    bool is_equal = a->op == b->op && a->input_count == b->input_count &&
                    a->output_count == b->output_count && a->attribute_count == b->attribute_count;
    for (size_t i = 0; is_equal && i < a->attribute_count; i++) {
        const attribute *other = node_attribute(b, a->attributes[i].name);
        is_equal = other != NULL && tensors_equal(&other->value, &a->attributes[i].value);
    }
    for (size_t i = 0; is_equal && i < a->input_count; i++) {
        is_equal = a->inputs[i] == b->inputs[i] ||
                   (value_is_constant(a->inputs[i]) && value_is_constant(b->inputs[i]) &&
                    tensors_equal(op_input(a, i), op_input(b, i)));
    }
    return is_equal;
}

/* Runtimes fuse a quantizer only with its own reader, so those may stand twice. */
static void drop_repeat(graph *network, graph_node *node) {
    bool may_go = node->input_count > 0 && node->op != &op_quantize_linear &&
                  node->op != &op_dequantize_linear;
    for (size_t i = 0; i < node->output_count; i++) {
        may_go &= !node->outputs[i]->is_output;
    }
    const size_t count = may_go ? MIN(node->inputs[0]->consumer_count, COMPARED_READER_LIMIT) : 0;
    for (size_t i = 0; i < count && !node->is_removed; i++) {
        const graph_node *other = node->inputs[0]->consumers[i];
        node->is_removed =
            other->index < node->index && !other->is_removed && nodes_equal(node, other);
        for (size_t k = 0; node->is_removed && k < node->output_count; k++) {
            graph_replace_uses(network, node->outputs[k], other->outputs[k]);
        }
    }
}

static void join_transposes(graph *network, graph_node *node) {
    const graph_node *before =
        node->op == &op_transpose ? value_made_by(node->inputs[0], &op_transpose) : NULL;
    if (before == NULL) {
        return;
    }
    int64_t order[RANK_LIMIT];
    const int rank = op_output(node)->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        order[axis] = transpose_source_axis(before, transpose_source_axis(node, axis));
    }
    node_set_ints(network, node, "perm", order, (size_t)rank);
    node_redirect_input(network, node, 0, before->inputs[0]);
}

/* A 0 in the target copies a size, which must not be one that the skipped view has changed. */
static void join_views(graph *network, graph_node *node) {
    const graph_node *before = node->op == &op_reshape ? node->inputs[0]->producer : NULL;
    bool can_skip = before != NULL && before->op->is_view &&
                    before->outputs[0] == node->inputs[0] && value_is_constant(node->inputs[1]);
    for (int64_t i = 0; can_skip && i < shape_count(&op_input(node, 1)->shape); i++) {
        can_skip = tensor_get(op_input(node, 1), i) != 0 ||
                   (before->op == &op_reshape && value_is_constant(before->inputs[1]) &&
                    i < shape_count(&op_input(before, 1)->shape) &&
                    tensor_get(op_input(before, 1), i) == 0);
    }
    if (can_skip) {
        node_redirect_input(network, node, 0, before->inputs[0]);
    }
}

static bool is_filled_with(const graph_value *value, double number) {
    bool is_filled = value_is_constant(value);
    for (int64_t i = 0; is_filled && i < shape_count(&value->tensor.shape); i++) {
        is_filled = tensor_get(&value->tensor, i) == number;
    }
    return is_filled;
}

static bool is_idle(const graph_node *node) {
    const op_def *op = node->op;
    if (op == &op_add || op == &op_sub || op == &op_mul || op == &op_div || op == &op_pow) {
        return shape_count(&op_input(node, 1)->shape) == 1 &&
               op_input(node, 1)->shape.rank <= op_input(node, 0)->shape.rank &&
               is_filled_with(node->inputs[1], op == &op_add || op == &op_sub ? 0 : 1);
    }
    bool keeps_order = op == &op_transpose;
    for (int axis = 0; keeps_order && axis < op_output(node)->shape.rank; axis++) {
        keeps_order = transpose_source_axis(node, axis) == axis;
    }
    return keeps_order || (op == &op_concat && node->input_count == 1) ||
           (op == &op_pad && is_filled_with(node->inputs[1], 0)) ||
           (op == &op_tile && is_filled_with(node->inputs[1], 1));
}

static void drop_idle(graph *network, graph_node *node) {
    if (is_idle(node)) {
        graph_bypass_node(network, node, node->inputs[0]);
    }
}

pare_status pass_shrink(model *subject, pare_error *error) {
    static void (*const rewrites[])(graph *, graph_node *) = {join_transposes, join_views,
                                                              drop_idle, drop_repeat};

    graph *network = subject->graph;
    for (size_t before = SIZE_MAX; network->node_count < before;) {
        before = network->node_count;
        TRY(pass_simplify(subject, error));
        TRY(pass_fold_shapes(network, error));
        for (size_t i = 0; i < network->node_count; i++) {
            for (size_t k = 0; k < ARRAY_COUNT(rewrites) && !network->nodes[i]->is_removed; k++) {
                rewrites[k](network, network->nodes[i]);
            }
        }
        TRY(graph_tidy(network, error));
    }
    return model_infer_typical(subject, error);
}
