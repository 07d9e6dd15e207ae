/* Every kernel set and method against the reference operators and the integer reference. */
#include "base/cpu.h"
#include "graph/rules.h"
#include "kernels/kernels.h"
#include "prune/sparsify.h"
#include "support/check.h"
#include "support/integer_reference.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define RANDOM_NETWORK_COUNT 80

/* A bit for each method that can compute some layer. */
static uint64_t methods_that_apply(const pare_engine *engine, const kernel_set *kernels,
                                   int batch_size) {
    const context_options options = {
        .batch_size = batch_size, .thread_count = 1, .kernels = kernels, .strips = STRIPS_NEVER};
    pare_context *context;
    assert_ok(context_create(engine, &options, &context, &test_error));
    uint64_t choices = 0;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        choices |= context_operation(context, i)->method_choices;
    }
    pare_context_free(context);
    return choices;
}

/* Runs the model on each path that this CPU has. A tolerance of 0 asks for equal bytes. */
static void check_every_path(const char *label, uint64_t seed, const model *subject, int batch_size,
                             const float *input, const float *expected, size_t count,
                             double tolerance) {
    pare_engine *engine;
    assert_ok(compile_model(subject, &(compile_options){0}, &engine, &test_error));
    const kernel_set *kernels;
    for (size_t set = 0; (kernels = testable_kernels(set)) != NULL; set++) {
        const uint64_t choices = methods_that_apply(engine, kernels, batch_size);
        for (size_t i = 0; context_method_name(i) != NULL; i++) {
            /* The first two run in any case, for the layers that have no methods. */
            if (i > 1 && (choices >> i & 1) == 0) {
                continue;
            }
            context_options options = {.batch_size = batch_size,
                                       .thread_count = 1 + (int)((seed + i) % 3),
                                       .method = context_method_name(i),
                                       .kernels = kernels,
                                       .strips = i % 2 == 0 ? STRIPS_ALWAYS : STRIPS_WHERE_FASTER};
            float *actual = run_engine(engine, &options, input);
            double difference = relative_error(actual, expected, count);
            free(actual);
            require(difference <= tolerance, "%s %d, %s, %s: off by %g", label, (int)seed,
                    kernels->name, options.method, difference);
        }
    }
    pare_engine_free(engine);
}

/* Only what leads to a layer is quantized, so a layer that copies its input is put at the end. */
static void append_copying_layer(graph *network) {
    graph_value *last = network->outputs[0];
    if (last->tensor.shape.rank != 4) {
        return;
    }
    const int64_t channels = last->tensor.shape.dims[1];
    graph_value *ones =
        graph_add_constant(network, "ones", PARE_FLOAT32, SHAPE(channels, 1, 1, 1), NULL);
    graph_value *zeros = graph_add_constant(network, "zeros", PARE_FLOAT32, SHAPE(channels), NULL);
    for (int64_t i = 0; i < channels; i++) {
        tensor_set(&ones->tensor, i, 1);
    }
    graph_value *copy = graph_apply(network, &op_conv, "copy", INPUTS(last, ones, zeros));
    node_set_int(network, copy->producer, "group", channels);
    last->is_output = false;
    network->output_count = 0;
    graph_add_output(network, copy);
}

/* Checks the float model, then its INT8 form, and releases it. */
static void check_both_precisions(const char *label, uint64_t seed, model *subject,
                                  int batch_size) {
    size_t count;
    float *input = random_input(subject, batch_size, seed);
    float *expected = run_reference(subject, batch_size, input, &count);
    check_every_path(label, seed, subject, batch_size, input, expected, count, 5e-5);

    append_copying_layer(subject->graph);
    quantize_on(subject, batch_size, input);
    const tensor *rounded = run_integer_reference(subject, batch_size, input);
    double loss = relative_error(rounded->data, expected, count);
    require(loss < 0.15, "%s %d: quantization is off by %g", label, (int)seed, loss);
    check_every_path(label, seed, subject, batch_size, input, rounded->data, count, 0);
    free(input);
    free(expected);
    model_release(subject);
}

static void random_networks_agree_with_the_references(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < RANDOM_NETWORK_COUNT; seed++) {
        sketch net = sketch_random_network(seed);
        check_both_precisions("network", seed, &net.model, 1 + (int)(seed % 3));
    }
}

static void layers_of_many_tasks_agree(void **state) {
    (void)state;
    static const struct {
        int channels, filters, height, width, kernel, stride;
    } cases[] = {{3, 9, 70, 61, 3, 1},  {70, 5, 33, 40, 1, 1},  {130, 131, 3, 5, 3, 1},
                 {2, 3, 1, 1500, 3, 1}, {3, 35, 45, 38, 7, 2},  {4, 8, 9, 30, 7, 2},
                 {1, 70, 20, 5, 7, 2},  {19, 70, 30, 27, 3, 2}, {5, 9, 21, 18, 4, 2},
                 {3, 16, 19, 22, 5, 2}, {3, 17, 30, 24, 6, 2},  {17, 8, 13, 9, 8, 2},
                 {7, 20, 11, 14, 2, 1}, {6, 9, 10, 7, 4, 1}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, cases[i].channels, cases[i].height, cases[i].width);
        window_axis axis = {.kernel = cases[i].kernel, .stride = cases[i].stride, .dilation = 1};
        axis.pad_begin = axis.pad_end = axis.kernel / 2;
        graph_add_output(net.model.graph, sketch_window(&net, &op_conv, net.input, cases[i].filters,
                                                        1, (window){axis, axis}));
        check_both_precisions("large layer", i, &net.model, 1);
    }
}

static void make_sparse(model *subject, double sparsity, int block) {
    const sparsify_options options = {
        .sparsity = sparsity, .pattern = {MASK_BLOCKS, 1, block, 0}, .thread_count = 1};
    assert_ok(sparsify(subject, &options, &test_error));
}

static void sparse_networks_agree_with_the_references(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < RANDOM_NETWORK_COUNT; seed++) {
        sketch net = sketch_random_network(seed);
        const graph *network = net.model.graph;
        bool has_layer = false;
        graph_link(net.model.graph);
        for (size_t i = 0; i < network->node_count; i++) {
            has_layer |= layer_takes_zeros(network->nodes[i]);
        }
        if (has_layer && seed % 2 == 0) {
            make_sparse(&net.model, 0.5 + 0.15 * (double)(seed / 2 % 4), seed % 3 == 0 ? 1 : 4);
            check_both_precisions("sparse network", seed, &net.model, 1 + (int)(seed % 3));
        } else {
            model_release(&net.model);
        }
    }
}

static void require_sparse_method(const model *subject) {
    const kernel_set *kernels;
    pare_engine *engine;
    pare_context *context;
    assert_ok(kernel_set_select(&kernels, &test_error));
    assert_ok(compile_model(subject, &(compile_options){0}, &engine, &test_error));
    const context_options options = {.batch_size = 1, .method = "sparse", .strips = STRIPS_NEVER};
    assert_ok(context_create(engine, &options, &context, &test_error));
    bool is_used = false;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        is_used |= strcmp(context_operation(context, i)->method, "sparse") == 0;
    }
    assert_true(is_used || kernels->sparse == NULL);
    pare_context_free(context);
    pare_engine_free(engine);
}

/* Several chunks, blocks and tiles, each with a short last one, and filters with no weight left. */
static void large_sparse_layers_agree(void **state) {
    (void)state;
    static const struct {
        int channels, filters, height, width, kernel, stride;
        double sparsity;
    } cases[] = {{130, 130, 7, 7, 3, 1, 0.9},  {700, 67, 9, 15, 1, 1, 0.8},
                 {66, 129, 21, 13, 3, 2, 0.7}, {2100, 70, 1, 1, 1, 1, 0.95},
                 {8, 200, 14, 14, 1, 2, 0.8},  {64, 64, 3, 70, 1, 1, 0.97}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, cases[i].channels, cases[i].height, cases[i].width);
        window_axis axis = {.kernel = cases[i].kernel, .stride = cases[i].stride, .dilation = 1};
        axis.pad_begin = axis.pad_end = axis.kernel / 2;
        graph_value *top =
            sketch_window(&net, &op_conv, net.input, cases[i].filters, 1, (window){axis, axis});
        if (cases[i].filters == cases[i].channels) {
            top = sketch_relu(&net, sketch_apply(&net, &op_add, INPUTS(top, net.input)));
        }
        graph_add_output(net.model.graph, top);
        make_sparse(&net.model, cases[i].sparsity, 4);
        require_sparse_method(&net.model);
        check_both_precisions("sparse layer", i, &net.model, 1 + (int)(i % 2));
    }
}

static void deep_residual_network_agrees_exactly(void **state) {
    (void)state;
    sketch net = sketch_start(1, 3, 6, 5);
    graph_value *top = sketch_relu(&net, sketch_conv(&net, "stem", net.input, 10, 3));
    for (int block = 0; block < 14; block++) {
        graph_value *inner = sketch_relu(&net, sketch_conv(&net, "first", top, 7, 3));
        inner = sketch_conv(&net, "second", inner, 10, 3);
        top = sketch_relu(&net, sketch_apply(&net, &op_add, INPUTS(inner, top)));
    }
    graph_add_output(net.model.graph, top);
    check_both_precisions("29 layers", 1, &net.model, 2);
}

/* Every input is 255 and every weight 127 or -127, so pairs of products overflow an int16, and the
 * widest layer is past what Winograd's sums can hold. */
static void extreme_products_do_not_saturate(void **state) {
    (void)state;
    static const struct {
        int channels, kernel, sign;
    } cases[] = {{64, 1, 1}, {64, 3, -1}, {115, 3, 1}, {116, 3, 1}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        int kernel = cases[i].kernel;
        sketch net = sketch_start(i, cases[i].channels, 6, 6);
        graph_value *output = sketch_conv(&net, "layer", net.input, 3, kernel);
        graph_add_output(net.model.graph, output);
        for (size_t k = 1; k < 3; k++) {
            const tensor *parameter = &output->producer->inputs[k]->tensor;
            for (int64_t n = 0; n < shape_count(&parameter->shape); n++) {
                tensor_set(parameter, n, k == 1 ? 127 * cases[i].sign : 0);
            }
        }
        float *input = random_input(&net.model, 1, 0);
        for (int n = 0; n < cases[i].channels * 36; n++) {
            input[n] = 255;
        }
        quantize_on(&net.model, 1, input);
        const tensor *expected = run_integer_reference(&net.model, 1, input);
        double middle = 255.0 * 127 * cases[i].channels * kernel * kernel * cases[i].sign;
        assert_float_equal(tensor_get(expected, 14) / middle, 1, 1e-4);
        check_every_path("extreme", i, &net.model, 1, input, expected->data, 108, 0);
        free(input);
        model_release(&net.model);
    }
}

typedef struct shared_run {
    const pare_engine *engine;
    const float *input;
    float *output;
} shared_run;

static void *run_in_thread(void *argument) {
    shared_run *job = argument;
    job->output =
        run_engine(job->engine, &(context_options){.batch_size = 2, .thread_count = 2}, job->input);
    return NULL;
}

static void threads_share_a_tuned_engine(void **state) {
    (void)state;
    sketch net = sketch_random_network(5);
    size_t count;
    float *input = random_input(&net.model, 2, 0);
    float *expected = run_reference(&net.model, 2, input, &count);
    timing_cache cache = {0};
    compile_options options = {.tune = true, .tuning = {.batch_size = 2, .cache = &cache}};
    pare_engine *engine;
    assert_ok(compile_model(&net.model, &options, &engine, &test_error));
    assert_true(engine->hint_count > 0);
    assert_true(timing_cache_find(&cache, engine->hints[0].shape_key)->seconds > 0);

    shared_run jobs[3];
    pthread_t threads[3];
    for (size_t i = 0; i < 3; i++) {
        jobs[i] = (shared_run){engine, input, NULL};
        assert_int_equal(pthread_create(&threads[i], NULL, run_in_thread, &jobs[i]), 0);
    }
    for (size_t i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
        assert_true(relative_error(jobs[i].output, expected, count) < 5e-5);
        free(jobs[i].output);
    }
    arena_release(&cache.memory);
    pare_engine_free(engine);
    model_release(&net.model);
    free(input);
    free(expected);
}

/* bf16 keeps 8 bits of each factor. */
static void bfloat16_is_used_only_when_allowed(void **state) {
    (void)state;
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    sketch net = sketch_start(0, 22, 9, 8);
    graph_value *top = sketch_relu(&net, sketch_conv(&net, "first", net.input, 34, 3));
    graph_add_output(net.model.graph, sketch_conv(&net, "second", top, 70, 1));
    size_t count;
    float *input = random_input(&net.model, 2, 0);
    float *expected = run_reference(&net.model, 2, input, &count);
    for (int allows = 0; allows < 2; allows++) {
        pare_engine *engine;
        assert_ok(compile_model(&net.model, &(compile_options){.allows_bfloat16 = allows}, &engine,
                                &test_error));
        float *actual =
            run_engine(engine, &(context_options){.batch_size = 2, .method = "bfloat16"}, input);
        double difference = relative_error(actual, expected, count);
        assert_true(difference < 0.01);
        assert_int_equal(difference > 1e-4, allows && (features & CPU_AVX512_BF16) != 0);
        free(actual);
        pare_engine_free(engine);
    }
    model_release(&net.model);
    free(input);
    free(expected);
}

static void hints_choose_the_method(void **state) {
    (void)state;
    sketch net = sketch_start(0, 8, 8, 8);
    graph_add_output(net.model.graph, sketch_conv(&net, "layer", net.input, 8, 3));
    pare_engine *engine;
    assert_ok(compile_model(&net.model, &(compile_options){.tune = true}, &engine, &test_error));
    assert_int_equal(engine->hint_count, 1);
    static const char *const methods[] = {"direct", "winograd2", "winograd4"};
    for (size_t i = 0; i < ARRAY_COUNT(methods); i++) {
        pare_context *context;
        engine->hints[0].method = methods[i];
        assert_ok(pare_context_create(engine, 1, 1, &context, &test_error));
        assert_string_equal(context_operation(context, 1)->method, methods[i]);
        pare_context_free(context);
    }
    pare_engine_free(engine);
    model_release(&net.model);
}

int main(void) {
    const kernel_set *kernels;
    assert_ok(kernel_set_select(&kernels, &test_error));
    print_message("kernel sets up to %s\n", kernels->name);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_networks_agree_with_the_references),
        cmocka_unit_test(layers_of_many_tasks_agree),
        cmocka_unit_test(sparse_networks_agree_with_the_references),
        cmocka_unit_test(large_sparse_layers_agree),
        cmocka_unit_test(deep_residual_network_agrees_exactly),
        cmocka_unit_test(extreme_products_do_not_saturate),
        cmocka_unit_test(threads_share_a_tuned_engine),
        cmocka_unit_test(bfloat16_is_used_only_when_allowed),
        cmocka_unit_test(hints_choose_the_method),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
