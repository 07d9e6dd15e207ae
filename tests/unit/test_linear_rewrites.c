/* The rewrites that rest on convolution being linear, against the graphs that they start from. */
#include "compiler/branches.h"
#include "compiler/upsampling.h"
#include "graph/edit.h"
#include "ops/infer.h"
#include "support/check.h"
#include "support/random_network.h"

#include <stdlib.h>

#define SEED_COUNT 150
#define BATCH_SIZE 2

typedef pare_status graph_rewrite(graph *network, pare_error *error);

static int64_t count_macs(const graph *network) {
    int64_t macs = 0;
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        macs += node->op->count_macs == NULL ? 0 : node->op->count_macs(node);
    }
    return macs;
}

/* Rewrites at one batch size and compares at another, on the reference operators and in an engine.
 * Leaves the rewritten model, and returns the share of its products that are left. */
static double check_rewrite(sketch *net, graph_value *output, graph_rewrite *rewrite,
                            uint64_t seed) {
    model *subject = &net->model;
    graph_add_output(subject->graph, output);
    assert_ok(graph_tidy(subject->graph, &test_error));
    size_t count;
    float *input = random_input(subject, BATCH_SIZE, seed);
    float *expected = run_reference(subject, BATCH_SIZE, input, &count);

    assert_ok(model_infer(subject, 1, &test_error));
    const int64_t macs = count_macs(subject->graph);
    assert_ok(rewrite(subject->graph, &test_error));
    const double share = (double)count_macs(subject->graph) / (double)macs;

    pare_engine *engine;
    assert_ok(compile_model(subject, &(compile_options){0}, &engine, &test_error));
    const context_options options = {.batch_size = BATCH_SIZE, .thread_count = 1};
    float *results[] = {run_reference(subject, BATCH_SIZE, input, &count),
                        run_engine(engine, &options, input)};
    for (size_t i = 0; i < ARRAY_COUNT(results); i++) {
        require(relative_error(results[i], expected, count) < 3e-5, "seed %d, %s", (int)seed,
                i == 0 ? "reference" : "engine");
        free(results[i]);
    }
    pare_engine_free(engine);
    free(expected);
    free(input);
    return share;
}

static window_axis centred_axis(int kernel, int stride, int dilation) {
    const int pad = kernel / 2 * dilation;
    return (window_axis){
        .kernel = kernel, .stride = stride, .dilation = dilation, .pad_begin = pad, .pad_end = pad};
}

static graph_value *random_affine(sketch *net, graph_value *image) {
    const shape dims = SHAPE(sketch_pick(net, 0, 1) == 0 ? 1 : image->tensor.shape.dims[1], 1, 1);
    const op_def *const ops[] = {&op_add, &op_sub, &op_mul, &op_div};
    const int choice = sketch_pick(net, 0, 7);
    if (choice < 4) {
        return sketch_apply(net, ops[choice],
                            INPUTS(image, sketch_constant(net, "numbers", dims, 0.5, 2)));
    }
    return choice == 4 ? sketch_batch_norm(net, image) : image;
}

static graph_value *random_sum(sketch *net, graph_value *a, graph_value *b) {
    const op_def *op = sketch_pick(net, 0, 2) == 0 ? &op_sub : &op_add;
    const bool swaps = sketch_pick(net, 0, 1) == 0;
    return random_affine(net, sketch_apply(net, op, INPUTS(swaps ? b : a, swaps ? a : b)));
}

static void branches_become_one_convolution(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEED_COUNT; seed++) {
        sketch net = sketch_start(seed, 6, 7, 10);
        const int64_t groups = (int64_t[]){1, 2, 6}[sketch_pick(&net, 0, 2)];
        const int64_t filters = sketch_pick(&net, 0, 2) == 0 ? 12 : 6;
        const int stride = sketch_pick(&net, 0, 2) == 0 ? 2 : 1;
        const int dilation = sketch_pick(&net, 1, 2);
        graph_value *sum = NULL;
        for (int i = 0, count = sketch_pick(&net, 2, 4); i < count; i++) {
            const int height = i == 0 ? 5 : 2 * sketch_pick(&net, 0, 2) + 1;
            const int width = i == 0 ? 3 : 2 * sketch_pick(&net, 0, 1) + 1;
            const window frame = {centred_axis(height, stride, dilation),
                                  centred_axis(width, stride, 1)};
            graph_value *branch = random_affine(
                &net, sketch_window(&net, &op_conv, net.input, filters, groups, frame));
            sum = i == 0 ? branch : random_sum(&net, sum, branch);
        }
        if (filters == 6 && stride == 1) {
            sum = random_sum(&net, sum, random_affine(&net, net.input));
        }
        check_rewrite(&net, sum, branches_merge, seed);

        /* A last factor or offset is no part of the sum. */
        const graph *merged = net.model.graph;
        require(merged->nodes[0]->op == &op_conv && merged->node_count <= 2, "seed %d: %zu nodes",
                (int)seed, merged->node_count);
        model_release(&net.model);
    }
}

static void unlike_branches_stay(void **state) {
    (void)state;
    const window_axis plain = centred_axis(3, 1, 1);
    const window_axis shifted = {.kernel = 3, .stride = 1, .dilation = 1, .pad_begin = 2};
    const struct {
        const char *name;
        window frame;
        int64_t groups;
        bool activates_before, is_read_elsewhere;
    } cases[] = {
        {"other taps", {centred_axis(3, 1, 2), plain}, .groups = 1},
        {"other padding", {plain, shifted}, .groups = 1},
        {"other groups", {plain, plain}, .groups = 2},
        {"other image", {plain, plain}, .groups = 1, .activates_before = true},
        {"read elsewhere", {plain, plain}, .groups = 1, .is_read_elsewhere = true},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, 4, 6, 5);
        graph_value *image = cases[i].activates_before ? sketch_relu(&net, net.input) : net.input;
        graph_value *other =
            sketch_window(&net, &op_conv, image, 4, cases[i].groups, cases[i].frame);
        graph_value *sum =
            sketch_apply(&net, &op_add, INPUTS(sketch_conv(&net, "conv", net.input, 4, 3), other));
        sum = cases[i].is_read_elsewhere ? sketch_apply(&net, &op_mul, INPUTS(sum, other)) : sum;
        require(check_rewrite(&net, sum, branches_merge, i) == 1, "%s", cases[i].name);
        model_release(&net.model);
    }
}

static graph_value *integer_list(sketch *net, shape list) {
    return graph_add_constant(net->model.graph, "list", PARE_INT64, SHAPE(list.rank), list.dims);
}

/* To the input's size, by scales, by sizes, or by sizes with their axes. */
static graph_value *random_resize(sketch *net, graph_value *image) {
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    graph *network = net->model.graph;
    const int64_t *to = net->input->tensor.shape.dims;
    const int64_t *from = image->tensor.shape.dims;
    const float scale = (float)to[2] / (float)from[2];
    const int form = sketch_pick(net, 0, 2);
    graph_value *targets[2] = {NULL, integer_list(net, SHAPE(to[2], to[3]))};
    if (form == 0) {
        targets[0] = graph_add_constant(network, "scales", PARE_FLOAT32, SHAPE(4),
                                        (float[]){1, 1, scale, scale});
    } else if (form == 1) {
        graph_value *sizes = sketch_apply(net, &op_shape, INPUTS(image));
        targets[1] = sketch_apply(
            net, &op_mul, INPUTS(sizes, integer_list(net, SHAPE(1, 1, (int)scale, (int)scale))));
    }
    graph_value *output =
        graph_apply(network, &op_resize, "resize",
                    (graph_value *[]){image, NULL, targets[0], targets[1]}, form == 0 ? 3 : 4);
    node_set_text(network, output->producer, "mode", modes[sketch_pick(net, 0, 2)]);
    if (form == 2) {
        node_set_ints(network, output->producer, "axes", (int64_t[]){2, -1}, 2);
    }
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

/* A smaller image that ends in an activation, a convolution, or a dense layer of its pixels. */
static graph_value *random_level(sketch *net, int stride, int64_t channels) {
    const window_axis axis = {.kernel = stride, .stride = stride, .dilation = 1};
    graph_value *image =
        sketch_window(net, &op_conv, net->input, channels, 1, (window){axis, axis});
    const int ending = sketch_pick(net, 0, 2);
    if (ending < 2) {
        return ending == 0 ? sketch_relu(net, image) : image;
    }
    graph *network = net->model.graph;
    graph_value *pixels = graph_apply(network, &op_transpose, "pixels", INPUTS(image));
    node_set_ints(network, pixels->producer, "perm", (int64_t[]){0, 2, 3, 1}, 4);
    assert_ok(node_infer(pixels->producer, &test_error));
    graph_value *weights = sketch_constant(net, "dense", SHAPE(channels, channels), -0.2, 0.2);
    pixels = sketch_apply(net, &op_matmul, INPUTS(pixels, weights));
    pixels = sketch_apply(net, &op_add,
                          INPUTS(sketch_constant(net, "bias", SHAPE(channels), -1, 1), pixels));
    image = graph_apply(network, &op_transpose, "image", INPUTS(pixels));
    node_set_ints(network, image->producer, "perm", (int64_t[]){0, 3, 1, 2}, 4);
    assert_ok(node_infer(image->producer, &test_error));
    return image;
}

static void convolutions_go_before_upsampling(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < SEED_COUNT / 3; seed++) {
        sketch net = sketch_start(seed, 3, 8, 4);
        graph_value *parts[4] = {0};
        const int count = sketch_pick(&net, 1, 4);
        const int small = sketch_pick(&net, 0, count - 1);
        for (int i = 0; i < count; i++) {
            const int stride = 1 << sketch_pick(&net, i == small, 2);
            parts[i] = random_level(&net, stride, sketch_pick(&net, 0, 2) == 0 ? 77 : 64);
            if (stride > 1 || sketch_pick(&net, 0, 1) == 0) {
                parts[i] = random_resize(&net, parts[i]);
            }
        }
        graph_value *image = parts[0];
        if (count > 1) {
            image = graph_apply(net.model.graph, &op_concat, "concat", parts, (size_t)count);
            node_set_int(net.model.graph, image->producer, "axis", 1);
            assert_ok(node_infer(image->producer, &test_error));
        }
        image = sketch_conv(&net, "fuse", image, 64, 1);
        image = seed % 2 == 0 ? sketch_relu(&net, image) : image;
        require(check_rewrite(&net, image, upsampling_postpone, seed) < 1, "seed %d saves nothing",
                (int)seed);
        model_release(&net.model);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(branches_become_one_convolution),
        cmocka_unit_test(unlike_branches_stay),
        cmocka_unit_test(convolutions_go_before_upsampling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
