/* Builds and runs networks for tests. */
#include "support/random_network.h"

#include "ops/infer.h"
#include "quant/calibrate.h"
#include "quant/quantize.h"
#include "support/check.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

sketch sketch_start(uint64_t seed, int64_t channels, int64_t height, int64_t width) {
    sketch net = {.model.graph = graph_create(), .random = random_open(seed, "sketch", 0, 0)};
    net.input = graph_add_input(net.model.graph, "input", PARE_FLOAT32,
                                SHAPE(DIM_DYNAMIC, channels, height, width));
    assert_ok(model_infer(&net.model, 1, &test_error));
    return net;
}

int sketch_pick(sketch *net, int low, int high) {
    return low + (int)random_below(&net->random, (uint64_t)high - low + 1);
}

graph_value *sketch_constant(sketch *net, const char *name, shape dims, double low, double high) {
    graph_value *value = graph_add_constant(net->model.graph, name, PARE_FLOAT32, dims, NULL);
    require(value != NULL, "out of memory");
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set(&value->tensor, i, random_uniform(&net->random, low, high));
    }
    return value;
}

static graph_value *inferred(graph_value *value) {
    require(value != NULL, "out of memory");
    assert_ok(node_infer(value->producer, &test_error));
    return value;
}

graph_value *sketch_apply(sketch *net, const op_def *op, graph_value *const *inputs, size_t count) {
    return inferred(graph_apply(net->model.graph, op, op->name, inputs, count));
}

graph_value *sketch_window(sketch *net, const op_def *op, graph_value *input, int64_t filters,
                           int64_t groups, window frame) {
    graph *network = net->model.graph;
    graph_value *output = graph_apply(network, op, op->name, INPUTS(input));
    graph_node *node = value_producer(output);
    if (op == &op_conv) {
        shape dims =
            SHAPE(filters, input->tensor.shape.dims[1] / groups, frame.y.kernel, frame.x.kernel);
        double bound = sqrt(4.0 / (double)shape_product(&dims, 1, 4));
        node_set_input(network, node, 1, sketch_constant(net, "weight", dims, -bound, bound));
        node_set_input(network, node, 2, sketch_constant(net, "bias", SHAPE(filters), -0.3, 0.3));
        node_set_int(network, node, "group", groups);
        node_set_ints(network, node, "dilations", (int64_t[]){frame.y.dilation, frame.x.dilation},
                      2);
    }
    node_set_ints(network, node, "kernel_shape", (int64_t[]){frame.y.kernel, frame.x.kernel}, 2);
    node_set_ints(network, node, "strides", (int64_t[]){frame.y.stride, frame.x.stride}, 2);
    node_set_ints(
        network, node, "pads",
        (int64_t[]){frame.y.pad_begin, frame.x.pad_begin, frame.y.pad_end, frame.x.pad_end}, 4);
    return inferred(output);
}

graph_value *sketch_conv(sketch *net, const char *name, graph_value *input, int64_t filters,
                         int kernel) {
    window_axis axis = {.kernel = kernel,
                        .stride = 1,
                        .dilation = 1,
                        .pad_begin = kernel / 2,
                        .pad_end = kernel / 2};
    graph_value *output = sketch_window(net, &op_conv, input, filters, 1, (window){axis, axis});
    output->producer->name = name;
    return output;
}

graph_value *sketch_batch_norm(sketch *net, graph_value *input) {
    shape dims = SHAPE(input->tensor.shape.dims[1]);
    graph_value *scale = sketch_constant(net, "scale", dims, 0.5, 1.5);
    graph_value *shift = sketch_constant(net, "shift", dims, -0.3, 0.3);
    graph_value *mean = sketch_constant(net, "mean", dims, -0.3, 0.3);
    graph_value *variance = sketch_constant(net, "variance", dims, 0.5, 2);
    return sketch_apply(net, &op_batch_normalization, INPUTS(input, scale, shift, mean, variance));
}

graph_value *sketch_relu(sketch *net, graph_value *input) {
    return sketch_apply(net, &op_relu, INPUTS(input));
}

graph_value *sketch_dense(sketch *net, graph_value *input, int64_t outputs) {
    graph_value *flat = sketch_apply(net, &op_flatten, INPUTS(input));
    int64_t depth = flat->tensor.shape.dims[1];
    bool is_transposed = sketch_pick(net, 0, 1);
    graph_value *weights = sketch_constant(
        net, "dense", is_transposed ? SHAPE(outputs, depth) : SHAPE(depth, outputs), -0.3, 0.3);
    graph_value *bias = sketch_constant(net, "bias", SHAPE(outputs), -0.3, 0.3);
    graph_value *output =
        graph_apply(net->model.graph, &op_gemm, "fc", INPUTS(flat, weights, bias));
    node_set_int(net->model.graph, value_producer(output), "transB", is_transposed);
    return inferred(output);
}

static window_axis random_axis(sketch *net, int64_t size, bool may_dilate) {
    window_axis axis = {.dilation = 1};
    axis.kernel = sketch_pick(net, 1, 4);
    axis.stride = sketch_pick(net, 1, size > 4 ? 3 : 1);
    axis.pad_begin = sketch_pick(net, 0, axis.kernel - 1);
    axis.pad_end = sketch_pick(net, 0, axis.kernel - 1);
    axis.dilation += may_dilate && sketch_pick(net, 0, 3) == 0;
    if ((axis.kernel - 1) * axis.dilation >= size + axis.pad_begin + axis.pad_end) {
        axis = (window_axis){.kernel = 1, .stride = 1, .dilation = 1};
    }
    return axis;
}

static graph_value *random_activation(sketch *net, graph_value *input) {
    static const op_def *const others[] = {&op_relu, &op_relu, &op_relu, &op_identity,
                                           &op_hard_swish};
    if (sketch_pick(net, 0, 4) > 0) {
        return sketch_apply(net, others[sketch_pick(net, 0, 4)], INPUTS(input));
    }
    graph_value *low = sketch_constant(net, "low", (shape){0}, -0.5, 0.1);
    graph_value *high = sketch_constant(net, "high", (shape){0}, 0.5, 2);
    return sketch_apply(net, &op_clip, INPUTS(input, low, high));
}

static graph_value *inverted_residual(sketch *net, graph_value *input) {
    int64_t channels = sketch_pick(net, 2, 110);
    graph_value *top = random_activation(net, sketch_conv(net, "expand", input, channels, 1));
    window_axis axis = {.kernel = sketch_pick(net, 0, 1) ? 3 : 2 * sketch_pick(net, 2, 4) + 1,
                        .stride = sketch_pick(net, 1, 2)};
    axis.dilation = axis.stride == 1 ? sketch_pick(net, 1, 2) : 1;
    axis.pad_begin = axis.pad_end = axis.kernel / 2 * axis.dilation;
    top = random_activation(
        net, sketch_window(net, &op_conv, top, channels, channels, (window){axis, axis}));
    top = sketch_conv(net, "project", top, input->tensor.shape.dims[1], 1);
    return axis.stride == 1 ? sketch_apply(net, &op_add, INPUTS(input, top)) : top;
}

static graph_value *random_block(sketch *net, graph_value *input) {
    const int64_t *dims = input->tensor.shape.dims;
    int kind = sketch_pick(net, 0, 9);
    int64_t filters = sketch_pick(net, 1, kind == 0 ? 90 : 36);
    window frame = {random_axis(net, dims[2], kind == 1), random_axis(net, dims[3], kind == 1)};
    switch (kind) {
    case 0:
        return random_activation(
            net, sketch_conv(net, "wide", input, filters, 2 * sketch_pick(net, 0, 1) + 1));
    case 1:
        return random_activation(net, sketch_window(net, &op_conv, input, filters, 1, frame));
    case 2: {
        int64_t groups = sketch_pick(net, 0, 1) ? dims[1] : 2 - dims[1] % 2;
        int64_t multiple = sketch_pick(net, 1, groups > 2 ? 2 : 20);
        return sketch_window(net, &op_conv, input, groups * multiple, groups, frame);
    }
    case 3:
        return sketch_window(net, sketch_pick(net, 0, 3) ? &op_max_pool : &op_average_pool, input,
                             0, 0, frame);
    case 4: {
        graph_value *twice = sketch_apply(net, &op_add, INPUTS(input, input));
        return random_activation(net, twice);
    }
    case 8:
    case 9:
        return inverted_residual(net, input);
    default: {
        graph_value *inner = sketch_relu(net, sketch_conv(net, "first", input, filters, 3));
        graph_value *branch = sketch_batch_norm(net, sketch_conv(net, "second", inner, dims[1], 3));
        graph_value *shortcut = kind == 5 ? sketch_conv(net, "shortcut", input, dims[1], 1) : input;
        return random_activation(net, sketch_apply(net, &op_add, INPUTS(shortcut, branch)));
    }
    }
}

sketch sketch_random_network(uint64_t seed) {
    sketch net = sketch_start(seed, 1 + (int64_t)seed % 4, 3 + (int64_t)seed * 5 % 12,
                              2 + (int64_t)seed * 7 % 15);
    graph_value *top =
        sketch_relu(&net, sketch_conv(&net, "stem", net.input, sketch_pick(&net, 2, 35), 3));
    for (int blocks = sketch_pick(&net, 1, 3); blocks > 0; blocks--) {
        top = random_block(&net, top);
    }
    int head = sketch_pick(&net, 0, 2);
    if (head == 2) {
        top = sketch_apply(&net, &op_global_average_pool, INPUTS(top));
    }
    graph_add_output(net.model.graph,
                     head == 0 ? top : sketch_dense(&net, top, sketch_pick(&net, 1, 20)));
    return net;
}

float *random_input(model *subject, int batch_size, uint64_t seed) {
    assert_ok(model_infer(subject, batch_size, &test_error));
    size_t count = (size_t)shape_count(&subject->graph->inputs[0]->tensor.shape);

    /* An engine may read a lent array a little past its end, which the sanitizer would report. */
    float *values = calloc(count + KERNEL_SLACK_BYTES / sizeof *values, sizeof *values);
    require(values != NULL, "out of memory");
    random_stream noise = random_open(seed, "input", 0, 0);
    for (size_t i = 0; i < count; i++) {
        values[i] = (float)random_uniform(&noise, -1, 2);
    }
    return values;
}

static float *copy_floats(const void *values, size_t count) {
    float *copy = calloc(count, sizeof *copy);
    require(copy != NULL, "out of memory");
    return memcpy(copy, values, count * sizeof *copy);
}

float *run_reference(model *subject, int batch_size, const float *input, size_t *count) {
    assert_ok(model_infer(subject, batch_size, &test_error));
    assert_ok(graph_evaluate(subject->graph, (const void *[]){input}, &test_error));
    const tensor *output = &subject->graph->outputs[0]->tensor;
    *count = (size_t)shape_count(&output->shape);
    return copy_floats(output->data, *count);
}

float *run_engine(const pare_engine *engine, const context_options *options, const float *input) {
    pare_context *context;
    assert_ok(context_create(engine, options, &context, &test_error));
    const pare_tensor *port = pare_context_input(context, 0);
    const pare_tensor *result = pare_context_output(context, 0);
    const size_t bytes = port->element_count * sizeof *input;

    /* The first run reads the caller's array, with NaN after it and in the context's own. */
    char *lent = memory_allocate_aligned(bytes + KERNEL_SLACK_BYTES, 1);
    require(lent != NULL, "out of memory");
    memset(lent + bytes, 0xFF, KERNEL_SLACK_BYTES);
    memset(port->data, 0xFF, bytes);
    memcpy(lent, input, bytes);
    assert_ok(pare_context_run_on(context, (const void *[]){lent}, &test_error));
    float *output = copy_floats(result->data, result->element_count);
    free(lent);

    /* The second meets what the first left in the shared buffers. */
    memcpy(port->data, input, bytes);
    assert_ok(pare_context_run(context, &test_error));
    assert_memory_equal(output, result->data, result->element_count * sizeof *output);
    pare_context_free(context);
    return output;
}

static pare_status read_one_batch(void *user, size_t batch, const float **values, size_t *count,
                                  pare_error *error) {
    (void)batch;
    (void)error;
    const tensor *input = user;
    *values = input->data;
    *count = (size_t)input->shape.dims[0];
    return PARE_OK;
}

void quantize_on(model *subject, int batch_size, const float *input) {
    quant_profile profile;
    assert_ok(quant_prepare(subject, &profile, &test_error));
    tensor batch = {PARE_FLOAT32, subject->graph->inputs[0]->tensor.shape, (void *)input};
    batch.shape.dims[0] = batch_size;
    sample_source source = {
        .batch_shape = batch.shape, .batch_count = 1, .read = read_one_batch, .user = &batch};
    const calibration_settings settings = {.method = CALIBRATE_MINMAX, .thread_count = 1};
    assert_ok(quant_calibrate(subject, &profile, &source, &settings, &test_error));
    assert_ok(quantize_model(subject, &profile, &(quant_scheme){0}, NULL, &test_error));
}
