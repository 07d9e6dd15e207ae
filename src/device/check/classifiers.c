/* Tiny classifiers that between them use every gradient rule and every fusion. */
#include "device/check/cases.h"

static graph_value *residual_network(case_builder *builder, graph_value *x, int width) {
    x = case_relu(
        builder, case_norm(builder, CONV(x, .name = "stem.weight", .filters = width, .kernel = 3)));
    graph_value *y = case_norm(builder, CONV(x, .filters = width, .kernel = 3));
    x = case_relu(builder, APPLY(op_add, y, x));
    y = case_norm(builder, CONV(x, .filters = 2 * width, .kernel = 3, .stride = 2));
    x = case_norm(builder, CONV(x, .filters = 2 * width, .kernel = 1, .stride = 2));
    return case_pooled_head(builder, case_relu(builder, APPLY(op_add, y, x)));
}

static graph_value *odd_residual(case_builder *builder, graph_value *x) {
    return residual_network(builder, x, 5);
}

/* Widths at which filters are held in blocks. */
static graph_value *wide_residual(case_builder *builder, graph_value *x) {
    return residual_network(builder, x, 16);
}

static graph_value *smooth_residual(case_builder *builder, graph_value *x) {
    x = case_norm(builder, CONV(x, .filters = 11, .kernel = 3));
    graph_value *y = case_norm(builder, CONV(x, .filters = 11, .kernel = 3));
    return case_flat_head(builder, APPLY(op_add, x, y));
}

static graph_value *tiny_maps(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 32, .kernel = 1);
    x = CONV(x, .filters = 48, .kernel = 3, .stride = 2, .has_bias = true);
    return case_flat_head(builder, CONV(x, .filters = 32, .kernel = 3, .dilation = 2));
}

static graph_value *folded(case_builder *builder, graph_value *x) {
    x = case_relu(builder, CONV(x, .filters = 8, .kernel = 7, .stride = 2, .has_bias = true));
    graph_value *y = CONV(x, .filters = 8, .kernel = 3, .has_bias = true);
    x = case_relu(builder, APPLY(op_add, x, y));
    return case_pooled_head(builder, CONV(x, .filters = 7, .kernel = 1, .has_bias = true));
}

static graph_value *grouped(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 32, .kernel = 1);
    x = CONV(x, .filters = 32, .kernel = 3, .groups = 2);
    x = CONV(x, .filters = 32, .kernel = 3, .groups = 32, .stride = 2, .has_bias = true);
    return case_flat_head(builder, CONV(x, .filters = 6, .kernel = 3, .groups = 2, .dilation = 2));
}

static graph_value *uneven_padding(case_builder *builder, graph_value *x) {
    x = CONV(CONV(x, .filters = 33, .kernel = 2), .filters = 16, .kernel = 3, .stride = 2);
    return case_flat_head(builder, case_with_ints(builder, x, "pads", SHAPE(0, 0, 1, 1)));
}

static graph_value *clipped(case_builder *builder, graph_value *x) {
    graph_value *low = case_random_constant(builder, "low", (shape){0}, -0.31, -0.3);
    graph_value *high = case_random_constant(builder, "high", (shape){0}, 0.7, 0.71);
    x = case_norm(builder, CONV(x, .filters = 4, .kernel = 3));
    return case_flat_head(builder, APPLY(op_clip, x, low, high));
}

static graph_value *max_pooled(case_builder *builder, graph_value *x) {
    x = case_pool(builder, &op_max_pool, CONV(x, .filters = 9, .kernel = 3), 3, 1);
    x = case_with_int(builder, case_pool(builder, &op_max_pool, x, 2, 0), "ceil_mode", 1);
    return case_flat_head(builder, x);
}

static graph_value *average_pooled(case_builder *builder, graph_value *x) {
    x = case_pool(builder, &op_average_pool, CONV(x, .filters = 3, .kernel = 3), 3, 1);
    x = case_with_int(builder, case_pool(builder, &op_average_pool, x, 3, 1), "count_include_pad",
                      1);
    return case_flat_head(builder, case_with_int(builder, x, "ceil_mode", 1));
}

static graph_value *image_mean(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 6, .kernel = 3);
    x = APPLY(op_reduce_mean, x, LIST(-1, -2));
    x = case_relu(
        builder,
        case_norm(builder, case_dense(builder, case_with_int(builder, x, "keepdims", 0), 7)));
    return APPLY(op_softmax, case_dense(builder, x, CASE_CLASS_COUNT));
}

/* x.view(x.size(0), -1), and a mean over one axis. */
static graph_value *computed_shape(case_builder *builder, graph_value *x) {
    x = APPLY(op_identity, CONV(x, .filters = 4, .kernel = 3));
    x = APPLY(op_reduce_mean, x, LIST(2));
    graph_value *sizes = APPLY(op_shape, x);
    graph_value *rows = APPLY(op_gather, sizes, LIST(0));
    graph_value *target = APPLY(op_concat, rows, LIST(-1));
    x = APPLY(op_reshape, x, case_with_int(builder, target, "axis", 0));
    return case_dense(builder, x, CASE_CLASS_COUNT);
}

static graph_value *matrix_products(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 2, .kernel = 3);
    graph_value *shift = case_random_constant(builder, "shift", SHAPE(2, 1, 1), -1, 1);
    x = APPLY(op_add, shift, x);
    x = APPLY(op_matmul, x, case_weights(builder, "across", SHAPE(4, 3), 4));
    x = APPLY(op_flatten, x);
    x = APPLY(op_matmul, x, case_weights(builder, "matrix", SHAPE(18, 6), 18));
    x = APPLY(op_add, x, case_random_constant(builder, "bias", SHAPE(6), -1, 1));
    graph_value *last = case_weights(builder, "last", SHAPE(6, CASE_CLASS_COUNT), 6);
    graph_value *bias = case_random_constant(builder, "row", SHAPE(1, CASE_CLASS_COUNT), -1, 1);
    x = APPLY(op_gemm, x, last, bias);
    return case_with_float(builder, case_with_float(builder, x, "alpha", 0.5F), "beta", 2);
}

/* Operators without a gradient may come before the first layer, and a convolution may be last. */
static graph_value *shared_filters(case_builder *builder, graph_value *x) {
    x = APPLY(op_div, x, case_random_constant(builder, "spread", SHAPE(1), 1, 2));
    x = CONV(x, .filters = 16, .kernel = 1);
    graph_value *y = CONV(x, .filters = 16, .kernel = 3);
    graph_value *z = APPLY(op_conv, y, y == NULL ? NULL : y->producer->inputs[1]);
    z = APPLY(op_global_average_pool, APPLY(op_add, z, z));
    return CONV(z, .filters = CASE_CLASS_COUNT, .kernel = 1, .has_bias = true);
}

static graph_value *gated(case_builder *builder, graph_value *x) {
    x = case_norm(builder, CONV(x, .filters = 6, .kernel = 3));
    x = APPLY(op_mul, x, APPLY(op_sigmoid, x));
    x = case_resized(builder, APPLY(op_mish, x), "cubic");
    graph_value *gate = APPLY(op_global_average_pool, x);
    gate = APPLY(op_hard_swish, CONV(gate, .filters = 4, .kernel = 1, .has_bias = true));
    gate = APPLY(op_hard_sigmoid, CONV(gate, .filters = 6, .kernel = 1));
    return case_flat_head(builder, APPLY(op_mul, gate, x));
}

static graph_value *cut_and_joined(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 7, .kernel = 3);
    graph_value *start = case_with_int(builder, APPLY(op_split, x, LIST(3, 4)), "axis", 1);
    graph_value *rest = graph_add_value(builder->network, "rest");
    node_add_output(builder->network, value_producer(start), rest);
    graph_value *middle = APPLY(op_slice, x, LIST(2), LIST(5), LIST(1));
    x = APPLY(op_concat, CONV(rest, .filters = 4, .kernel = 1), middle, start, middle);
    x = APPLY(op_reshape, case_with_int(builder, x, "axis", 1), LIST(0, 13, 2, 2, 3));
    x = case_with_ints(builder, APPLY(op_transpose, x), "perm", SHAPE(0, 2, 1, 3, 4));
    x = APPLY(op_gather, x, LIST(0, -1, 5, 5, 2, 7));
    return case_flat_head(builder, case_with_int(builder, x, "axis", 2));
}

static graph_value *blocks(case_builder *builder, const op_def *op, graph_value *x) {
    return case_with_int(builder, case_apply(builder, op, INPUTS(x)), "blocksize", 2);
}

static graph_value *folded_and_dropped(case_builder *builder, graph_value *x) {
    x = blocks(builder, &op_space_to_depth, CONV(x, .filters = 3, .kernel = 3));
    x = APPLY(op_pad, x, LIST(0, 3, 0, 0, 0, 1, 0, 0));
    x = APPLY(op_dropout, blocks(builder, &op_depth_to_space, x));
    x = blocks(builder, &op_depth_to_space, x);
    return case_flat_head(builder, case_with_text(builder, x, "mode", "CRD"));
}

static graph_value *enlarged(case_builder *builder, graph_value *x) {
    x = case_resized(builder, CONV(x, .filters = 4, .kernel = 3), "linear");
    graph_value *filters = case_weights(builder, "up", SHAPE(4, 3, 3, 2), 12);
    graph_value *bias = case_random_constant(builder, "bias", SHAPE(3), -0.3, 0.3);
    x = APPLY(op_conv_transpose, x, filters, bias);
    case_with_ints(builder, x, "strides", SHAPE(2, 1));
    case_with_ints(builder, x, "pads", SHAPE(1, 0, 1, 1));
    return case_flat_head(builder, case_resized(builder, x, "nearest"));
}

/* ConvNeXt's block. */
static graph_value *channels_last(case_builder *builder, graph_value *x) {
    x = APPLY(op_transpose, CONV(x, .filters = 5, .kernel = 3));
    graph_value *scale = case_random_constant(builder, "scale", SHAPE(5), 0.6, 1.4);
    graph_value *shift = case_random_constant(builder, "shift", SHAPE(5), -0.4, 0.4);
    x = APPLY(op_layer_normalization, case_with_ints(builder, x, "perm", SHAPE(0, 2, 3, 1)), scale,
              shift);
    x = APPLY(op_matmul, x, case_weights(builder, "wide", SHAPE(5, 7), 5));
    x = APPLY(op_transpose, APPLY(op_gelu, x));
    graph_value *factors = case_random_constant(builder, "factors", SHAPE(7, 1, 1), 0.5, 1);
    case_with_ints(builder, x, "perm", SHAPE(0, 3, 1, 2));
    return case_flat_head(builder, APPLY(op_mul, factors, x));
}

/* Widths at which a GPU moves eight channels at once, and at which several of its teams lie across.
 */
static graph_value *wide_pools(case_builder *builder, graph_value *x) {
    x = APPLY(op_tanh, case_norm(builder, CONV(x, .filters = 16, .kernel = 3)));
    x = case_pool(builder, &op_average_pool, case_resized(builder, x, "linear"), 3, 1);
    x = case_with_ints(builder, case_pool(builder, &op_max_pool, x, 2, 1), "dilations",
                       SHAPE(2, 1));
    x = APPLY(op_mul, x, APPLY(op_sigmoid, APPLY(op_global_average_pool, x)));
    x = case_norm(builder, CONV(x, .filters = 264, .kernel = 1));
    return case_pooled_head(builder,
                            case_with_text(builder, APPLY(op_gelu, x), "approximate", "tanh"));
}

static graph_value *arithmetic(case_builder *builder, graph_value *x) {
    graph_value *slopes = case_random_constant(builder, "slopes", SHAPE(3, 1, 1), 0.1, 0.4);
    x = CONV(APPLY(op_prelu, x, slopes), .filters = 4, .kernel = 1);
    graph_value *divisor = APPLY(op_sigmoid, CONV(x, .filters = 4, .kernel = 1));
    x = APPLY(op_sub, APPLY(op_leaky_relu, x), APPLY(op_div, x, divisor));
    x = APPLY(op_pad, x, LIST(0, 0, 2, -1, 0, 0, 0, 1));
    x = APPLY(op_slice, x, LIST(-1, 1), LIST(0, 9), LIST(2, 3), LIST(-2, 1));
    return case_flat_head(builder, case_with_int(builder, APPLY(op_concat, x, x), "axis", 3));
}

graph_value *case_random_convolutions(case_builder *builder, graph_value *x) {
    static const int widths[] = {2, 7, 8, 11, 16, 22, 24, 32, 35, 48};
    random_stream *random = &builder->random;
    for (int i = 0; i < 3; i++) {
        conv_settings settings = {.filters = widths[random_below(random, ARRAY_COUNT(widths))]};
        settings.kernel = random_below(random, 2) == 0 ? 1 : 3;
        settings.stride = 1 + (int)random_below(random, 2);
        settings.has_bias = random_below(random, 2) == 0;
        x = case_conv(builder, x, settings);
    }
    return case_flat_head(builder, x);
}

const train_case train_cases[] = {
    {"residual blocks of odd widths", odd_residual, .channels = 3, .height = 6, .width = 7},
    {"residual blocks of even widths", wide_residual, .channels = 1, .height = 4, .width = 4},
    {"frozen statistics", odd_residual, .channels = 1, .height = 4, .width = 5,
     .freezes_statistics = true},
    {"a frozen stem", odd_residual, .channels = 1, .height = 4, .width = 4, .frozen = "stem.*"},
    {"frozen scales", odd_residual, .channels = 1, .height = 4, .width = 4, .frozen = "s[ch]*"},
    {"batch norm without Relu", smooth_residual, .channels = 3, .height = 5, .width = 4},
    {"tiny maps", tiny_maps, .channels = 3, .height = 3, .width = 4},
    {"folded batch norm", folded, .channels = 3, .height = 9, .width = 8},
    {"groups and dilation", grouped, .channels = 3, .height = 5, .width = 5},
    {"uneven padding", uneven_padding, .channels = 1, .height = 3, .width = 5},
    {"Clip, with a teacher", clipped, .channels = 3, .height = 4, .width = 3, .has_teacher = true},
    {"MaxPool", max_pooled, .channels = 3, .height = 6, .width = 5},
    {"AveragePool", average_pooled, .channels = 3, .height = 8, .width = 7},
    {"ReduceMean, a hidden layer and Softmax", image_mean, .channels = 3, .height = 2, .width = 3},
    {"a computed shape", computed_shape, .channels = 1, .height = 3, .width = 4},
    {"MatMul, broadcasting and a scaled Gemm", matrix_products, .channels = 1, .height = 3,
     .width = 4},
    {"shared filters", shared_filters, .channels = 3, .height = 4, .width = 4},
    {"SiLU, hard-swish and a gate", gated, .channels = 3, .height = 3, .width = 4},
    {"Split, Slice, Concat, a shuffle and Gather", cut_and_joined, .channels = 1, .height = 4,
     .width = 3},
    {"SpaceToDepth, DepthToSpace, padded channels and Dropout", folded_and_dropped, .channels = 1,
     .height = 2, .width = 4},
    {"Resize and ConvTranspose", enlarged, .channels = 3, .height = 2, .width = 3},
    {"LayerNormalization and Gelu", channels_last, .channels = 3, .height = 3, .width = 2},
    {"wide pools and gates", wide_pools, .channels = 3, .height = 5, .width = 4},
    {"PRelu, Sub, Div, and any Pad, Slice and Concat", arithmetic, .channels = 3, .height = 4,
     .width = 4},
};

const size_t train_case_count = ARRAY_COUNT(train_cases);
