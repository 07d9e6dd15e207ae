/* Rewrites Gemm nodes as plain dense layers. Gemm computes alpha op(A) op(B) + beta C, where op may
 * transpose and C is broadcast. */
#include "passes/dense.h"

#include "graph/edit.h"
#include "graph/rules.h"
#include "ops/strides.h"

static void fold_alpha(graph *network, graph_node *node) {
    const float alpha = gemm_attributes_of(node).alpha;
    graph_value *weights = alpha == 1 ? NULL : node_own_constant(network, node, 1);
    if (weights == NULL) {
        return;
    }
    float *data = weights->tensor.data;
    for (int64_t i = 0, count = shape_count(&weights->tensor.shape); i < count; i++) {
        data[i] *= alpha;
    }
    node_remove_attribute(node, "alpha");
}

static void spell_out_transposition(graph *network, graph_node *node) {
    if (gemm_attributes_of(node).transposes_a) {
        const char *name = arena_format(&network->memory, "%s.transposed", node->name);
        node->inputs[0] = graph_apply(network, &op_transpose, name, INPUTS(node->inputs[0]));
        node_remove_attribute(node, "transA");
    }
}

/* For a constant C of one row, or of one number. */
static void fold_beta(graph *network, graph_node *node, float beta) {
    const graph_value *given = node->inputs[2];
    const shape dims = SHAPE(op_output(node)->shape.dims[1]);
    if (beta == 1 && shape_equal(&given->tensor.shape, &dims)) {
        return;
    }
    graph_value *bias = graph_add_constant(network, given->name, PARE_FLOAT32, dims, NULL);
    for (int64_t i = 0; bias != NULL && i < dims.dims[0]; i++) {
        const double number = tensor_get(&given->tensor, i % shape_count(&given->tensor.shape));
        tensor_set(&bias->tensor, i, beta * number);
    }
    node->inputs[2] = bias;
}

/* A C that is computed, or that differs from row to row, is no bias. */
static void add_separately(graph *network, graph_node *node, float beta) {
    graph_value *term = node->inputs[2];
    const char *name = arena_format(&network->memory, "%s.term", node->name);
    if (beta != 1) {
        graph_value *factor = graph_add_constant(network, name, PARE_FLOAT32, (shape){0}, &beta);
        term = graph_apply(network, &op_mul, name, INPUTS(term, factor));
    }
    graph_value *sum = node->outputs[0];
    graph_value *product =
        graph_add_value(network, arena_format(&network->memory, "%s.product", node->name));
    node->input_count = 2;
    node_replace_output(node, product);
    node_replace_output(value_producer(graph_apply(network, &op_add, name, INPUTS(product, term))),
                        sum);
}

static void make_plain(graph *network, graph_node *node) {
    const float beta = gemm_attributes_of(node).beta;
    const graph_value *term = node_input(node, 2);
    if (value_is_constant(term) &&
        shape_count(&term->tensor.shape) == shape_row_length(&term->tensor.shape)) {
        fold_beta(network, node, beta);
    } else if (term != NULL) {
        add_separately(network, node, beta);
    }
    if (beta != 1) {
        node_remove_attribute(node, "beta");
    }
    fold_alpha(network, node);
    spell_out_transposition(network, node);
}

pare_status pass_make_dense_layers_plain(model *subject, pare_error *error) {
    graph *network = subject->graph;
    TRY(model_infer_typical(subject, error));
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_gemm && layer_weights(node) != NULL) {
            make_plain(network, node);
            TRY(graph_check(network, error));
        }
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}
