/* Builds the tiny classifiers. */
#include "support/train_cases.h"

#include "graph/edit.h"
#include "ops/op.h"
#include "support/check.h"

#define CLASS_COUNT 3

struct case_builder {
    model *subject;
    graph *network;
    random_stream random;
};

static graph_value *random_constant(case_builder *builder, const char *name, shape dims, double low,
                                    double high) {
    graph_value *value = graph_add_constant(builder->network, name, PARE_FLOAT32, dims, NULL);
    require(value != NULL, "out of memory");
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set(&value->tensor, i, random_uniform(&builder->random, low, high));
    }
    return value;
}

static graph_value *weights(case_builder *builder, const char *name, shape dims, int64_t fan_in) {
    double bound = sqrt(3 / (double)fan_in);
    return random_constant(builder, name, dims, -bound, bound);
}

static graph_value *integers(case_builder *builder, shape list) {
    return graph_add_constant(builder->network, "list", PARE_INT64, SHAPE(list.rank), list.dims);
}

static shape shape_of(case_builder *builder, const graph_value *value) {
    assert_ok(model_infer(builder->subject, CASE_BATCH_SIZE, &test_error));
    return value->tensor.shape;
}

static graph_value *apply(case_builder *builder, const op_def *op, graph_value *const *inputs,
                          size_t count) {
    graph_value *output = graph_apply(builder->network, op, op->name, inputs, count);
    require(output != NULL, "out of memory");
    return output;
}

static graph_value *with_int(case_builder *builder, graph_value *output, const char *name,
                             int64_t value) {
    node_set_int(builder->network, output->producer, name, value);
    return output;
}

static graph_value *with_ints(case_builder *builder, graph_value *output, const char *name,
                              shape list) {
    node_set_ints(builder->network, output->producer, name, list.dims, (size_t)list.rank);
    return output;
}

typedef struct conv_settings {
    const char *name;
    int filters;
    int kernel;
    int stride;
    int groups;
    int dilation;
    bool has_bias;
} conv_settings;

static graph_value *conv(case_builder *builder, graph_value *x, conv_settings settings) {
    const int groups = MAX(settings.groups, 1);
    const int stride = MAX(settings.stride, 1);
    const int dilation = MAX(settings.dilation, 1);
    const int pad = settings.kernel / 2 * dilation;
    const shape dims = SHAPE(settings.filters, shape_of(builder, x).dims[1] / groups,
                             settings.kernel, settings.kernel);
    graph_value *inputs[3] = {x, weights(builder, settings.name == NULL ? "filters" : settings.name,
                                         dims, shape_product(&dims, 1, 4))};
    if (settings.has_bias) {
        inputs[2] = random_constant(builder, "bias", SHAPE(settings.filters), -0.3, 0.3);
    }
    graph_value *y =
        with_int(builder, apply(builder, &op_conv, inputs, 2 + settings.has_bias), "group", groups);
    with_ints(builder, y, "strides", SHAPE(stride, stride));
    with_ints(builder, y, "dilations", SHAPE(dilation, dilation));
    return with_ints(builder, y, "pads", SHAPE(pad, pad, pad, pad));
}

#define CONV(x, ...) conv(builder, x, (conv_settings){__VA_ARGS__})

static graph_value *norm(case_builder *builder, graph_value *x) {
    const shape dims = SHAPE(shape_of(builder, x).dims[1]);
    graph_value *inputs[5] = {x};
    static const char *const names[] = {"scale", "shift", "mean", "variance"};
    for (int i = 0; i < 4; i++) {
        const double middle = i == 0 || i == 3 ? 1 : 0;
        inputs[i + 1] = random_constant(builder, names[i], dims, middle - 0.4, middle + 0.4);
    }
    return apply(builder, &op_batch_normalization, inputs, 5);
}

static graph_value *relu(case_builder *builder, graph_value *x) {
    return apply(builder, &op_relu, INPUTS(x));
}

static graph_value *pool(case_builder *builder, const op_def *op, graph_value *x, int kernel,
                         int pad) {
    graph_value *y = apply(builder, op, INPUTS(x));
    with_ints(builder, y, "kernel_shape", SHAPE(kernel, kernel));
    with_ints(builder, y, "pads", SHAPE(pad, pad, pad, pad));
    return with_ints(builder, y, "strides", SHAPE(2, 2));
}

static graph_value *dense(case_builder *builder, graph_value *x, int64_t width) {
    const int64_t depth = shape_of(builder, x).dims[1];
    graph_value *matrix = weights(builder, "dense.weight", SHAPE(width, depth), depth);
    graph_value *bias = random_constant(builder, "dense.bias", SHAPE(width), -0.3, 0.3);
    return with_int(builder, apply(builder, &op_gemm, INPUTS(x, matrix, bias)), "transB", 1);
}

static graph_value *flat_head(case_builder *builder, graph_value *x) {
    return dense(builder, apply(builder, &op_flatten, INPUTS(x)), CLASS_COUNT);
}

static graph_value *pooled_head(case_builder *builder, graph_value *x) {
    return flat_head(builder, apply(builder, &op_global_average_pool, INPUTS(x)));
}

static graph_value *residual_network(case_builder *builder, graph_value *x, int width) {
    x = relu(builder, norm(builder, CONV(x, .name = "stem.weight", .filters = width, .kernel = 3)));
    graph_value *y = norm(builder, CONV(x, .filters = width, .kernel = 3));
    x = relu(builder, apply(builder, &op_add, INPUTS(y, x)));
    y = norm(builder, CONV(x, .filters = 2 * width, .kernel = 3, .stride = 2));
    x = norm(builder, CONV(x, .filters = 2 * width, .kernel = 1, .stride = 2));
    return pooled_head(builder, relu(builder, apply(builder, &op_add, INPUTS(y, x))));
}

static graph_value *odd_residual(case_builder *builder, graph_value *x) {
    return residual_network(builder, x, 5);
}

/* Widths at which filters are held in blocks. */
static graph_value *wide_residual(case_builder *builder, graph_value *x) {
    return residual_network(builder, x, 16);
}

static graph_value *smooth_residual(case_builder *builder, graph_value *x) {
    x = norm(builder, CONV(x, .filters = 11, .kernel = 3));
    graph_value *y = norm(builder, CONV(x, .filters = 11, .kernel = 3));
    return flat_head(builder, apply(builder, &op_add, INPUTS(x, y)));
}

static graph_value *tiny_maps(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 32, .kernel = 1);
    x = CONV(x, .filters = 48, .kernel = 3, .stride = 2, .has_bias = true);
    return flat_head(builder, CONV(x, .filters = 32, .kernel = 3, .dilation = 2));
}

static graph_value *folded(case_builder *builder, graph_value *x) {
    x = relu(builder, CONV(x, .filters = 8, .kernel = 7, .stride = 2, .has_bias = true));
    graph_value *y = CONV(x, .filters = 8, .kernel = 3, .has_bias = true);
    x = relu(builder, apply(builder, &op_add, INPUTS(x, y)));
    return pooled_head(builder, CONV(x, .filters = 7, .kernel = 1, .has_bias = true));
}

static graph_value *grouped(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 32, .kernel = 1);
    x = CONV(x, .filters = 32, .kernel = 3, .groups = 2);
    x = CONV(x, .filters = 32, .kernel = 3, .groups = 32, .stride = 2, .has_bias = true);
    return flat_head(builder, CONV(x, .filters = 6, .kernel = 3, .groups = 2, .dilation = 2));
}

static graph_value *uneven_padding(case_builder *builder, graph_value *x) {
    x = CONV(CONV(x, .filters = 33, .kernel = 2), .filters = 16, .kernel = 3, .stride = 2);
    return flat_head(builder, with_ints(builder, x, "pads", SHAPE(0, 0, 1, 1)));
}

static graph_value *clipped(case_builder *builder, graph_value *x) {
    graph_value *low = random_constant(builder, "low", (shape){0}, -0.31, -0.3);
    graph_value *high = random_constant(builder, "high", (shape){0}, 0.7, 0.71);
    x = norm(builder, CONV(x, .filters = 4, .kernel = 3));
    return flat_head(builder, apply(builder, &op_clip, INPUTS(x, low, high)));
}

static graph_value *max_pooled(case_builder *builder, graph_value *x) {
    x = pool(builder, &op_max_pool, CONV(x, .filters = 9, .kernel = 3), 3, 1);
    x = with_int(builder, pool(builder, &op_max_pool, x, 2, 0), "ceil_mode", 1);
    return flat_head(builder, x);
}

static graph_value *average_pooled(case_builder *builder, graph_value *x) {
    x = pool(builder, &op_average_pool, CONV(x, .filters = 3, .kernel = 3), 3, 1);
    x = with_int(builder, pool(builder, &op_average_pool, x, 3, 1), "count_include_pad", 1);
    return flat_head(builder, with_int(builder, x, "ceil_mode", 1));
}

static graph_value *image_mean(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 6, .kernel = 3);
    x = apply(builder, &op_reduce_mean, INPUTS(x, integers(builder, SHAPE(-1, -2))));
    x = relu(builder, norm(builder, dense(builder, with_int(builder, x, "keepdims", 0), 7)));
    return apply(builder, &op_softmax, INPUTS(dense(builder, x, CLASS_COUNT)));
}

/* x.view(x.size(0), -1), and a mean over one axis. */
static graph_value *computed_shape(case_builder *builder, graph_value *x) {
    x = apply(builder, &op_identity, INPUTS(CONV(x, .filters = 4, .kernel = 3)));
    x = apply(builder, &op_reduce_mean, INPUTS(x, integers(builder, SHAPE(2))));
    graph_value *sizes = apply(builder, &op_shape, INPUTS(x));
    graph_value *rows = apply(builder, &op_gather, INPUTS(sizes, integers(builder, SHAPE(0))));
    graph_value *target = apply(builder, &op_concat, INPUTS(rows, integers(builder, SHAPE(-1))));
    x = apply(builder, &op_reshape, INPUTS(x, with_int(builder, target, "axis", 0)));
    return dense(builder, x, CLASS_COUNT);
}

static graph_value *matrix_products(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 2, .kernel = 3);
    graph_value *shift = random_constant(builder, "shift", SHAPE(2, 1, 1), -1, 1);
    x = apply(builder, &op_add, INPUTS(shift, x));
    x = apply(builder, &op_matmul, INPUTS(x, weights(builder, "across", SHAPE(4, 3), 4)));
    x = apply(builder, &op_flatten, INPUTS(x));
    x = apply(builder, &op_matmul, INPUTS(x, weights(builder, "matrix", SHAPE(18, 6), 18)));
    x = apply(builder, &op_add, INPUTS(x, random_constant(builder, "bias", SHAPE(6), -1, 1)));
    graph_value *last = weights(builder, "last", SHAPE(6, CLASS_COUNT), 6);
    graph_value *bias = random_constant(builder, "row", SHAPE(1, CLASS_COUNT), -1, 1);
    x = apply(builder, &op_gemm, INPUTS(x, last, bias));
    node_set_float(builder->network, x->producer, "alpha", 0.5F);
    node_set_float(builder->network, x->producer, "beta", 2);
    return x;
}

/* Operators without a gradient may come before the first layer, and a convolution may be last. */
static graph_value *shared_filters(case_builder *builder, graph_value *x) {
    x = apply(builder, &op_div, INPUTS(x, random_constant(builder, "spread", SHAPE(1), 1, 2)));
    x = CONV(x, .filters = 16, .kernel = 1);
    graph_value *y = CONV(x, .filters = 16, .kernel = 3);
    graph_value *z = apply(builder, &op_conv, INPUTS(y, y->producer->inputs[1]));
    z = apply(builder, &op_global_average_pool, INPUTS(apply(builder, &op_add, INPUTS(z, z))));
    return CONV(z, .filters = CLASS_COUNT, .kernel = 1, .has_bias = true);
}

static graph_value *gated(case_builder *builder, graph_value *x) {
    x = norm(builder, CONV(x, .filters = 6, .kernel = 3));
    x = apply(builder, &op_mul, INPUTS(x, apply(builder, &op_sigmoid, INPUTS(x))));
    graph_value *gate = apply(builder, &op_global_average_pool, INPUTS(x));
    gate = apply(builder, &op_hard_swish,
                 INPUTS(CONV(gate, .filters = 4, .kernel = 1, .has_bias = true)));
    gate = apply(builder, &op_hard_sigmoid, INPUTS(CONV(gate, .filters = 6, .kernel = 1)));
    return flat_head(builder, apply(builder, &op_mul, INPUTS(gate, x)));
}

static graph_value *cut_and_joined(case_builder *builder, graph_value *x) {
    x = CONV(x, .filters = 7, .kernel = 3);
    graph_node *split =
        with_int(builder, apply(builder, &op_split, INPUTS(x, integers(builder, SHAPE(3, 4)))),
                 "axis", 1)
            ->producer;
    graph_value *rest = graph_add_value(builder->network, "rest");
    node_add_output(builder->network, split, rest);
    graph_value *middle = apply(builder, &op_slice,
                                INPUTS(x, integers(builder, SHAPE(2)), integers(builder, SHAPE(5)),
                                       integers(builder, SHAPE(1))));
    x = apply(builder, &op_concat,
              INPUTS(CONV(rest, .filters = 4, .kernel = 1), middle, split->outputs[0], middle));
    x = apply(builder, &op_reshape,
              INPUTS(with_int(builder, x, "axis", 1), integers(builder, SHAPE(0, 13, 2, 2, 3))));
    x = with_ints(builder, apply(builder, &op_transpose, INPUTS(x)), "perm", SHAPE(0, 2, 1, 3, 4));
    x = apply(builder, &op_gather, INPUTS(x, integers(builder, SHAPE(0, -1, 5, 5, 2, 7))));
    return flat_head(builder, with_int(builder, x, "axis", 2));
}

static graph_value *blocks(case_builder *builder, const op_def *op, graph_value *x) {
    return with_int(builder, apply(builder, op, INPUTS(x)), "blocksize", 2);
}

static graph_value *folded_and_dropped(case_builder *builder, graph_value *x) {
    x = blocks(builder, &op_space_to_depth, CONV(x, .filters = 3, .kernel = 3));
    x = apply(builder, &op_pad, INPUTS(x, integers(builder, SHAPE(0, 3, 0, 0, 0, 1, 0, 0))));
    x = apply(builder, &op_dropout, INPUTS(blocks(builder, &op_depth_to_space, x)));
    x = blocks(builder, &op_depth_to_space, x);
    node_set_text(builder->network, x->producer, "mode", "CRD");
    return flat_head(builder, x);
}

static graph_value *resized(case_builder *builder, graph_value *x, const char *mode) {
    graph_value *scales = graph_add_constant(builder->network, "scales", PARE_FLOAT32, SHAPE(4),
                                             (const float[]){1, 1, 2, 1.5F});
    x = apply(builder, &op_resize, INPUTS(x, NULL, scales));
    node_set_text(builder->network, x->producer, "mode", mode);
    return x;
}

static graph_value *enlarged(case_builder *builder, graph_value *x) {
    x = resized(builder, CONV(x, .filters = 4, .kernel = 3), "linear");
    graph_value *filters = weights(builder, "up", SHAPE(4, 3, 3, 2), 12);
    graph_value *bias = random_constant(builder, "bias", SHAPE(3), -0.3, 0.3);
    x = apply(builder, &op_conv_transpose, INPUTS(x, filters, bias));
    with_ints(builder, x, "strides", SHAPE(2, 1));
    with_ints(builder, x, "pads", SHAPE(1, 0, 1, 1));
    return flat_head(builder, resized(builder, x, "nearest"));
}

/* ConvNeXt's block. */
static graph_value *channels_last(case_builder *builder, graph_value *x) {
    x = apply(builder, &op_transpose, INPUTS(CONV(x, .filters = 5, .kernel = 3)));
    graph_value *scale = random_constant(builder, "scale", SHAPE(5), 0.6, 1.4);
    graph_value *shift = random_constant(builder, "shift", SHAPE(5), -0.4, 0.4);
    x = apply(builder, &op_layer_normalization,
              INPUTS(with_ints(builder, x, "perm", SHAPE(0, 2, 3, 1)), scale, shift));
    x = apply(builder, &op_matmul, INPUTS(x, weights(builder, "wide", SHAPE(5, 7), 5)));
    x = apply(builder, &op_transpose, INPUTS(apply(builder, &op_gelu, INPUTS(x))));
    graph_value *factors = random_constant(builder, "factors", SHAPE(7, 1, 1), 0.5, 1);
    with_ints(builder, x, "perm", SHAPE(0, 3, 1, 2));
    return flat_head(builder, apply(builder, &op_mul, INPUTS(factors, x)));
}

graph_value *case_random_convolutions(case_builder *builder, graph_value *x) {
    static const int widths[] = {2, 7, 8, 11, 16, 22, 24, 32, 35, 48};
    random_stream *random = &builder->random;
    for (int i = 0; i < 3; i++) {
        conv_settings settings = {.filters = widths[random_below(random, ARRAY_COUNT(widths))]};
        settings.kernel = random_below(random, 2) == 0 ? 1 : 3;
        settings.stride = 1 + (int)random_below(random, 2);
        settings.has_bias = random_below(random, 2) == 0;
        x = conv(builder, x, settings);
    }
    return flat_head(builder, x);
}

const train_case train_cases[] = {
    {"residual blocks of odd widths", odd_residual, .channels = 3, .height = 6, .width = 7},
    {"residual blocks of even widths", wide_residual, .channels = 1, .height = 4, .width = 4},
    {"frozen statistics", odd_residual, .channels = 1, .height = 4, .width = 5,
     .freezes_statistics = true},
    {"a frozen stem", odd_residual, .channels = 1, .height = 4, .width = 4, .frozen = "stem"},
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
};

const size_t train_case_count = ARRAY_COUNT(train_cases);

void case_model_init(const train_case *source, model *subject) {
    *subject = (model){.graph = graph_create()};
    require(subject->graph != NULL, "out of memory");
    case_builder builder = {subject, subject->graph, random_open(1, source->name, 0, 0)};
    graph_value *images =
        graph_add_input(builder.network, "images", PARE_FLOAT32,
                        SHAPE(DIM_DYNAMIC, source->channels, source->height, source->width));
    graph_add_output(builder.network, source->build(&builder, images));
    assert_ok(graph_tidy(builder.network, &test_error));
}

static pare_status keep_gradient(void *user, graph *step, graph_value *parameter,
                                 graph_value **gradient, pare_error *error) {
    (void)error;
    case_step *prepared = user;
    require(prepared->parameter_count < CASE_PARAMETER_LIMIT, "too many parameters");
    prepared->parameters[prepared->parameter_count] = parameter;
    prepared->gradients[prepared->parameter_count++] = *gradient;
    if (!(*gradient)->is_output) {
        graph_add_output(step, *gradient);
    }
    return PARE_OK;
}

void case_step_init(const train_case *source, optimizer_kind optimizer, case_step *out) {
    static const update_rates rates = {
        0.1F,       0.05F, 0.01F, 0.9F, 10, 31.6F, .squares_share = 0.001F, .epsilon = ADAM_EPSILON,
        .l2 = 0.02F};
    *out = (case_step){0};
    case_model_init(source, &out->subject);
    const train_hooks hooks = {.user = out, .gradient_ready = keep_gradient};
    const step_options options = {
        .batch_size = CASE_BATCH_SIZE,
        .optimizer = optimizer,
        .loss = {.teacher_weight = source->has_teacher ? 0.6 : 0, .temperature = 2},
        .frozen = &source->frozen,
        .frozen_count = source->frozen != NULL,
        .freezes_statistics = source->freezes_statistics,
        .hooks = &hooks,
        .hook_count = 1,
    };
    assert_ok(step_graph_init(&out->step, &out->subject, &task_classify, &options, &test_error));

    graph *network = out->step.clone.graph;
    random_stream random = random_open(2, source->name, 0, 0);
    for (size_t i = 0; i + 1 < network->input_count; i++) {
        const int64_t count = shape_count(&network->inputs[i]->tensor.shape);
        float *data = arena_allocate(&network->memory, (size_t)count, sizeof *data);
        require(data != NULL, "out of memory");
        for (int64_t k = 0; k < count; k++) {
            const bool is_label = (k / CLASS_COUNT + (int64_t)i) % CLASS_COUNT == k % CLASS_COUNT;
            data[k] = i == 0 ? (float)random_normal(&random) : (is_label ? 0.9F : 0.05F);
        }
        out->inputs[i] = data;
    }
    out->inputs[network->input_count - 1] = &rates;
}

void case_step_release(case_step *prepared) {
    step_graph_release(&prepared->step);
    model_release(&prepared->subject);
}
