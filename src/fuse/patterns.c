/* Matches element-wise work, pooling and shuffles. */
#include "fuse/patterns.h"

#include "ops/op.h"
#include "ops/resize.h"

static const op_def *const combination_ops[] = {
    [COMBINE_ADD] = &op_add,      [COMBINE_SUBTRACT] = &op_sub,
    [COMBINE_MULTIPLY] = &op_mul, [COMBINE_DIVIDE] = &op_div,
    [COMBINE_MAXIMUM] = &op_max,  [COMBINE_MINIMUM] = &op_min,
    [COMBINE_SLOPE] = &op_prelu,  [COMBINE_AFFINE] = &op_batch_normalization,
};

combination combination_of(const graph_node *node) {
    combination kind = ARRAY_COUNT(combination_ops) - 1;
    while (kind != COMBINE_FIRST && (node == NULL || combination_ops[kind] != node->op)) {
        kind--;
    }
    bool fits = kind != COMBINE_FIRST && (kind == COMBINE_AFFINE || node->input_count == 2) &&
                op_require_floats(node, NULL) == PARE_OK;
    for (size_t i = 1; fits && kind == COMBINE_AFFINE && i < node->input_count; i++) {
        fits = node->inputs[i]->tensor.data != NULL;
    }
    return fits ? kind : COMBINE_FIRST;
}

/* Models that take pixels as they are cast them first, which is to dequantize with a scale of 1. */
static operand numbers_behind(const graph_value *value) {
    const graph_node *maker = value->producer;
    if (maker != NULL && maker->op == &op_cast && value->tensor.type == PARE_FLOAT32 &&
        maker->inputs[0]->tensor.type == PARE_UINT8) {
        return (operand){.value = maker->inputs[0], .is_quantized = true, .scale = 1};
    }
    return operand_behind(value);
}

bool match_arithmetic(graph_match *found) {
    const chain *fused = &found->chain;
    const combination kind = combination_of(fused->core);
    if (kind == COMBINE_FIRST) {
        found->inputs[0] = numbers_behind(fused->start);
        return !fused->has_curve && (fused->core != found->last || found->inputs[0].is_quantized);
    }
    for (size_t i = 0; i < (kind == COMBINE_AFFINE ? 1 : 2); i++) {
        found->inputs[i] = numbers_behind(fused->core->inputs[i]);
    }
    return !fused->has_curve;
}

bool match_table(graph_match *found) {
    found->inputs[0].value = found->chain.output.value;
    return found->chain.has_curve;
}

bool pool_blends(const graph_node *node) {
    return node->op == &op_average_pool ||
           (node->op == &op_resize && resize_mapping_of(node).method != RESIZE_METHOD_NEAREST);
}

bool match_pool(graph_match *found) {
    const graph_node *core = found->chain.core;
    if (core == NULL || !chain_only_rounds(&found->chain) || op_output(core)->shape.rank != 4 ||
        (core->op != &op_max_pool && core->op != &op_average_pool && core->op != &op_resize &&
         core->op != &op_global_max_pool)) {
        return false;
    }
    const pare_type type = op_output(core)->type;
    if (pool_blends(core)) {
        found->inputs[0] = operand_behind(core->inputs[0]);
        return type == PARE_FLOAT32;
    }
    found->inputs[0].value = core->inputs[0];
    return core == found->last && (type == PARE_FLOAT32 || type == PARE_UINT8);
}

int image_mean_channel_axis(const graph_node *node) {
    if (node == NULL || (node->op != &op_global_average_pool && node->op != &op_reduce_mean) ||
        node->inputs[0]->tensor.shape.rank != 4 || op_output(node)->type != PARE_FLOAT32) {
        return 0;
    }
    const unsigned axes = node->op == &op_reduce_mean ? reduce_axes(node) : 1U << 2 | 1U << 3;
    return axes == (1U << 2 | 1U << 3) ? 1 : axes == (1U << 1 | 1U << 2) ? 3 : 0;
}

bool match_image_mean(graph_match *found) {
    const graph_node *core = found->chain.core;
    if (image_mean_channel_axis(core) == 0 || !chain_only_rounds(&found->chain)) {
        return false;
    }
    found->inputs[0] = operand_behind(core->inputs[0]);
    return found->inputs[0].is_quantized || !found->chain.output.is_quantized;
}

bool match_shuffle(graph_match *found) {
    const graph_node *swap =
        found->last->op == &op_reshape ? private_producer(found->last->inputs[0]) : NULL;
    const graph_node *cut =
        swap != NULL && swap->op == &op_transpose ? private_producer(swap->inputs[0]) : NULL;
    if (cut == NULL || cut->op != &op_reshape) {
        return false;
    }
    found->inputs[0].value = cut->inputs[0];
    const shape *dims = &cut->inputs[0]->tensor.shape;
    const shape *parts = &op_output(cut)->shape;
    bool fits = dims->rank == 4 && shape_equal(dims, &op_output(found->last)->shape) &&
                parts->rank > 3 && parts->dims[0] == dims->dims[0] &&
                shape_product(parts, 1, 3) == dims->dims[1];
    for (int axis = 0; fits && axis < parts->rank; axis++) {
        fits = transpose_source_axis(swap, axis) == (axis == 1 || axis == 2 ? 3 - axis : axis);
    }
    return fits;
}
