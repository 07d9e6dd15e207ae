/* Sparse layers that follow one another, and hand their images on in tiles. */
#include "graph/edit.h"
#include "prune/sparsify.h"
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include <stdlib.h>
#include <string.h>

#define CHAIN_COUNT 36

static const mask_pattern single_weights = {MASK_BLOCKS, 1, 1, 0};
static const mask_pattern block4 = {MASK_BLOCKS, 1, 4, 0};
static const mask_pattern block4x4 = {MASK_BLOCKS, 4, 4, 0};

/* Layers that are named "dense" stay so. */
static void make_sparse(sketch *net, mask_pattern pattern, double sparsity, bool has_dense) {
    const sparsify_options options = {.sparsity = sparsity,
                                      .pattern = pattern,
                                      .excluded = (const char *[]){"dense"},
                                      .excluded_count = has_dense,
                                      .thread_count = 1};
    assert_ok(sparsify(&net->model, &options, &test_error));
}

static window_axis pick_axis(sketch *net, int64_t size) {
    window_axis axis = {.kernel = sketch_pick(net, 1, 3),
                        .stride = sketch_pick(net, 1, 3),
                        .dilation = sketch_pick(net, 1, 2),
                        .pad_begin = sketch_pick(net, 0, 2),
                        .pad_end = sketch_pick(net, 0, 2)};
    axis.stride = size > 6 ? axis.stride : 1;
    axis.kernel = size > (axis.kernel - 1) * axis.dilation ? axis.kernel : 1;
    return axis;
}

/* A residual block, in which the activation comes before the Add, after it, or nowhere. */
static graph_value *add_block(sketch *net, graph_value *input, const char *middle_name) {
    graph_value *top = sketch_conv(net, "narrow", input, sketch_pick(net, 8, 37), 1);
    top = sketch_conv(net, middle_name, sketch_relu(net, top), sketch_pick(net, 8, 21), 3);
    top = sketch_apply(net, sketch_pick(net, 0, 1) ? &op_relu : &op_hard_swish, INPUTS(top));
    top = sketch_conv(net, "widen", top, input->tensor.shape.dims[1], 1);
    const int place = sketch_pick(net, 0, 3);
    if (place == 0) {
        top = sketch_apply(net, &op_hard_swish, INPUTS(top));
    }
    top = sketch_apply(net, &op_add, INPUTS(top, input));
    return place > 1 ? sketch_relu(net, top) : top;
}

static sketch sketch_chain(uint64_t seed, bool has_dense) {
    sketch net = sketch_start(seed, 9, 1 + (int64_t)(seed * 7 % 15), 1 + (int64_t)(seed * 5 % 19));
    graph_value *top = sketch_conv(&net, "first", net.input, sketch_pick(&net, 8, 75), 1);
    top = add_block(&net, top, has_dense ? "dense" : "middle");
    const int64_t *dims = top->tensor.shape.dims;
    const window_axis y = pick_axis(&net, dims[2]);
    const window frame = {y, pick_axis(&net, dims[3])};
    top = sketch_window(&net, &op_conv, top, sketch_pick(&net, 8, 140), 1, frame);
    top = add_block(&net, sketch_relu(&net, top), "middle");
    graph_add_output(net.model.graph, sketch_conv(&net, "last", top, sketch_pick(&net, 3, 70), 1));
    return net;
}

/* Against `expected`, or without that against the bytes of direct convolution. */
static void check_sparse_methods(uint64_t seed, const model *subject, int batch_size,
                                 const float *input, const float *expected, size_t count) {
    pare_engine *engine;
    assert_ok(compile_model(subject, &(compile_options){0}, &engine, &test_error));
    const kernel_set *kernels;
    for (size_t set = 0; (kernels = testable_kernels(set)) != NULL; set++) {
        if (kernels->sparse == NULL) {
            continue;
        }
        context_options options = {
            .batch_size = batch_size, .thread_count = 1, .method = "direct", .kernels = kernels};
        float *direct = expected == NULL ? run_engine(engine, &options, input) : NULL;
        options.method = seed % 4 == 3 ? "sparse_deep" : "sparse";
        options.thread_count = 1 + (int)(seed % 3);
        float *actual = run_engine(engine, &options, input);
        const double difference = relative_error(actual, direct != NULL ? direct : expected, count);
        require(difference <= (direct != NULL ? 0 : 2e-5), "case %d, %s, %s: off by %g", (int)seed,
                direct != NULL ? "int8" : "fp32", kernels->name, difference);
        free(actual);
        free(direct);
    }
    pare_engine_free(engine);
}

/* Clips the bytes of each quantizer. */
static void narrow_activations(model *subject, int top) {
    graph *network = subject->graph;
    graph_value *low = graph_add_constant(network, "low", PARE_UINT8, (shape){0}, NULL);
    graph_value *high = graph_add_constant(network, "high", PARE_UINT8, (shape){0}, NULL);
    tensor_set(&high->tensor, 0, top);
    for (size_t i = 0, count = network->node_count; i < count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_dequantize_linear && node->inputs[0]->tensor.type == PARE_UINT8) {
            node_set_input(
                network, node, 0,
                graph_apply(network, &op_clip, "narrow", INPUTS(node->inputs[0], low, high)));
        }
    }
    assert_ok(graph_tidy(network, &test_error));
}

/* Takes away the quantizers between layers and their Adds. */
static void add_unrounded(model *subject) {
    graph *network = subject->graph;
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_add && node->inputs[0]->producer->op == &op_dequantize_linear) {
            const graph_node *quantizer = node->inputs[0]->producer->inputs[0]->producer;
            node_set_input(network, node, 0, quantizer->inputs[0]);
        }
    }
    assert_ok(graph_tidy(network, &test_error));
}

/* Makes the quantizers after Adds get values that no int32 holds. */
static void shrink_scales_of_sums(model *subject) {
    graph *network = subject->graph;
    graph_value *tiny = graph_add_constant(network, "tiny", PARE_FLOAT32, (shape){0}, NULL);
    tensor_set(&tiny->tensor, 0, 1e-11);
    for (size_t i = 0; i < network->node_count; i++) {
        graph_node *node = network->nodes[i];
        const graph_node *source =
            node->op == &op_quantize_linear ? node->inputs[0]->producer : NULL;
        if (source != NULL && source->op == &op_add) {
            node_set_input(network, node, 1, tiny);
        }
    }
    assert_ok(graph_tidy(network, &test_error));
}

/* In float, and in one of several forms of INT8. Releases the model. */
static void check_model(uint64_t seed, model *subject, int batch_size) {
    size_t count;
    float *input = random_input(subject, batch_size, seed);
    float *expected = run_reference(subject, batch_size, input, &count);
    check_sparse_methods(seed, subject, batch_size, input, expected, count);
    quantize_on(subject, batch_size, input);
    assert_ok(model_infer(subject, batch_size, &test_error));
    if (seed % 5 == 2) {
        shrink_scales_of_sums(subject);
    } else if (seed % 5 == 3) {
        add_unrounded(subject);
    } else if (seed % 5 == 4) {
        narrow_activations(subject, 130 + (int)seed);
    }
    check_sparse_methods(seed, subject, batch_size, input, NULL, count);
    free(input);
    free(expected);
    model_release(subject);
}

static void chains_of_sparse_layers_agree(void **state) {
    (void)state;
    const mask_pattern patterns[] = {block4, block4x4, single_weights};
    for (uint64_t seed = 0; seed < CHAIN_COUNT; seed++) {
        const bool has_dense = seed % 2 == 1;
        sketch net = sketch_chain(seed, has_dense);
        make_sparse(&net, patterns[seed / 2 % 3], seed / 2 % 3 == 2 ? 0.88 : 0.6, has_dense);
        check_model(seed, &net.model, 1 + (int)(seed / 3 % 3));
    }
}

/* Several chunks of each kind of input, which begin in the middle of a tap. */
static void deep_layers_agree(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 4; seed++) {
        sketch net = sketch_start(seed, 8, 7 + (int64_t)seed % 2 * 4, 7);
        graph_value *top = sketch_relu(&net, sketch_conv(&net, "first", net.input, 530, 1));
        top = sketch_relu(&net, sketch_conv(&net, "pointwise", top, 150, 1));
        top = sketch_relu(&net, sketch_conv(&net, "square", top, 18, 3));
        graph_add_output(net.model.graph, sketch_conv(&net, "last", top, 9, 1));
        make_sparse(&net, seed < 2 ? block4 : block4x4, 0.7, false);
        check_model(seed, &net.model, 1);
    }
}

/* Counts the calls of some kernels. */
static struct {
    const sparse_kernels *real;
    size_t gathered_pixels;
    size_t scattered_bytes;
    size_t shared_count;
} watched;

static void watch_gather(const char *const *pixels, int vector_count, size_t offset,
                         size_t square_count, char *output, size_t pitch) {
    watched.gathered_pixels += (size_t)vector_count * kernels_wide.lanes;
    watched.real->gather(pixels, vector_count, offset, square_count, output, pitch);
}

static void watch_scatter(const char *tile, size_t pitch, block_size size, char *output) {
    watched.scattered_bytes += size.rows * size.columns;
    watched.real->scatter(tile, pitch, size, output);
}

static void watch_shared(const sparse_product *job) {
    watched.shared_count++;
    watched.real->multiply_shared_floats(job);
}

static void only_the_ends_of_a_chain_are_turned_round(void **state) {
    (void)state;
    sparse_kernels watching = *(watched.real = kernels_wide.sparse);
    watching.gather = watch_gather;
    watching.scatter = watch_scatter;
    watching.multiply_shared_floats = watch_shared;
    kernel_set kernels = kernels_wide;
    kernels.sparse = &watching;
    for (int shares = 0; shares < 2; shares++) {
        sketch net = sketch_start(1, 16, 12, 12);
        graph_value *first = sketch_relu(&net, sketch_conv(&net, "first", net.input, 32, 1));
        graph_value *top = sketch_conv(&net, "square", first, 32, 3);
        top = sketch_relu(&net, sketch_apply(&net, &op_add, INPUTS(top, first)));
        graph_add_output(net.model.graph, sketch_conv(&net, "last", top, 16, 1));
        make_sparse(&net, shares ? block4x4 : block4, 0.75, false);

        pare_engine *engine;
        float *input = random_input(&net.model, 1, 0);
        assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
        const context_options options = {
            .batch_size = 1, .thread_count = 1, .method = "sparse", .kernels = &kernels};
        watched.gathered_pixels = watched.scattered_bytes = watched.shared_count = 0;
        free(run_engine(engine, &options, input));
        /* That was two runs. */
        assert_int_equal(watched.gathered_pixels, 2 * 12 * 12);
        assert_int_equal(watched.scattered_bytes, sizeof(float) * 2 * 12 * 12 * 16);
        assert_int_equal(watched.shared_count > 0, shares);
        free(input);
        pare_engine_free(engine);
        model_release(&net.model);
    }
}

/* Every input is the largest byte, so any pair of entries that is allowed too much overflows. */
static void paired_entries_do_not_overflow(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 6; seed++) {
        sketch net = sketch_start(seed, 256, 3, 5);
        graph_value *output = sketch_conv(&net, "layer", net.input, 40, 1);
        graph_add_output(net.model.graph, output);
        const tensor *weights = &output->producer->inputs[1]->tensor;
        for (int64_t i = 0; i < shape_count(&weights->shape); i++) {
            const int size = i % 256 == 0 ? 127 : sketch_pick(&net, 20, 40 + (int)(i / 256) * 2);
            const bool is_kept = i / 4 % 3 == 0 || i % 256 == 0;
            tensor_set(weights, i, is_kept ? (i / 256 % 2 == 0 ? size : -size) : 0);
        }
        float *input = random_input(&net.model, 1, 0);
        for (int i = 0; i < 256 * 15; i++) {
            input[i] = 255;
        }
        quantize_on(&net.model, 1, input);
        if (seed > 0) {
            assert_ok(model_infer(&net.model, 1, &test_error));
            narrow_activations(&net.model, 255 - 41 * (int)seed);
        }
        check_sparse_methods(4 * seed, &net.model, 1, input, NULL, (size_t)40 * 15);
        free(input);
        model_release(&net.model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chains_of_sparse_layers_agree),
        cmocka_unit_test(deep_layers_agree),
        cmocka_unit_test(only_the_ends_of_a_chain_are_turned_round),
        cmocka_unit_test(paired_entries_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
