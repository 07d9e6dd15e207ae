/* Paired and narrow products, on the inputs that are hardest for them. */
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static bool runs_by(const pare_engine *engine, const context_options *options) {
    pare_context *context;
    assert_ok(context_create(engine, options, &context, &test_error));
    bool is_used = false;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        is_used |= strcmp(context_operation(context, i)->method, options->method) == 0;
    }
    pare_context_free(context);
    return is_used;
}

enum {
    CHANNELS = 203,
    FILTERS = 41,
    PIXELS = 23,
    ODD_CHANNEL = 7,
    ODD_PIXEL = 5,
};

/* Factors for one channel's inputs and weights, for one pixel, for one input and for one filter. */
typedef struct float_case {
    const char *name;
    float channel_inputs, channel_weights, pixel, input, filter;
} float_case;

/* Inputs are [channel][pixel], and weights [filter][channel]. Every other filter ignores the odd
 * channel, so that an outlier there cannot hide the error that it causes. */
static void distort(const float_case *row, float *inputs, float *weights) {
    for (int i = 0; i < CHANNELS * PIXELS; i++) {
        inputs[i] *= (i / PIXELS == ODD_CHANNEL ? row->channel_inputs : 1) *
                     (i % PIXELS == ODD_PIXEL ? row->pixel : 1);
    }
    inputs[ODD_CHANNEL * PIXELS + ODD_PIXEL] *= row->input;
    for (int i = 0; i < FILTERS * CHANNELS; i++) {
        const float odd = i / CHANNELS % 2 == 0 ? row->channel_weights : 0;
        weights[i] *=
            (i % CHANNELS == ODD_CHANNEL ? odd : 1) * (i / CHANNELS == 3 ? row->filter : 1);
    }
}

/* Each output's error is held against the size of its own terms. */
static void check_sums(const char *name, const float *inputs, const float *weights,
                       const float *actual) {
    for (int i = 0; i < FILTERS * PIXELS; i++) {
        double sum = 0;
        double size = 0;
        for (int c = 0; c < CHANNELS; c++) {
            const double addend =
                (double)inputs[c * PIXELS + i % PIXELS] * weights[i / PIXELS * CHANNELS + c];
            sum += addend;
            size += fabs(addend);
        }
        const bool agrees = isnan(sum)   ? isnan(actual[i])
                            : isinf(sum) ? actual[i] == sum
                                         : fabs(actual[i] - sum) <= 1e-5 * size;
        require(agrees, "%s: output %d is %g, not %g", name, i, actual[i], sum);
    }
}

static void paired_floats_keep_their_digits(void **state) {
    (void)state;
    static const float_case cases[] = {
        {"alike", 1, 1, 1, 1, 1},
        {"a large channel with small weights", 1e5F, 1e-5F, 1, 1, 1},
        {"a small channel with large weights", 1e-3F, 1e3F, 1, 1, 1},
        {"a channel 100 times the others", 100, 1, 1, 1, 1},
        {"a channel 900 times the others", 900, 1, 1, 1, 1},
        {"a channel a million times the others", 1e6F, 1, 1, 1, 1},
        {"one outlier", 1, 1, 1, 1e8F, 1},
        {"a large pixel", 1, 1, 1e12F, 1, 1},
        {"a pixel whose squares overflow", 1, 1, 1e30F, 1, 1},
        {"a pixel whose squares vanish", 1, 1, 1e-30F, 1, 1},
        {"a pixel of zeros", 1, 1, 0, 1, 1},
        {"a large filter", 1, 1, 1, 1, 1e9F},
        {"a small filter", 1, 1, 1, 1, 1e-20F},
        {"a filter of zeros", 1, 1, 1, 1, 0},
        {"a channel that no filter reads", 1e20F, 0, 1, 1, 1},
        {"an infinity", 1, 1, 1, INFINITY, 1},
        {"a NaN", 1, 1, 1, NAN, 1},
    };
    size_t run_count = 0;
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, CHANNELS, 1, PIXELS);
        graph_value *weights =
            sketch_constant(&net, "weights", SHAPE(FILTERS, CHANNELS, 1, 1), -0.1, 0.1);
        graph_add_output(net.model.graph, sketch_apply(&net, &op_conv, INPUTS(net.input, weights)));
        float *inputs = random_input(&net.model, 1, i);
        distort(&cases[i], inputs, weights->tensor.data);
        pare_engine *engine;
        assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
        context_options options = {.batch_size = 1, .thread_count = 1, .method = "paired"};
        for (size_t set = 0; (options.kernels = testable_kernels(set)) != NULL; set++) {
            float *actual = run_engine(engine, &options, inputs);
            check_sums(cases[i].name, inputs, weights->tensor.data, actual);
            run_count += runs_by(engine, &options);
            free(actual);
        }
        pare_engine_free(engine);
        free(inputs);
        model_release(&net.model);
    }
    assert_true(run_count >= ARRAY_COUNT(cases));
}

static graph_value *scalar(sketch *net, pare_type type, double value) {
    graph_value *constant = graph_add_constant(net->model.graph, "scalar", type, (shape){0}, NULL);
    tensor_set(&constant->tensor, 0, value);
    return constant;
}

typedef struct narrow_case {
    int top, least_weight, largest_weight;
} narrow_case;

/* One integer layer with scales of 1, whose sums a float holds exactly. With `is_extreme`, each
 * filter has only the least or only the largest weight. */
static void add_narrow_layer(sketch *net, const narrow_case *row, bool is_extreme, int kernel) {
    graph_value *one = scalar(net, PARE_FLOAT32, 1);
    graph_value *zero_point = scalar(net, PARE_UINT8, sketch_pick(net, 0, row->top / 2));
    graph_value *bytes =
        sketch_apply(net, &op_quantize_linear, INPUTS(net->input, one, zero_point));
    bytes =
        sketch_apply(net, &op_clip,
                     INPUTS(bytes, scalar(net, PARE_UINT8, 0), scalar(net, PARE_UINT8, row->top)));
    graph_value *input = sketch_apply(net, &op_dequantize_linear, INPUTS(bytes, one, zero_point));

    const int64_t depth = net->input->tensor.shape.dims[1] * kernel * kernel;
    const shape dims =
        SHAPE(sketch_pick(net, 2, 70), net->input->tensor.shape.dims[1], kernel, kernel);
    graph_value *stored = graph_add_constant(net->model.graph, "weights", PARE_INT8, dims, NULL);
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        const int extreme = i / depth % 2 == 0 ? row->least_weight : row->largest_weight;
        tensor_set(&stored->tensor, i,
                   is_extreme ? extreme : sketch_pick(net, row->least_weight, row->largest_weight));
    }
    graph_value *weights =
        sketch_apply(net, &op_dequantize_linear, INPUTS(stored, one, scalar(net, PARE_INT8, 0)));
    graph_add_output(net->model.graph, sketch_apply(net, &op_conv, INPUTS(input, weights)));
}

static void narrow_bytes_give_the_exact_sums(void **state) {
    (void)state;
    static const narrow_case cases[] = {
        {129, -63, 63}, {127, -64, 64}, {128, -64, 64}, {200, -20, 35}, {15, -120, 120},
        {1, -127, 127}, {127, -128, 0}, {255, -64, 64}, {255, -65, 65}, {100, 3, 127}};
    static const char *const methods[] = {"paired", "narrow", "winograd4_paired"};
    size_t paired_count = 0;
    for (size_t seed = 0; seed < 4 * ARRAY_COUNT(cases); seed++) {
        const narrow_case *row = &cases[seed / 4];
        const bool is_extreme = seed % 2 == 1;
        const int kernel = seed % 4 < 2 ? 1 : 3;
        const int64_t channels = (int64_t)(kernel == 1 ? 50 + seed * 11 : 5 + seed);
        sketch net = sketch_start(seed, channels, 7, 9);
        add_narrow_layer(&net, row, is_extreme, kernel);
        float *input = random_input(&net.model, 1, seed);
        for (int64_t i = 0; i < channels * 7 * 9; i++) {
            input[i] = is_extreme && i % 9 < 5 ? 300 : roundf(input[i] * 200);
        }
        size_t count;
        float *expected = run_reference(&net.model, 1, input, &count);
        pare_engine *engine;
        assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
        context_options options = {.batch_size = 1, .thread_count = 1 + (int)(seed % 3)};
        for (size_t set = 0; (options.kernels = testable_kernels(set)) != NULL; set++) {
            for (size_t i = 0; i < ARRAY_COUNT(methods); i++) {
                options.method = methods[i];
                float *actual = run_engine(engine, &options, input);
                require(relative_error(actual, expected, count) == 0, "seed %zu, %s, %s", seed,
                        options.kernels->name, methods[i]);
                free(actual);
            }
        }
        options.kernels = &kernels_wide;
        options.method = "paired";
        paired_count += runs_by(engine, &options);
        pare_engine_free(engine);
        free(expected);
        free(input);
        model_release(&net.model);
    }
    /* Four of the cases leave no room, or have a weight of -128. */
    assert_int_equal(paired_count, 4 * (ARRAY_COUNT(cases) - 4));
}

static void winograd_in_bfloat16_stays_close(void **state) {
    (void)state;
    sketch net = sketch_start(0, 38, 9, 11);
    graph_add_output(net.model.graph, sketch_conv(&net, "layer", net.input, 70, 3));
    size_t count;
    float *input = random_input(&net.model, 2, 0);
    float *expected = run_reference(&net.model, 2, input, &count);
    pare_engine *engine;
    assert_ok(compile_model(&net.model, &(compile_options){.allows_bfloat16 = true}, &engine,
                            &test_error));
    const context_options options = {
        .batch_size = 2, .method = "winograd2_bfloat16", .kernels = &kernels_wide};
    assert_true(runs_by(engine, &options));
    float *actual = run_engine(engine, &options, input);
    const double difference = relative_error(actual, expected, count);
    require(difference > 1e-4 && difference < 0.01, "off by %g", difference);
    free(actual);
    pare_engine_free(engine);
    free(expected);
    free(input);
    model_release(&net.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paired_floats_keep_their_digits),
        cmocka_unit_test(narrow_bytes_give_the_exact_sums),
        cmocka_unit_test(winograd_in_bfloat16_stays_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
