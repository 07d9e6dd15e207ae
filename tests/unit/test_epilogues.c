/* What follows a layer, in random combinations, and trees of element-wise nodes. Each must follow
 * the reference operators, and give the same bits on every kernel set, method and thread count. */
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include "graph/edit.h"
#include "ops/infer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The largest scale of the quantizers below. */
#define STEP 0.0417

#define GUARD_BYTE 0xA5

static graph_value *repeated(sketch *net, pare_type type, shape dims, int low, int high) {
    graph_value *values = graph_add_constant(net->model.graph, "integers", type, dims, NULL);
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set_integer(&values->tensor, i, sketch_pick(net, low, high));
    }
    return values;
}

/* Signed or not, narrow or not. Where `by_channel` allows it, the channels may differ in their
 * scales, and in their zero points too. */
static graph_value *rounded(sketch *net, graph_value *x, bool by_channel) {
    const int variety = by_channel ? sketch_pick(net, 0, 2) : 0;
    const shape dims = variety == 0 ? (shape){0} : SHAPE(x->tensor.shape.dims[1]);
    const pare_type type = sketch_pick(net, 0, 1) ? PARE_UINT8 : PARE_INT8;
    const int least = type == PARE_UINT8 ? 0 : INT8_MIN;
    const int middle = least + sketch_pick(net, 20, 100);
    graph_value *scale = sketch_constant(net, "scale", dims, STEP / 2, STEP);
    graph_value *zero = repeated(net, type, dims, middle, variety == 2 ? middle + 20 : middle);
    graph_value *bytes = sketch_apply(net, &op_quantize_linear, INPUTS(x, scale, zero));
    if (sketch_pick(net, 0, 2) == 0) {
        graph_value *bottom = repeated(net, type, (shape){0}, least, least);
        graph_value *top = repeated(net, type, (shape){0}, least + 120, least + 160);
        bytes = sketch_apply(net, &op_clip, INPUTS(bytes, bottom, top));
    }
    if (variety < 2 && sketch_pick(net, 0, 3) == 0) {
        /* With other scales on the way back, the pair also scales the channels. */
        scale = sketch_constant(net, "scale", (shape){0}, STEP / 2, STEP);
        zero = repeated(net, type, (shape){0}, middle, middle);
    }
    return sketch_apply(net, &op_dequantize_linear, INPUTS(bytes, scale, zero));
}

static graph_value *perhaps_rounded(sketch *net, graph_value *x) {
    return sketch_pick(net, 0, 2) == 0 ? x : rounded(net, x, true);
}

static graph_value *perhaps_activated(sketch *net, graph_value *x) {
    static const op_def *const kinds[] = {&op_relu, &op_hard_swish, &op_leaky_relu, &op_tanh};
    const size_t kind = (size_t)sketch_pick(net, 0, 8);
    if (kind == ARRAY_COUNT(kinds)) {
        return sketch_apply(net, &op_mul, INPUTS(x, sketch_apply(net, &op_sigmoid, INPUTS(x))));
    }
    return kind < ARRAY_COUNT(kinds) ? sketch_apply(net, kinds[kind], INPUTS(x)) : x;
}

/* It keeps the image's shape, and about its size of values. */
static graph_value *integer_layer(sketch *net, graph_value *x, bool is_depthwise) {
    graph *network = net->model.graph;
    const int64_t channels = x->tensor.shape.dims[1];
    const int64_t side = sketch_pick(net, 0, 2) == 0 ? 1 : 3;
    const shape dims = SHAPE(channels, is_depthwise ? 1 : channels, side, side);
    const double scale = 1 / (73 * sqrt((double)shape_product(&dims, 1, 4)));
    graph_value *integers = repeated(net, PARE_INT8, dims, -INT8_MAX, INT8_MAX);
    graph_value *scales = sketch_constant(net, "scales", SHAPE(channels), scale, 2 * scale);
    graph_value *weights =
        graph_apply(network, &op_dequantize_linear, "weights", INPUTS(integers, scales));
    node_set_int(network, weights->producer, "axis", 0);
    assert_ok(node_infer(weights->producer, &test_error));
    graph_value *bias = sketch_constant(net, "bias", SHAPE(channels), -0.5, 0.5);
    graph_value *y = graph_apply(network, &op_conv, "layer", INPUTS(x, weights, bias));
    node_set_int(network, y->producer, "group", is_depthwise ? channels : 1);
    node_set_ints(network, y->producer, "pads", (int64_t[]){side / 2, side / 2, side / 2, side / 2},
                  4);
    assert_ok(node_infer(y->producer, &test_error));
    return y;
}

static sketch start_image(int seed, int channel_limit) {
    random_stream random = random_open((uint64_t)seed, "image", 0, 0);
    const int64_t channels = 2 + (int64_t)random_below(&random, (uint64_t)channel_limit);
    const int64_t height = 2 + (int64_t)random_below(&random, 7);
    return sketch_start((uint64_t)seed, seed % 4 == 0 ? round_up(channels, 16) : channels, height,
                        2 + (int64_t)random_below(&random, 9));
}

/* A rounding that falls the other way is a step off, and may move the one after it. */
static bool follows(const float *actual, const float *expected, size_t count) {
    size_t different = 0;
    for (size_t i = 0; i < count; i++) {
        const double error = fabsf(actual[i] - expected[i]) / fmaxf(fabsf(expected[i]), 1);
        if (!(error < 3 * STEP)) {
            return false;
        }
        different += error > 2e-3;
    }
    return different <= 2 + count / 40;
}

/* Of the operations that do more than convert or reorder. All products must be of integers. */
static size_t count_operations(const pare_engine *engine, int seed) {
    pare_context *context;
    const context_options options = {.batch_size = 1, .strips = STRIPS_NEVER};
    assert_ok(context_create(engine, &options, &context, &test_error));
    size_t count = 0;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        const operation_info *info = context_operation(context, i);
        require(strcmp(info->method, "reference") != 0 && (info->macs == 0 || info->is_integer),
                "seed %d: %s runs as %s", seed, info->name, info->method);
        count += strcmp(info->method, "convert") != 0 && strcmp(info->method, "quantize") != 0 &&
                 strcmp(info->method, "reorder") != 0;
    }
    pare_context_free(context);
    return count;
}

/* Makes `result` the output, checks the network and releases it. Yields count_operations. */
static size_t check_network(sketch *net, graph_value *result, int seed) {
    static const char *const methods[] = {NULL, "direct", "winograd4", "paired", "winograd2"};
    const int batch_size = 1 + seed % 2;
    graph_add_output(net->model.graph, result);
    assert_ok(graph_tidy(net->model.graph, &test_error));
    size_t count;
    float *input = random_input(&net->model, batch_size, (uint64_t)seed);
    float *expected = run_reference(&net->model, batch_size, input, &count);
    pare_engine *engine;
    assert_ok(compile_model(&net->model, &(compile_options){0}, &engine, &test_error));
    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        const context_options options = {.batch_size = batch_size,
                                         .thread_count = 1 + (seed + (int)set) % 3,
                                         .kernels = testable_kernels(set),
                                         .method = methods[(seed + set) % ARRAY_COUNT(methods)],
                                         .strips = set % 2 == 0 ? STRIPS_ALWAYS : STRIPS_NEVER};
        float *actual = run_engine(engine, &options, input);
        require(set == 0 ? follows(actual, expected, count)
                         : relative_error(actual, expected, count) == 0,
                "seed %d, %s: off by %g", seed, options.kernels->name,
                relative_error(actual, expected, count));
        free(expected);
        expected = actual;
    }
    const size_t operation_count = count_operations(engine, seed);
    free(input);
    free(expected);
    pare_engine_free(engine);
    model_release(&net->model);
    return operation_count;
}

static void whatever_follows_a_layer_is_its_last_step(void **state) {
    (void)state;
    for (int seed = 0; seed < 400; seed++) {
        const bool is_depthwise = seed % 3 == 0;
        sketch net = start_image(seed, is_depthwise ? 90 : seed % 10 == 4 ? 70 : 24);
        graph_value *x = rounded(&net, net.input, is_depthwise);
        graph_value *y = integer_layer(&net, x, is_depthwise);
        y = sketch_pick(&net, 0, 3) == 0 ? sketch_batch_norm(&net, y) : y;
        y = perhaps_rounded(&net, perhaps_activated(&net, y));
        const int ending = sketch_pick(&net, 0, 3);
        if (ending > 0) {
            const shape dims = SHAPE(x->tensor.shape.dims[1], 1, 1);
            graph_value *other = ending == 1   ? x
                                 : ending == 2 ? net.input
                                               : sketch_constant(&net, "addend", dims, -1, 1);
            y = sketch_apply(&net, &op_add, INPUTS(other, y));
            y = perhaps_rounded(&net, perhaps_activated(&net, y));
        }
        const size_t count = check_network(&net, y, seed);
        require(count == 1, "seed %d: %zu operations", seed, count);
    }
}

/* The image as floats or bytes, or a constant that is broadcast along some of its axes. */
static graph_value *random_term(sketch *net, graph_value *x) {
    if (sketch_pick(net, 0, 1)) {
        return perhaps_rounded(net, x);
    }
    shape dims = {.rank = 3};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = sketch_pick(net, 0, 1) ? x->tensor.shape.dims[axis + 1] : 1;
    }
    return sketch_constant(net, "term", dims, -1, 1);
}

static void trees_of_arithmetic_follow_their_nodes(void **state) {
    (void)state;
    static const op_def *const kinds[] = {&op_add, &op_sub, &op_mul, &op_max, &op_min};
    const window pair = {{.kernel = 1, .stride = 1}, {.kernel = 2, .stride = 1, .pad_end = 1}};
    for (int seed = 0; seed < 600; seed++) {
        sketch net = start_image(seed, seed % 16 == 5 ? 700 : 40);

        /* Pooling leaves the image channels-last. */
        const bool pools = sketch_pick(&net, 0, 1);
        graph_value *x =
            pools ? sketch_window(&net, &op_max_pool, net.input, 0, 0, pair) : net.input;
        graph_value *y = perhaps_rounded(&net, x);
        const int length = seed % 2 == 0 ? 1 : sketch_pick(&net, 2, 7);
        for (int i = 0; i < length; i++) {
            graph_value *terms[] = {y, random_term(&net, x)};
            const int first = sketch_pick(&net, 0, 1);
            y = sketch_apply(&net, kinds[sketch_pick(&net, 0, ARRAY_COUNT(kinds) - 1)],
                             INPUTS(terms[first], terms[1 - first]));
            y = perhaps_activated(&net, y);
        }
        const size_t count = check_network(&net, perhaps_rounded(&net, y), seed) - pools;
        require(count <= (size_t)(length + 1) / 2 + 1, "seed %d: %zu passes for %d nodes", seed,
                count, length);
    }
}

static void tables_write_only_their_rows(void **state) {
    (void)state;
    enum {
        ROWS = 70,
        STRIDE = 150,
        OUTPUT_STRIDE = 141
    };
    static uint8_t input[ROWS * STRIDE];
    static uint8_t output[ROWS * OUTPUT_STRIDE];
    uint8_t table[256];
    random_stream random = random_open(1, "table", 0, 0);
    for (size_t i = 0; i < sizeof input; i++) {
        table[i % sizeof table] = (uint8_t)random_below(&random, 256);
        input[i] = (uint8_t)random_below(&random, 256);
    }
    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        for (size_t columns = 1; columns < OUTPUT_STRIDE; columns++) {
            const size_t rows = 1 + columns * 7 % ROWS;
            memset(output, GUARD_BYTE, sizeof output);
            testable_kernels(set)->look_up_apart(table, input, (block_size){rows, columns, STRIDE},
                                                 output, OUTPUT_STRIDE);
            for (size_t i = 0; i < sizeof output; i++) {
                const size_t row = i / OUTPUT_STRIDE;
                const size_t column = i % OUTPUT_STRIDE;
                const bool is_inside = row < rows && column < columns;
                require(output[i] == (is_inside ? table[input[row * STRIDE + column]] : GUARD_BYTE),
                        "%s, %zu columns: byte %zu", testable_kernels(set)->name, columns, i);
            }
        }
    }
}

/* Rows of any length, in place, against one long row on the first set. */
static void activations_give_the_same_bits_everywhere(void **state) {
    (void)state;
    enum {
        ROWS = 60,
        STRIDE = 41,
        COUNT = ROWS * STRIDE
    };
    static float points[COUNT];
    static float expected[COUNT];
    static float actual[COUNT];
    random_stream random = random_open(2, "points", 0, 0);
    for (size_t columns = 1; columns <= STRIDE; columns++) {
        for (size_t i = 0; i < COUNT; i++) {
            points[i] = ldexpf((float)random_below(&random, 1 << 24) - 0x1p23F, (int)(i % 16) - 31);
        }
        for (activation_kind kind = ACTIVATION_NONE + 1; kind < ACTIVATION_LEVELS; kind++) {
            const activation rule = activation_default(kind);
            testable_kernels(0)->activate(&rule, points, (block_size){1, COUNT, COUNT}, expected);
            for (size_t set = 0; testable_kernels(set) != NULL; set++) {
                memcpy(actual, points, sizeof actual);
                testable_kernels(set)->activate(&rule, actual, (block_size){ROWS, columns, STRIDE},
                                                actual);
                for (size_t i = 0; i < COUNT; i++) {
                    require(actual[i] == (i % STRIDE < columns ? expected[i] : points[i]),
                            "%s, kind %d: %a gives %a", testable_kernels(set)->name, kind,
                            points[i], actual[i]);
                }
            }
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(whatever_follows_a_layer_is_its_last_step),
        cmocka_unit_test(trees_of_arithmetic_follow_their_nodes),
        cmocka_unit_test(tables_write_only_their_rows),
        cmocka_unit_test(activations_give_the_same_bits_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
