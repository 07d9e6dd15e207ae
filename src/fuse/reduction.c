/* Matches reductions. */
#include "fuse/reduction.h"

#include "ops/op.h"

const graph_value *squared_value(const graph_node *node) {
    if (node == NULL || (node->op != &op_mul && node->op != &op_pow)) {
        return NULL;
    }
    const tensor *second = op_input(node, 1);
    const bool squares = node->op == &op_mul
                             ? node->inputs[0] == node->inputs[1]
                             : second->data != NULL && shape_count(&second->shape) == 1 &&
                                   tensor_get(second, 0) == 2 &&
                                   second->shape.rank <= op_input(node, 0)->shape.rank;
    return squares ? node->inputs[0] : NULL;
}

static bool pools_globally(const graph_node *node) {
    return node->op == &op_global_average_pool || node->op == &op_global_max_pool;
}

unsigned reduction_axes(const graph_node *node) {
    return pools_globally(node) ? (1U << op_output(node)->shape.rank) - 4 : reduce_axes(node);
}

bool reduction_averages(const graph_node *node) {
    return node->op == &op_reduce_mean || node->op == &op_global_average_pool;
}

reduction_kind reduction_kind_of(const graph_node *node) {
    if (node->op == &op_reduce_max || node->op == &op_global_max_pool ||
        node->op == &op_reduce_min) {
        return node->op == &op_reduce_min ? REDUCTION_MINIMUM : REDUCTION_MAXIMUM;
    }
    if (node->op == &op_reduce_prod) {
        return REDUCTION_PRODUCT;
    }
    const graph_node *before = node->inputs[0]->producer;
    if (squared_value(before) != NULL) {
        return REDUCTION_SQUARES;
    }
    return before != NULL && before->op == &op_abs ? REDUCTION_MAGNITUDES : REDUCTION_SUM;
}

bool match_reduction(graph_match *found) {
    const graph_node *node = found->last;
    if (!(node->op->is_reduction || pools_globally(node)) ||
        op_output(node)->type != PARE_FLOAT32) {
        return false;
    }
    const reduction_kind kind = reduction_kind_of(node);
    const bool takes_two = kind == REDUCTION_SQUARES || kind == REDUCTION_MAGNITUDES;
    found->inputs[0] = operand_behind((takes_two ? node->inputs[0]->producer : node)->inputs[0]);
    return true;
}
