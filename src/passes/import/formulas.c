/* Operators that ONNX defines as a formula in other operators. */
#include "passes/import/expansion.h"

#include <float.h>

static pare_status expand_cast_like(expansion *work) {
    const graph_value *like = expansion_input(work, 1);
    TRY(value_is_inferred(like) ? PARE_OK : expansion_require_shapes(work));
    return expansion_yield(work, new_cast(work, expansion_input(work, 0), like->tensor.type));
}

/* The size of a shape is a rank, which no input's size changes. */
static pare_status expand_size(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    if (value_is_inferred(x) && x->producer != NULL && x->producer->op == &op_shape) {
        return expansion_yield(work, new_integer(work, shape_count(&x->tensor.shape)));
    }
    graph_value *row = with_int(work, NEW_NODE(work, &op_flatten, x), "axis", 0);
    return expansion_yield(work, new_length(work, row, 1));
}

static pare_status expand_mean(expansion *work) {
    const graph_node *node = work->node;
    graph_value *sum = expansion_apply(work, &op_sum, node->inputs, node->input_count);
    return expansion_yield(
        work, NEW_NODE(work, &op_div, sum, new_number(work, (double)node->input_count)));
}

/* Activations. */

/* alpha elu(x / alpha) */
static pare_status expand_celu(expansion *work) {
    graph_value *alpha = new_number(work, node_float(work->node, "alpha", 1));
    graph_value *curve =
        NEW_NODE(work, &op_elu, NEW_NODE(work, &op_div, expansion_input(work, 0), alpha));
    return expansion_yield(work, NEW_NODE(work, &op_mul, curve, alpha));
}

static pare_status expand_selu(expansion *work) {
    graph_value *curve = with_float(work, NEW_NODE(work, &op_elu, expansion_input(work, 0)),
                                    "alpha", node_float(work->node, "alpha", 1.6732632F));
    graph_value *gamma = new_number(work, node_float(work->node, "gamma", 1.050701F));
    return expansion_yield(work, NEW_NODE(work, &op_mul, curve, gamma));
}

/* 0 between -lambd and lambd; outside, x moves towards 0 by the bias. */
static pare_status expand_shrink(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    graph_value *is_outside = NEW_NODE(work, &op_greater, NEW_NODE(work, &op_abs, x),
                                       new_number(work, node_float(work->node, "lambd", 0.5F)));
    graph_value *step = NEW_NODE(work, &op_mul, NEW_NODE(work, &op_sign, x),
                                 new_number(work, node_float(work->node, "bias", 0)));
    return expansion_yield(work, NEW_NODE(work, &op_where, is_outside,
                                          NEW_NODE(work, &op_sub, x, step), new_number(work, 0)));
}

static pare_status expand_thresholded_relu(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    graph_value *passes =
        NEW_NODE(work, &op_greater, x, new_number(work, node_float(work->node, "alpha", 1)));
    return expansion_yield(work, NEW_NODE(work, &op_where, passes, x, new_number(work, 0)));
}

/* The shape in which a list lies along one axis of a tensor, for broadcasting. */
static graph_value *new_along_axis(const expansion *work, graph_value *list, int axis, int rank) {
    shape dims = {.rank = rank - axis, .dims = {-1, 1, 1, 1, 1, 1, 1, 1}};
    return NEW_NODE(work, &op_reshape, list, new_list(work, dims));
}

/* 1 at the first maximum along the axis, and 0 elsewhere. */
static pare_status expand_hardmax(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    int axis;
    TRY(expansion_require_shapes(work));
    TRY(op_resolve_axis(node_int(work->node, "axis", -1), x->tensor.shape.rank, &axis,
                        work->error));
    graph_value *best = with_int(work, NEW_NODE(work, &op_argmax, x), "axis", axis);
    graph_value *places =
        new_along_axis(work, new_indices(work, x, axis), axis, x->tensor.shape.rank);
    return expansion_yield(work,
                           new_cast(work, NEW_NODE(work, &op_equal, places, best), x->tensor.type));
}

/* Reductions. */

/* Along the node's own axes, whether they are an attribute or an input. */
static graph_value *new_reduction(const expansion *work, const op_def *op, graph_value *x) {
    graph_value *result = NEW_NODE(work, op, x, expansion_input(work, 1));
    node_copy_attributes(work->network, value_producer(result), work->node);
    return result;
}

static graph_value *new_square(const expansion *work, graph_value *x) {
    return NEW_NODE(work, &op_mul, x, x);
}

static pare_status expand_reduce_l1(expansion *work) {
    graph_value *sizes = NEW_NODE(work, &op_abs, expansion_input(work, 0));
    return expansion_yield(work, new_reduction(work, &op_reduce_sum, sizes));
}

static pare_status expand_reduce_sum_square(expansion *work) {
    graph_value *squares = new_square(work, expansion_input(work, 0));
    return expansion_yield(work, new_reduction(work, &op_reduce_sum, squares));
}

static pare_status expand_reduce_l2(expansion *work) {
    TRY(expand_reduce_sum_square(work));
    return expansion_yield(work, NEW_NODE(work, &op_sqrt, work->results[0]));
}

static pare_status expand_reduce_log_sum(expansion *work) {
    graph_value *sum = new_reduction(work, &op_reduce_sum, expansion_input(work, 0));
    return expansion_yield(work, NEW_NODE(work, &op_log, sum));
}

/* m + log(sum(exp(x - m))), where the maximum m keeps exp from overflowing. m is made finite, as
 * the difference of two infinities is no number. */
static pare_status expand_reduce_log_sum_exp(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    graph_value *peak = with_int(work, new_reduction(work, &op_reduce_max, x), "keepdims", 1);
    peak = NEW_NODE(work, &op_max, peak, new_number(work, -FLT_MAX));
    peak = NEW_NODE(work, &op_min, peak, new_number(work, FLT_MAX));
    graph_value *powers = NEW_NODE(work, &op_exp, NEW_NODE(work, &op_sub, x, peak));
    graph_value *rest = NEW_NODE(work, &op_log, new_reduction(work, &op_reduce_sum, powers));
    return expansion_yield(
        work, NEW_NODE(work, &op_add, rest, new_reduction(work, &op_reduce_max, peak)));
}

/* |x|^p, and the root that undoes it. */

static graph_value *new_power(const expansion *work, graph_value *x, int64_t p) {
    if (p == 2) {
        return new_square(work, x);
    }
    graph_value *sizes = NEW_NODE(work, &op_abs, x);
    return p == 1 ? sizes : NEW_NODE(work, &op_pow, sizes, new_number(work, (double)p));
}

static graph_value *new_root(const expansion *work, graph_value *x, int64_t p) {
    if (p == 2) {
        return NEW_NODE(work, &op_sqrt, x);
    }
    return p == 1 ? x : NEW_NODE(work, &op_pow, x, new_number(work, 1 / (double)p));
}

static pare_status read_norm_order(const expansion *work, int64_t *p) {
    *p = node_int(work->node, "p", 2);
    return *p >= 1 ? PARE_OK : expansion_refuse(work, "its p must be 1 or more");
}

static pare_status expand_global_lp_pool(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    int64_t p;
    TRY(read_norm_order(work, &p));
    TRY(expansion_require_shapes(work));
    if (x->tensor.shape.rank < 3) {
        return expansion_refuse(work, "its input has no image axes");
    }
    const shape axes = {.rank = x->tensor.shape.rank - 2, .dims = {2, 3, 4, 5, 6, 7}};
    graph_value *sum = NEW_NODE(work, &op_reduce_sum, new_power(work, x, p), new_list(work, axes));
    return expansion_yield(work, new_root(work, sum, p));
}

/* A window's sum is its mean, padding included, times its size. */
static pare_status expand_lp_pool(expansion *work) {
    int64_t p;
    TRY(read_norm_order(work, &p));
    if (node_int(work->node, "ceil_mode", 0) != 0) {
        return expansion_refuse(work, "'ceil_mode' is not supported");
    }
    const int64_t *kernel;
    double size = 1;
    for (size_t i = node_ints(work->node, "kernel_shape", &kernel); i > 0; i--) {
        size *= (double)kernel[i - 1];
    }
    graph_value *mean =
        NEW_NODE(work, &op_average_pool, new_power(work, expansion_input(work, 0), p));
    node_copy_attributes(work->network, value_producer(mean), work->node);
    node_remove_attribute(value_producer(mean), "p");
    with_int(work, mean, "count_include_pad", 1);
    return expansion_yield(
        work, new_root(work, NEW_NODE(work, &op_mul, mean, new_number(work, size)), p));
}

/* Normalizations. */

/* A vector of zeros stays one. */
static pare_status expand_lp_normalization(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    int64_t p;
    TRY(read_norm_order(work, &p));
    graph_value *sum = NEW_NODE(work, &op_reduce_sum, new_power(work, x, p),
                                NEW_LIST(work, node_int(work->node, "axis", -1)));
    graph_value *norm = NEW_NODE(work, &op_max, new_root(work, sum, p), new_number(work, FLT_MIN));
    return expansion_yield(work, NEW_NODE(work, &op_div, x, norm));
}

static pare_status expand_mean_variance_normalization(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    const int64_t *given;
    const size_t count = node_ints(work->node, "axes", &given);
    graph_value *axes = count == 0 ? NEW_LIST(work, 0, 2, 3)
                                   : new_constant(work, PARE_INT64, SHAPE((int64_t)count), given);
    graph_value *centered = NEW_NODE(work, &op_sub, x, NEW_NODE(work, &op_reduce_mean, x, axes));
    graph_value *variance = NEW_NODE(work, &op_reduce_mean, new_square(work, centered), axes);
    graph_value *deviation =
        NEW_NODE(work, &op_add, NEW_NODE(work, &op_sqrt, variance), new_number(work, 1e-9));
    return expansion_yield(work, NEW_NODE(work, &op_div, centered, deviation));
}

/* x / sqrt(mean(x^2) + epsilon) * scale, over all axes from `axis` on. */
static pare_status expand_rms_normalization(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    int64_t count = -CLAMP(node_int(work->node, "axis", -1), -RANK_LIMIT - 1, RANK_LIMIT);
    if (count <= 0) {
        TRY(expansion_require_shapes(work));
        count += x->tensor.shape.rank;
    }
    if (count < 1 || count > RANK_LIMIT) {
        return expansion_refuse(work, "its input has no such axis");
    }
    const shape axes = {.rank = (int)count, .dims = {-1, -2, -3, -4, -5, -6, -7, -8}};
    graph_value *mean = NEW_NODE(work, &op_reduce_mean, new_square(work, x), new_list(work, axes));
    mean = NEW_NODE(work, &op_add, mean, new_number(work, normalization_epsilon(work->node)));
    graph_value *standard = NEW_NODE(work, &op_div, x, NEW_NODE(work, &op_sqrt, mean));
    return expansion_yield(work, NEW_NODE(work, &op_mul, standard, expansion_input(work, 1)));
}

/* Each group is one channel of an InstanceNormalization. In opset 18 the scale and bias have a
 * number for each group, and from 21 on for each channel. */
static pare_status expand_group_normalization(expansion *work) {
    TRY(expansion_require_shapes(work));
    graph_value *x = expansion_input(work, 0);
    graph_value *scale = expansion_input(work, 1);
    graph_value *bias = expansion_input(work, 2);
    const shape *dims = &x->tensor.shape;
    const int64_t groups = node_int(work->node, "num_groups", 0);
    if (dims->rank < 2 || groups < 1 || dims->dims[1] % groups != 0 ||
        groups > shape_count(&scale->tensor.shape)) {
        return expansion_refuse(work, "its num_groups does not divide its channels");
    }
    const bool is_by_group = shape_count(&scale->tensor.shape) == groups;
    graph_value *inputs[] = {NEW_NODE(work, &op_reshape, x, NEW_LIST(work, 0, groups, -1)), scale,
                             bias};
    if (!is_by_group) {
        inputs[1] = NEW_NODE(work, &op_expand, new_number(work, 1), NEW_LIST(work, groups));
        inputs[2] = NEW_NODE(work, &op_expand, new_number(work, 0), NEW_LIST(work, groups));
    }
    graph_value *y = expansion_apply(work, &op_instance_normalization, inputs, 3);
    with_float(work, y, "epsilon", normalization_epsilon(work->node));
    y = NEW_NODE(work, &op_reshape, y, NEW_NODE(work, &op_shape, x));
    if (!is_by_group) {
        y = NEW_NODE(work, &op_mul, y, new_along_axis(work, scale, 1, dims->rank));
        y = NEW_NODE(work, &op_add, y, new_along_axis(work, bias, 1, dims->rank));
    }
    return expansion_yield(work, y);
}

/* Geometry. */

/* The places of an axis's pixels, from -1 to 1: (2 i + 1 - n) / n, or over n - 1 if the corners are
 * aligned. `axis` is an index into the node's second input, which is the image's shape. */
static graph_value *new_places(const expansion *work, int64_t axis) {
    graph_value *count =
        NEW_NODE(work, &op_gather, expansion_input(work, 1), new_integer(work, axis));
    graph_value *indices =
        NEW_NODE(work, &op_range, new_integer(work, 0), count, new_integer(work, 1));
    graph_value *span = new_cast(work, count, PARE_FLOAT32);
    graph_value *last = NEW_NODE(work, &op_sub, span, new_number(work, 1));
    graph_value *twice =
        NEW_NODE(work, &op_mul, new_cast(work, indices, PARE_FLOAT32), new_number(work, 2));
    if (node_int(work->node, "align_corners", 0) == 0) {
        return NEW_NODE(work, &op_div, NEW_NODE(work, &op_sub, twice, last), span);
    }
    /* A single pixel lies at -1. */
    span = NEW_NODE(work, &op_max, last, new_number(work, 1));
    return NEW_NODE(work, &op_sub, NEW_NODE(work, &op_div, twice, span), new_number(work, 1));
}

/* grid[n, ..., :] = theta[n] (x, y, 1), or (x, y, z, 1): a sum of theta's columns, each spread
 * along its axis of the image. */
static pare_status expand_affine_grid(expansion *work) {
    TRY(expansion_require_shapes(work));
    graph_value *theta = expansion_input(work, 0);
    const int64_t size_count = shape_count(&op_input(work->node, 1)->shape);
    if (size_count != 4 && size_count != 5) {
        return expansion_refuse(work, "its size must have 4 or 5 numbers");
    }
    const int rank = (int)size_count - 2;
    const shape image_axes = {.rank = rank, .dims = {1, 2, 3}};
    graph_value *grid = NULL;
    for (int column = rank; column >= 0; column--) {
        graph_value *term = NEW_NODE(work, &op_gather, theta, new_integer(work, column));
        term = NEW_NODE(work, &op_unsqueeze, with_int(work, term, "axis", 2),
                        new_list(work, image_axes));
        if (column < rank) {
            graph_value *places = new_places(work, rank + 1 - column);
            term = NEW_NODE(work, &op_mul, term,
                            new_along_axis(work, places, rank - column, rank + 2));
        }
        grid = new_bias(work, term, grid);
    }
    return expansion_yield(work, grid);
}

/* Pad also crops, by negative amounts. Integers divide towards zero, so the odd pixel is at the end
 * either way. */
static pare_status expand_center_crop_pad(expansion *work) {
    graph_value *x = expansion_input(work, 0);
    const int64_t *given;
    const size_t count = node_ints(work->node, "axes", &given);
    graph_value *axes =
        count == 0 ? NULL : new_constant(work, PARE_INT64, SHAPE((int64_t)count), given);
    graph_value *sizes = NEW_NODE(work, &op_shape, x);
    sizes = axes == NULL ? sizes : NEW_NODE(work, &op_gather, sizes, axes);
    graph_value *growth =
        NEW_NODE(work, &op_sub, new_cast(work, expansion_input(work, 1), PARE_INT64), sizes);
    graph_value *before = NEW_NODE(work, &op_div, growth, new_integer(work, 2));
    graph_value *pads = NEW_NODE(work, &op_concat, before, NEW_NODE(work, &op_sub, growth, before));
    return expansion_yield(work,
                           NEW_NODE(work, &op_pad, x, with_int(work, pads, "axis", 0), NULL, axes));
}

const expansion_rule formula_expansions[] = {
    EXPANSION("", "AffineGrid", 2, 2, expand_affine_grid),
    EXPANSION("", "CastLike", 2, 2, expand_cast_like),
    EXPANSION("", "Celu", 1, 1, expand_celu),
    EXPANSION("", "CenterCropPad", 2, 2, expand_center_crop_pad),
    EXPANSION("", "GlobalLpPool", 1, 1, expand_global_lp_pool),
    EXPANSION("", "GroupNormalization", 3, 3, expand_group_normalization),
    EXPANSION("", "Hardmax", 1, 1, expand_hardmax),
    EXPANSION("", "LpNormalization", 1, 1, expand_lp_normalization),
    EXPANSION("", "LpPool", 1, 1, expand_lp_pool),
    EXPANSION("", "Mean", 1, SIZE_MAX, expand_mean),
    EXPANSION("", "MeanVarianceNormalization", 1, 1, expand_mean_variance_normalization),
    EXPANSION("", "ReduceL1", 1, 2, expand_reduce_l1),
    EXPANSION("", "ReduceL2", 1, 2, expand_reduce_l2),
    EXPANSION("", "ReduceLogSum", 1, 2, expand_reduce_log_sum),
    EXPANSION("", "ReduceLogSumExp", 1, 2, expand_reduce_log_sum_exp),
    EXPANSION("", "ReduceSumSquare", 1, 2, expand_reduce_sum_square),
    EXPANSION("", "RMSNormalization", 2, 2, expand_rms_normalization),
    EXPANSION("", "Selu", 1, 1, expand_selu),
    EXPANSION("", "Shrink", 1, 1, expand_shrink),
    /* ONNX Runtime's older name for RMSNormalization. */
    EXPANSION("", "SimplifiedLayerNormalization", 2, 2, expand_rms_normalization),
    EXPANSION("", "Size", 1, 1, expand_size),
    EXPANSION("", "ThresholdedRelu", 1, 1, expand_thresholded_relu),
    {.expand = NULL},
};
