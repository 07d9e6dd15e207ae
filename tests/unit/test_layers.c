/* The layers that are no matrix products, against the reference operators: on every kernel set, in
 * both layouts, on floats and between quantizers. */
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include "graph/edit.h"
#include "ops/infer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define TOLERANCE 1e-5

/* A step of the quantizers below. No float that a test makes has a short ratio to it. */
#define STEP 0.0317F

typedef struct expectation {
    const char *method; /* How the name of one of the plan's methods starts. */
    bool is_rounded;    /* By a quantizer, so a few results may be a step off. */
    bool is_identical;  /* On every kernel set and number of threads. */
} expectation;

static void require_method(const pare_engine *engine, int batch_size, const char *method,
                           int seed) {
    pare_context *context;
    const context_options options = {.batch_size = batch_size, .strips = STRIPS_NEVER};
    assert_ok(context_create(engine, &options, &context, &test_error));
    bool is_used = false;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        const operation_info *info = context_operation(context, i);
        is_used |= strncmp(info->method, method, strlen(method)) == 0;
        require(strcmp(info->method, "reference") != 0 || strncmp(info->name, "Cast", 4) == 0,
                "%s %d: %s runs on reference code", method, seed, info->name);
    }
    require(is_used, "%s %d: the method is not used", method, seed);
    pare_context_free(context);
}

static bool is_within_a_step(const float *actual, const float *expected, size_t count) {
    size_t different = 0;
    for (size_t i = 0; i < count; i++) {
        if (!(fabsf(actual[i] - expected[i]) < 1.01F * STEP)) {
            return false;
        }
        different += actual[i] != expected[i];
    }
    return different <= 1 + count / 500;
}

/* Makes `result` the output, checks the network, and releases it. */
static void check_layer(sketch *net, graph_value *result, int seed, expectation wanted) {
    const int batch_size = 1 + seed % 3;
    graph_add_output(net->model.graph, result);
    assert_ok(graph_tidy(net->model.graph, &test_error));
    size_t count;
    float *input = random_input(&net->model, batch_size, (uint64_t)seed);
    float *expected = run_reference(&net->model, batch_size, input, &count);
    pare_engine *engine;
    assert_ok(compile_model(&net->model, &(compile_options){0}, &engine, &test_error));
    require_method(engine, batch_size, wanted.method, seed);
    float *first = NULL;
    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        const context_options options = {.batch_size = batch_size,
                                         .thread_count = 1 + (seed / 3 + (int)set) % 3,
                                         .kernels = testable_kernels(set),
                                         .strips = set % 2 == 0 ? STRIPS_ALWAYS : STRIPS_NEVER};
        float *actual = run_engine(engine, &options, input);
        const double difference = relative_error(actual, expected, count);
        require(wanted.is_rounded ? is_within_a_step(actual, expected, count)
                                  : difference <= TOLERANCE,
                "%s %d, %s: off by %g", wanted.method, seed, options.kernels->name, difference);
        if (first == NULL) {
            first = actual;
            continue;
        }
        require(!wanted.is_identical || memcmp(first, actual, count * sizeof *first) == 0,
                "%s %d: %s gives other bits", wanted.method, seed, options.kernels->name);
        free(actual);
    }
    free(first);
    free(input);
    free(expected);
    pare_engine_free(engine);
    model_release(&net->model);
}

static graph_value *number(sketch *net, float value) {
    return graph_add_constant(net->model.graph, "number", PARE_FLOAT32, (shape){0}, &value);
}

static graph_value *list_of(sketch *net, shape values) {
    return graph_add_constant(net->model.graph, "list", PARE_INT64, SHAPE(values.rank),
                              values.dims);
}

/* For a node that needs attributes before it is inferred. */
static graph_node *start_node(sketch *net, const op_def *op, graph_value *const *inputs,
                              size_t count) {
    return graph_apply(net->model.graph, op, op->name, inputs, count)->producer;
}

static graph_value *finish_node(graph_node *node) {
    assert_ok(node_infer(node, &test_error));
    return node->outputs[0];
}

static graph_value *quantized(sketch *net, graph_value *x, uint8_t zero_point) {
    graph_value *scale = number(net, STEP);
    graph_value *zero =
        graph_add_constant(net->model.graph, "zero", PARE_UINT8, (shape){0}, &zero_point);
    graph_value *bytes = sketch_apply(net, &op_quantize_linear, INPUTS(x, scale, zero));
    return sketch_apply(net, &op_dequantize_linear, INPUTS(bytes, scale, zero));
}

static graph_value *reshaped(sketch *net, graph_value *x, shape dims) {
    return sketch_apply(net, &op_reshape, INPUTS(x, list_of(net, dims)));
}

static graph_value *transposed(sketch *net, graph_value *x, shape order) {
    graph_node *node = start_node(net, &op_transpose, INPUTS(x));
    node_set_ints(net->model.graph, node, "perm", order.dims, (size_t)order.rank);
    return finish_node(node);
}

static graph_value *reduced(sketch *net, const op_def *op, graph_value *x, unsigned axes,
                            bool keeps) {
    shape list = {0};
    for (int axis = 0; axis < x->tensor.shape.rank; axis++) {
        if ((axes >> axis & 1) != 0) {
            list.dims[list.rank++] = axis;
        }
    }
    graph_node *node = start_node(net, op, INPUTS(x, list_of(net, list)));
    node_set_int(net->model.graph, node, "keepdims", keeps);
    return finish_node(node);
}

/* Every eighth network is large enough for several tasks. */
static sketch start_image(int seed, int channel_multiple) {
    random_stream random = random_open((uint64_t)seed, "image", 0, 0);
    const uint64_t side = seed % 8 == 7 ? 50 : 9;
    const int64_t least = seed % 8 == 7 ? 25 : 2;
    const int64_t channels =
        1 + (int64_t)random_below(&random, seed % 2 == 0 ? 140 : 20) / channel_multiple;
    const int64_t height = least + (int64_t)random_below(&random, side);
    return sketch_start((uint64_t)seed, channels * channel_multiple, height,
                        least + (int64_t)random_below(&random, side));
}

/* The input, or the largest of each two of its pixels, which pooling leaves channels-last. */
static graph_value *in_either_layout(sketch *net) {
    const window frame = {{.kernel = 1, .stride = 1}, {.kernel = 2, .stride = 1, .pad_end = 1}};
    return sketch_pick(net, 0, 1) ? net->input
                                  : sketch_window(net, &op_max_pool, net->input, 0, 0, frame);
}

static graph_value *scaled_and_shifted(sketch *net, graph_value *x, shape dims) {
    x = sketch_apply(net, &op_mul, INPUTS(sketch_constant(net, "gamma", dims, -1, 1.5), x));
    return sketch_apply(net, &op_add, INPUTS(x, sketch_constant(net, "beta", dims, -0.5, 0.5)));
}

static graph_value *instance_norm(sketch *net, graph_value *x) {
    const shape dims = SHAPE(x->tensor.shape.dims[1]);
    graph_value *scale = sketch_constant(net, "scale", dims, 0.5, 1.5);
    graph_value *bias = sketch_constant(net, "bias", dims, -1, 1);
    return sketch_apply(net, &op_instance_normalization, INPUTS(x, scale, bias));
}

static void instance_and_group_norms_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 96; seed++) {
        const int groups = seed % 4;
        sketch net = start_image(seed / 4 + seed % 4 * 2, MAX(groups, 1));
        graph_value *x = in_either_layout(&net);
        x = sketch_pick(&net, 0, 1) ? quantized(&net, x, 100) : x;
        const int64_t *dims = x->tensor.shape.dims;
        const bool is_line = sketch_pick(&net, 0, 4) == 0;
        const bool is_rounded = sketch_pick(&net, 0, 1);
        const int ending = sketch_pick(&net, 0, 4);
        x = is_line ? reshaped(&net, x, SHAPE(0, dims[1], -1)) : x;
        graph_value *y =
            instance_norm(&net, groups == 0 ? x : reshaped(&net, x, SHAPE(0, groups, -1)));
        if (groups > 0) {
            y = is_rounded && ending == 0 ? quantized(&net, y, 120) : y;
            y = reshaped(&net, y,
                         is_line ? SHAPE(0, dims[1], -1) : SHAPE(0, dims[1], dims[2], dims[3]));
        }
        if (ending > 1) {
            y = scaled_and_shifted(&net, y, is_line ? SHAPE(dims[1], 1) : SHAPE(dims[1], 1, 1));
        }
        if (ending == 1 || ending == 3) {
            graph_value *other = ending == 1 ? x : quantized(&net, sketch_relu(&net, x), 3);
            y = sketch_relu(&net, sketch_apply(&net, &op_add, INPUTS(other, y)));
        }
        y = is_rounded ? quantized(&net, y, 120) : y;
        const bool activates = ending == 4 && !is_rounded;
        y = activates ? sketch_apply(&net, &op_swish, INPUTS(y)) : y;
        check_layer(&net, y, seed, (expectation){"image_norm", is_rounded, !activates});
    }
}

/* With sums of raw squares in float, nothing of the variance would be left. */
static void a_large_mean_leaves_the_variance_intact(void **state) {
    (void)state;
    sketch net = sketch_start(0, 5, 60, 61);
    graph_value *x = sketch_apply(&net, &op_add, INPUTS(net.input, number(&net, 100)));
    check_layer(&net, instance_norm(&net, x), 0, (expectation){"image_norm", false, true});
}

static void response_norms_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 16; seed++) {
        sketch net = start_image(seed, 1);
        const bool is_nhwc = sketch_pick(&net, 0, 1);
        const int64_t channels = net.input->tensor.shape.dims[1];
        graph_value *x = is_nhwc ? transposed(&net, net.input, SHAPE(0, 2, 3, 1)) : net.input;
        graph_value *squares = sketch_apply(&net, &op_mul, INPUTS(x, x));
        graph_value *norm = sketch_apply(
            &net, &op_sqrt, INPUTS(reduced(&net, &op_reduce_sum, squares, is_nhwc ? 6 : 12, true)));
        graph_value *mean = reduced(&net, &op_reduce_mean, norm, is_nhwc ? 8 : 2, true);
        mean = sketch_apply(&net, &op_add, INPUTS(mean, number(&net, 0.01F)));
        graph_value *y =
            sketch_apply(&net, &op_mul, INPUTS(x, sketch_apply(&net, &op_div, INPUTS(norm, mean))));
        y = scaled_and_shifted(&net, y, is_nhwc ? SHAPE(channels) : SHAPE(1, channels, 1, 1));
        y = sketch_apply(&net, &op_add, INPUTS(y, x));
        const bool is_rounded = seed % 4 == 1;
        check_layer(&net, is_rounded ? quantized(&net, y, 90) : y, seed,
                    (expectation){"image_norm", is_rounded, true});
    }
}

static void reductions_agree_over_any_axes(void **state) {
    (void)state;
    static const op_def *const operators[] = {&op_reduce_sum, &op_reduce_max, &op_reduce_min,
                                              &op_reduce_mean, &op_reduce_prod};
    for (int seed = 0; seed < 150; seed++) {
        const op_def *op = operators[seed / 30];
        const bool multiplies = op == &op_reduce_prod;
        sketch net =
            multiplies ? sketch_start((uint64_t)seed, 1 + seed % 19, 2, 3) : start_image(seed, 1);
        graph_value *x = in_either_layout(&net);
        const int before = sketch_pick(&net, 0, 3);
        if (multiplies) {
            x = sketch_apply(&net, &op_mul, INPUTS(x, number(&net, 0.2F)));
            x = sketch_apply(&net, &op_add, INPUTS(x, number(&net, 1)));
        } else if (before == 0) {
            x = quantized(&net, sketch_relu(&net, x), 7);
        } else if (before == 1) {
            x = sketch_apply(&net, &op_mul, INPUTS(x, x));
        } else if (before == 2 || op == &op_reduce_sum || op == &op_reduce_mean) {
            x = sketch_apply(&net, &op_abs, INPUTS(x));
        }
        unsigned axes = 1 + (unsigned)seed % 15;
        axes += op == &op_reduce_mean && (axes == 6 || axes == 12); /* Those are pooling. */
        check_layer(&net, reduced(&net, op, x, axes, seed / 15 % 2), seed,
                    (expectation){"reduce", false, true});
    }
}

/* Quantized values make ties. */
static void searches_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 48; seed++) {
        sketch net = start_image(seed, 1);
        graph_value *x = quantized(&net, in_either_layout(&net), 128);
        graph_node *node =
            start_node(&net, sketch_pick(&net, 0, 1) ? &op_argmax : &op_argmin, INPUTS(x));
        node_set_int(net.model.graph, node, "axis",
                     sketch_pick(&net, 0, 1) ? 1 : sketch_pick(&net, -2, 0));
        node_set_int(net.model.graph, node, "keepdims", sketch_pick(&net, 0, 1));
        node_set_int(net.model.graph, node, "select_last_index", sketch_pick(&net, 0, 1));
        node = start_node(&net, &op_cast, INPUTS(finish_node(node)));
        node_set_int(net.model.graph, node, "to", PARE_FLOAT32);
        graph_value *y = sketch_apply(&net, &op_add, INPUTS(finish_node(node), number(&net, 1)));
        check_layer(&net, y, seed, (expectation){"arg_max", false, true});
    }
}

static void pads_agree(void **state) {
    (void)state;
    static const char *const modes[] = {"reflect", "edge", "wrap"};
    for (int seed = 0; seed < 48; seed++) {
        sketch net = start_image(seed, 1);
        graph_value *x = in_either_layout(&net);
        const bool is_quantized = sketch_pick(&net, 0, 1);
        shape pads = {.rank = 8};
        for (int i = 0; i < 8; i++) {
            pads.dims[i] =
                i % 4 >= 2 ? sketch_pick(&net, i < 4 ? -1 : 0, 4) : i % 4 == 1 && seed % 5 == 0;
        }
        pads.dims[7] += 1;
        graph_node *node = start_node(
            &net, &op_pad, INPUTS(is_quantized ? quantized(&net, x, 99) : x, list_of(&net, pads)));
        node_set_text(net.model.graph, node, "mode", modes[sketch_pick(&net, 0, 2)]);
        check_layer(&net, finish_node(node), seed, (expectation){"copy", false, true});
    }
}

static void wide_pooling_windows_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 32; seed++) {
        sketch net = start_image(seed, 1);
        const bool is_quantized = sketch_pick(&net, 0, 1);
        const bool averages = sketch_pick(&net, 0, 1);
        window_axis axis = {.kernel = 3 + 2 * sketch_pick(&net, 0, 2),
                            .stride = sketch_pick(&net, 1, 2)};
        axis.pad_begin = axis.pad_end = axis.kernel / 2;
        graph_value *x = is_quantized ? quantized(&net, net.input, 99) : net.input;
        graph_value *y = sketch_window(&net, averages ? &op_average_pool : &op_max_pool, x, 0, 0,
                                       (window){axis, axis});
        check_layer(&net, y, seed,
                    (expectation){averages ? "average_pool" : "max_pool", false, true});
    }
}

/* Such as masks and depth maps. */
static void images_of_few_channels_blend(void **state) {
    (void)state;
    for (int seed = 0; seed < 24; seed++) {
        sketch net = sketch_start((uint64_t)seed, 1 + seed % 4, 3 + seed * 7 % 50, 30 - seed);
        graph_value *x = sketch_pick(&net, 0, 1) ? quantized(&net, net.input, 99) : net.input;
        const bool averages = seed % 3 == 0;
        const bool is_rounded = x == net.input && sketch_pick(&net, 0, 1);
        graph_value *y;
        if (averages) {
            const window_axis axis = {.kernel = 3, .stride = 1 + seed % 2, .pad_begin = 1};
            y = sketch_window(&net, &op_average_pool, x, 0, 0, (window){axis, axis});
        } else {
            graph_value *scales = graph_add_constant(net.model.graph, "scales", PARE_FLOAT32,
                                                     SHAPE(4), (float[]){1, 1, 2.5F, 3});
            graph_node *node = start_node(&net, &op_resize, INPUTS(x, NULL, scales));
            node_set_text(net.model.graph, node, "mode", seed % 3 == 1 ? "linear" : "cubic");
            y = finish_node(node);
        }
        check_layer(&net, is_rounded ? quantized(&net, y, 99) : y, seed,
                    (expectation){averages ? "average_pool" : "resize", is_rounded, true});
    }
}

static void lines_pool_globally(void **state) {
    (void)state;
    for (int seed = 0; seed < 8; seed++) {
        sketch net = start_image(seed, 1);
        graph_value *x = reshaped(&net, sketch_relu(&net, net.input), SHAPE(0, 0, -1));
        const op_def *op = seed % 3 == 0 ? &op_global_max_pool : &op_global_average_pool;
        check_layer(&net, sketch_apply(&net, op, INPUTS(x)), seed,
                    (expectation){"reduce", false, true});
    }
}

/* Added one by one in float, the terms would be rounded the same way nearly every time. */
static void long_sums_keep_their_digits(void **state) {
    (void)state;
    for (int is_mean = 0; is_mean < 2; is_mean++) {
        sketch net = is_mean ? sketch_start(0, 2, 250, 260) : sketch_start(0, 1, 1, 60000);
        graph_value *x = sketch_apply(&net, &op_mul, INPUTS(net.input, number(&net, 1e-5F)));
        graph_value *levels =
            sketch_constant(&net, "levels", SHAPE(is_mean ? 260 : 60000), 0.7, 0.7);
        tensor_set(&levels->tensor, 0, 0.8);
        x = sketch_apply(&net, &op_add, INPUTS(x, levels));
        check_layer(&net,
                    sketch_apply(&net, is_mean ? &op_global_average_pool : &op_softmax, INPUTS(x)),
                    0, (expectation){.method = is_mean ? "average" : "softmax"});
    }
}

static graph_value *joined(sketch *net, graph_value *first, graph_value *second) {
    graph_node *node = start_node(net, &op_concat, INPUTS(first, second));
    node_set_int(net->model.graph, node, "axis", 1);
    return finish_node(node);
}

/* A scale and a zero point for each channel. */
static graph_value *quantized_by_channel(sketch *net, graph_value *x) {
    const shape dims = SHAPE(x->tensor.shape.dims[1]);
    graph_value *scales = sketch_constant(net, "scales", dims, 0.02, 0.04);
    graph_value *zeros = graph_add_constant(net->model.graph, "zeros", PARE_UINT8, dims, NULL);
    for (int64_t i = 0; i < dims.dims[0]; i++) {
        tensor_set_integer(&zeros->tensor, i, sketch_pick(net, 60, 200));
    }
    graph_value *bytes = sketch_apply(net, &op_quantize_linear, INPUTS(x, scales, zeros));
    return sketch_apply(net, &op_dequantize_linear, INPUTS(bytes, scales, zeros));
}

/* Gives a Conv weights of bytes, and biases that are whole steps of its sums. */
static void quantize_filters(sketch *net, graph_node *conv, bool has_zero_point, bool has_bias) {
    graph *network = net->model.graph;
    const shape dims = conv->inputs[1]->tensor.shape;
    const float step = 0.0137F / sqrtf((float)shape_product(&dims, 1, 4));
    const int8_t zero_point = has_zero_point ? -9 : 0;
    graph_value *bytes = graph_add_constant(network, "bytes", PARE_INT8, dims, NULL);
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set_integer(&bytes->tensor, i, sketch_pick(net, INT8_MIN, INT8_MAX));
    }
    for (int64_t i = 0; i < dims.dims[0]; i++) {
        tensor_set(&conv->inputs[2]->tensor, i,
                   has_bias ? (float)sketch_pick(net, -2000, 2000) * step * STEP : 0);
    }
    graph_value *zero = graph_add_constant(network, "zero", PARE_INT8, (shape){0}, &zero_point);
    node_set_input(
        network, conv, 1,
        sketch_apply(net, &op_dequantize_linear, INPUTS(bytes, number(net, step), zero)));
}

/* Most are of the usual kinds, which keep the image's size or halve it. */
static window_axis depthwise_axis(sketch *net, int seed, int64_t size) {
    const int half = 1 + seed / 2 % 3;
    if (seed % 5 < 3) {
        return (window_axis){.kernel = 2 * half + 1,
                             .stride = 1 + (seed % 5 == 2),
                             .dilation = 1,
                             .pad_begin = half,
                             .pad_end = half};
    }
    window_axis axis = {.kernel = sketch_pick(net, 1, seed % 3 == 0 ? 15 : 5)};
    axis.stride = sketch_pick(net, 1, 4);
    axis.dilation = sketch_pick(net, 0, 1) ? 1 : sketch_pick(net, 2, 3);
    axis.pad_begin = sketch_pick(net, 0, axis.kernel);
    axis.pad_end = sketch_pick(net, 0, 2);
    axis.pad_end += MAX((axis.kernel - 1) * axis.dilation + 1 - axis.pad_begin - (int)size, 0);
    return axis;
}

static void depthwise_layers_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 240; seed++) {
        const bool is_wide = seed % 23 == 0;
        const int64_t channels = 2 + seed * 37 % (is_wide ? 20 : seed % 7 == 0 ? 140 : 40);
        sketch net = sketch_start((uint64_t)seed, channels, seed % 29 == 0 ? 40 : 1 + seed % 7,
                                  is_wide ? 250 : 1 + seed % 19);
        const bool is_integer = seed % 2 == 1;
        const bool is_by_channel = is_integer && sketch_pick(&net, 0, 4) == 0;
        graph_value *x = in_either_layout(&net);
        x = is_by_channel ? quantized_by_channel(&net, x) : is_integer ? quantized(&net, x, 99) : x;
        const int64_t *dims = x->tensor.shape.dims;
        window frame = {.y = depthwise_axis(&net, seed, dims[2])};
        frame.x = depthwise_axis(&net, seed, dims[3]);
        const int times = sketch_pick(&net, 0, 3) == 0 ? sketch_pick(&net, 2, 3) : 1;
        graph_value *y = sketch_window(&net, &op_conv, x, channels * times, channels, frame);
        if (is_integer) {
            quantize_filters(&net, y->producer, sketch_pick(&net, 0, 4) == 0, !is_by_channel);
        }

        const bool keeps_shape = shape_equal(&y->tensor.shape, &x->tensor.shape);
        const int ending = sketch_pick(&net, 0, 5);
        const bool is_rounded = sketch_pick(&net, 0, 4) < (is_integer ? 4 : 1);
        if (ending == 0 && keeps_shape) {
            y = sketch_apply(&net, &op_add, INPUTS(y, x));
        } else if (ending == 1) {
            y = sketch_apply(&net, &op_hard_swish, INPUTS(y));
        } else if (ending == 2) {
            y = sketch_relu(&net, y);
        }
        y = is_rounded ? quantized(&net, y, ending == 2 ? 0 : 99) : y;

        /* Then the input and the output are slices of one image. */
        if (keeps_shape && !is_by_channel && sketch_pick(&net, 0, 1)) {
            y = joined(&net, y, x);
            y = is_rounded && is_integer && ending != 2 ? quantized(&net, y, 99) : y;
            y = sketch_window(&net, &op_max_pool, y, 0, 0,
                              (window){{.kernel = 1, .stride = 1}, {.kernel = 1, .stride = 1}});
        }
        check_layer(&net, y, seed, (expectation){"depthwise", is_rounded, is_integer});
    }
}

/* AVX-512 has a kernel for these alone, which takes 64 channels, or 32 of two rows. */
static void square_depthwise_layers_read_and_write_slices(void **state) {
    (void)state;
    static const int64_t channel_counts[] = {5, 32, 40, 70};
    const window_axis axis = {
        .kernel = 3, .stride = 1, .dilation = 1, .pad_begin = 1, .pad_end = 1};
    for (int seed = 0; seed < (int)ARRAY_COUNT(channel_counts); seed++) {
        const int64_t channels = channel_counts[seed];
        sketch net = sketch_start((uint64_t)seed, channels, 3 + seed, 4);
        const window pairs = {{.kernel = 1, .stride = 1}, {.kernel = 2, .stride = 1}};
        graph_value *x =
            sketch_window(&net, &op_max_pool, quantized(&net, net.input, 99), 0, 0, pairs);
        x = quantized(&net, x, 99);
        graph_value *y = sketch_window(&net, &op_conv, x, channels, channels, (window){axis, axis});
        quantize_filters(&net, y->producer, false, true);
        y = quantized(&net, joined(&net, quantized(&net, y, 99), x), 99);
        check_layer(&net, sketch_window(&net, &op_max_pool, y, 0, 0, pairs), seed,
                    (expectation){"depthwise", true, true});
    }
}

/* An emitted library keeps only the kernels that ran at the size that it was made for. */
static void an_image_of_one_pixel_is_quantized_as_larger_ones_are(void **state) {
    (void)state;
    for (int side = 1; side <= 3; side++) {
        sketch net = sketch_start((uint64_t)side, 3, side, side);
        graph_value *y = sketch_conv(&net, "layer", quantized(&net, net.input, 99), 8, 3);
        quantize_filters(&net, y->producer, false, true);
        check_layer(&net, y, side, (expectation){"quantize", false, true});
    }
}

/* Groups that are wide enough for Winograd's method, and narrower ones. */
static void grouped_layers_agree(void **state) {
    (void)state;
    for (int seed = 0; seed < 24; seed++) {
        const int groups = 2 + seed % 3;
        const int64_t channels = groups * (int64_t)(seed % 6 == 5 ? 2 + seed / 6 * 2 : 30 + seed);
        sketch net = sketch_start((uint64_t)seed, channels, 7 + seed % 5, 12 - seed % 4);
        const bool is_integer = sketch_pick(&net, 0, 1);
        graph_value *x = is_integer ? quantized(&net, net.input, 99) : net.input;
        const window_axis axis = {.kernel = 3,
                                  .stride = 1 + (seed % 5 == 0),
                                  .dilation = 1,
                                  .pad_begin = 1,
                                  .pad_end = 1};
        const int64_t filters = seed % 2 == 0 ? channels : groups * sketch_pick(&net, 1, 40);
        graph_value *y = sketch_window(&net, &op_conv, x, filters, groups, (window){axis, axis});
        if (is_integer) {
            quantize_filters(&net, y->producer, false, true);
        }
        if (shape_equal(&y->tensor.shape, &x->tensor.shape)) {
            y = sketch_apply(&net, &op_add, INPUTS(y, x));
        }
        y = sketch_pick(&net, 0, 1) ? sketch_apply(&net, &op_hard_swish, INPUTS(y)) : y;
        check_layer(&net, is_integer ? quantized(&net, y, 99) : y, seed,
                    (expectation){"", is_integer, is_integer});
    }
}

/* Quantized values make ties. A mask is used once or twice, and may be broadcast. */
static void masks_agree(void **state) {
    (void)state;
    static const op_def *const comparisons[] = {&op_equal, &op_greater, &op_greater_or_equal,
                                                &op_less, &op_less_or_equal};
    for (int seed = 0; seed < 40; seed++) {
        sketch net = start_image(seed, 1);
        graph_value *x = quantized(&net, in_either_layout(&net), 128);
        graph_value *tested = seed % 3 == 0 ? reduced(&net, &op_reduce_min, x, 2, true) : x;
        graph_value *bound =
            seed % 3 == 1 ? reduced(&net, &op_reduce_max, x, 4, true) : number(&net, -9 * STEP);
        graph_value *mask = sketch_apply(&net, comparisons[seed % 5], INPUTS(tested, bound));
        const int uses = sketch_pick(&net, 1, 3);
        graph_value *y = sketch_apply(&net, &op_add, INPUTS(x, number(&net, 9)));
        if ((uses & 1) != 0) {
            y = sketch_apply(&net, &op_where, INPUTS(mask, y, number(&net, 2)));
        }
        if ((uses & 2) != 0) {
            graph_node *cast = start_node(&net, &op_cast, INPUTS(mask));
            node_set_int(net.model.graph, cast, "to", PARE_FLOAT32);
            y = sketch_apply(&net, &op_sub, INPUTS(y, finish_node(cast)));
        }
        check_layer(&net, y, seed, (expectation){"", false, true});
    }
}

/* The grid is a constant for each image, so that the batch may grow. Every other case samples the
 * heads of tokens. */
static void grid_samples_agree(void **state) {
    (void)state;
    static const char *const modes[] = {"bilinear", "bicubic", "nearest"};
    static const char *const paddings[] = {"zeros", "border", "reflection"};
    for (int seed = 0; seed < 36; seed++) {
        const int64_t heads = 1 + seed % 2 * 2;
        sketch net = start_image(seed / 2, (int)heads);
        const int64_t *dims = net.input->tensor.shape.dims;
        graph_value *x = in_either_layout(&net);
        if (heads > 1) {
            x = reshaped(&net, x, SHAPE(0, dims[2] * dims[3], dims[1]));
            x = reshaped(&net, transposed(&net, x, SHAPE(0, 2, 1)),
                         SHAPE(-1, dims[1] / heads, dims[2], dims[3]));
        }
        graph_value *zeros = reduced(&net, &op_reduce_max, x, 14, true);
        zeros = sketch_apply(&net, &op_sub, INPUTS(zeros, zeros));
        const shape points = SHAPE(1, sketch_pick(&net, 1, 30), 7, 2);
        graph_value *grid = sketch_apply(
            &net, &op_add, INPUTS(zeros, sketch_constant(&net, "grid", points, -1.4, 1.4)));
        graph_node *node = start_node(&net, &op_grid_sample, INPUTS(x, grid));
        node_set_text(net.model.graph, node, "mode", modes[sketch_pick(&net, 0, 2)]);
        node_set_text(net.model.graph, node, "padding_mode", paddings[sketch_pick(&net, 0, 2)]);
        node_set_int(net.model.graph, node, "align_corners", sketch_pick(&net, 0, 1));
        check_layer(&net, finish_node(node), seed, (expectation){"grid_sample", false, true});
    }
}

/* Both first states are the images' means, spread over the units. */
static graph_value *first_state(sketch *net, int64_t directions, int64_t size,
                                bool is_batch_first) {
    graph_value *means = reshaped(net, reduced(net, &op_reduce_mean, net->input, 14, true),
                                  is_batch_first ? SHAPE(-1, 1, 1) : SHAPE(1, -1, 1));
    const shape dims = is_batch_first ? SHAPE(1, directions, size) : SHAPE(directions, 1, size);
    return sketch_apply(net, &op_add, INPUTS(means, sketch_constant(net, "state", dims, -1, 1)));
}

static void recurrent_layers_agree(void **state) {
    (void)state;
    static const struct {
        const op_def *op;
        int64_t gates;
        size_t states;
    } cells[] = {{&op_lstm, 4, 2}, {&op_gru, 3, 1}, {&op_gru, 3, 1}, {&op_rnn, 1, 1}};
    static const char *const directions[] = {"forward", "reverse", "bidirectional"};
    for (int seed = 0; seed < 48; seed++) {
        const int64_t depth = 1 + seed * 7 % 23;
        sketch net = sketch_start((uint64_t)seed, seed == 5 ? 40 : 1 + seed % 7, 1, depth);
        graph *network = net.model.graph;
        const int64_t size = sketch_pick(&net, 1, seed % 5 == 0 ? 140 : 40);
        const int direction = sketch_pick(&net, 0, 2);
        const int64_t sides = direction == 2 ? 2 : 1;
        const int64_t rows = cells[seed % 4].gates * size;
        const bool is_batch_first = sketch_pick(&net, 0, 1);
        const double bound = 1 / sqrt((double)size);
        graph_value *x = reshaped(&net, net.input, SHAPE(0, 0, depth));
        graph_value *inputs[7] = {is_batch_first ? x : transposed(&net, x, SHAPE(1, 0, 2))};
        inputs[1] = sketch_constant(&net, "w", SHAPE(sides, rows, depth), -0.5, 0.5);
        inputs[2] = sketch_constant(&net, "r", SHAPE(sides, rows, size), -bound, bound);
        inputs[3] =
            seed % 7 == 0 ? NULL : sketch_constant(&net, "b", SHAPE(sides, 2 * rows), -1, 1);
        const size_t given_states = (size_t)sketch_pick(&net, 0, (int)cells[seed % 4].states);
        for (size_t i = 0; i < given_states; i++) {
            inputs[5 + i] = first_state(&net, sides, size, is_batch_first);
        }
        graph_node *node = start_node(&net, cells[seed % 4].op, inputs, 5 + given_states);
        for (size_t i = 0; i < cells[seed % 4].states; i++) {
            node_add_output(network, node, graph_add_value(network, "last"));
        }
        node_set_text(network, node, "direction", directions[direction]);
        node_set_int(network, node, "layout", is_batch_first);
        if (seed % 4 == 2) {
            node_set_int(network, node, "linear_before_reset", 1);
        }
        finish_node(node);
        check_layer(&net,
                    node->outputs[sketch_pick(&net, 0, 1)
                                      ? 0
                                      : sketch_pick(&net, 1, (int)node->output_count - 1)],
                    seed, (expectation){.method = "recurrent"});
    }
}

static void unary_operators_run_on_the_kernels(void **state) {
    (void)state;
    static const op_def *const operators[] = {
        &op_abs, &op_ceil, &op_cos,        &op_elu,   &op_erf,  &op_exp, &op_floor,    &op_log,
        &op_neg, &op_pow,  &op_reciprocal, &op_round, &op_sign, &op_sin, &op_softplus, &op_sqrt};
    for (int seed = 0; seed < 2 * (int)ARRAY_COUNT(operators); seed++) {
        const op_def *op = operators[seed / 2];
        sketch net = start_image(seed, 1);
        graph_value *x = in_either_layout(&net);
        if (op == &op_log || op == &op_sqrt || op == &op_pow) {
            x = sketch_apply(&net, &op_add, INPUTS(x, number(&net, 7)));
        }
        graph_node *node =
            start_node(&net, op, (graph_value *[]){x, number(&net, seed % 2 == 0 ? -3 : 1.7F)},
                       op == &op_pow ? 2 : 1);
        if (op == &op_elu) {
            node_set_float(net.model.graph, node, "alpha", 0.7F);
        }
        check_layer(&net, finish_node(node), seed, (expectation){.method = "unary"});
    }
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

static double cube(double x) {
    return x * x * x;
}

static double power_of_five_quarters(double x) {
    return pow(x, 1.25);
}

/* Over all magnitudes, both signs, the infinities and NaN. */
static void unary_kernels_follow_libm(void **state) {
    (void)state;
    static const struct {
        unary_kind kind;
        float setting;
        double (*function)(double);
        double tolerance;
    } cases[] = {
        {UNARY_CEIL, 0, ceil, 0},           {UNARY_FLOOR, 0, floor, 0},
        {UNARY_ROUND, 0, rint, 0},          {UNARY_SQRT, 0, sqrt, 0},
        {UNARY_EXP, 0, exp, 1e-6},          {UNARY_LOG, 0, log, 1e-6},
        {UNARY_ERF, 0, erf, 1e-6},          {UNARY_SOFTPLUS, 0, softplus, 1e-6},
        {UNARY_SIN, 0, sin, 1e-6},          {UNARY_COS, 0, cos, 1e-6},
        {UNARY_WHOLE_POWER, 3, cube, 1e-6}, {UNARY_POWER, 1.25F, power_of_five_quarters, 1e-5}};
    enum {
        COUNT = 8000
    };
    static float points[COUNT + KERNEL_SLACK_BYTES] = {0,   -0.0F, INFINITY, -INFINITY,
                                                       NAN, 0.5F,  2.5F,     -1.5F};
    static float results[COUNT];
    for (int i = 8; i < COUNT; i++) {
        const double place = (double)i / COUNT;
        points[i] = (float)((i % 2 == 0 ? 1 : -1) *
                            (i % 4 < 2 ? 100 * place * place : exp2(276 * place - 149)));
    }
    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        for (size_t row = 0; row < ARRAY_COUNT(cases); row++) {
            testable_kernels(set)->map_unary(cases[row].kind, cases[row].setting, points, COUNT,
                                             results);
            for (int i = 0; i < COUNT; i++) {
                const float expected = (float)cases[row].function(points[i]);
                const bool is_past_reach =
                    (cases[row].kind == UNARY_SIN || cases[row].kind == UNARY_COS) &&
                    isfinite(points[i]) && fabsf(points[i]) > 1e9F;
                require(is_past_reach || results[i] == expected ||
                            (isnan(expected) && isnan(results[i])) ||
                            (isfinite(expected) &&
                             fabsf(results[i] - expected) <=
                                 cases[row].tolerance * fmaxf(fabsf(expected), 1)),
                        "%s, row %zu: %.9g gives %.9g, not %.9g", testable_kernels(set)->name, row,
                        points[i], results[i], expected);
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(instance_and_group_norms_agree),
        cmocka_unit_test(a_large_mean_leaves_the_variance_intact),
        cmocka_unit_test(response_norms_agree),
        cmocka_unit_test(reductions_agree_over_any_axes),
        cmocka_unit_test(searches_agree),
        cmocka_unit_test(pads_agree),
        cmocka_unit_test(wide_pooling_windows_agree),
        cmocka_unit_test(images_of_few_channels_blend),
        cmocka_unit_test(lines_pool_globally),
        cmocka_unit_test(long_sums_keep_their_digits),
        cmocka_unit_test(depthwise_layers_agree),
        cmocka_unit_test(square_depthwise_layers_read_and_write_slices),
        cmocka_unit_test(an_image_of_one_pixel_is_quantized_as_larger_ones_are),
        cmocka_unit_test(grouped_layers_agree),
        cmocka_unit_test(masks_agree),
        cmocka_unit_test(grid_samples_agree),
        cmocka_unit_test(recurrent_layers_agree),
        cmocka_unit_test(unary_operators_run_on_the_kernels),
        cmocka_unit_test(unary_kernels_follow_libm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
