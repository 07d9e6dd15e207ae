/* Channel pruning: which filters stay, and that the cut graph computes what it should. */
#include "graph/rules.h"
#include "prune/prune.h"
#include "support/check.h"
#include "support/random_network.h"

#include <stdlib.h>
#include <string.h>

/* Gives a 1x1 convolution's filters these norms. */
static void set_norms(graph_value *output, const float *norms) {
    const tensor *weights = &output->producer->inputs[1]->tensor;
    memset(weights->data, 0, tensor_bytes(weights));
    for (int64_t filter = 0; filter < weights->shape.dims[0]; filter++) {
        tensor_set(weights, filter * weights->shape.dims[1], norms[filter]);
    }
}

static void zero_dropped_inputs(graph *original, const graph *pruned, const prune_report *report) {
    for (size_t i = 0; i < original->node_count; i++) {
        const graph_node *node = original->nodes[i];
        const graph_value *weights = layer_weights(node);
        if (weights == NULL) {
            continue;
        }
        int axis = rules_of(node)->filter_axis(node) == 0 ? 1 : 0;
        const shape *dims = &weights->tensor.shape;
        const size_t *channels =
            channel_map_axis(&report->map, graph_find_value(pruned, weights->name), axis);
        for (int64_t k = 0; k < shape_count(dims); k++) {
            int64_t index = k / shape_product(dims, axis + 1, dims->rank) % dims->dims[axis];
            if (report->is_dropped[channels[index]]) {
                tensor_set(&weights->tensor, k, 0);
            }
        }
    }
}

/* Prunes, and checks the result against the original with the dropped channels' readers zeroed. */
static prune_report prune_and_check(model *subject, const prune_options *options) {
    model original;
    prune_report report = {0};
    assert_ok(model_clone(subject, CLONE_COPY_CONSTANTS, &original, &test_error));
    assert_ok(prune_channels(subject, options, &report, &test_error));
    zero_dropped_inputs(original.graph, subject->graph, &report);

    size_t count;
    float *input = random_input(&original, 2, 0);
    float *expected = run_reference(&original, 2, input, &count);
    float *actual = run_reference(subject, 2, input, &count);
    assert_true(relative_error(actual, expected, count) < 1e-5);
    free(input);
    free(expected);
    free(actual);
    model_release(&original);
    return report;
}

static void finish(sketch *net, prune_report *report) {
    arena_release(&report->map.memory);
    model_release(&net->model);
}

/* One bit for each filter of the first group that stayed. */
static unsigned kept_mask(const prune_report *report) {
    const channel_group *group = report->map.groups[0];
    unsigned mask = 0;
    for (size_t i = 0; i < group->width; i++) {
        mask |= report->is_dropped[group->channels[i]] ? 0 : 1U << i;
    }
    return mask;
}

static void random_networks_match_the_oracle(void **state) {
    (void)state;
    size_t smaller_count = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        sketch net = sketch_random_network(seed);
        prune_options options = {.threshold = 0.85,
                                 .importance = {.kind = seed % 2, .equalization = seed % 4},
                                 .granularity = 1 + seed % 3};
        prune_report report = prune_and_check(&net.model, &options);
        smaller_count += report.after.macs < report.before.macs;
        finish(&net, &report);
    }
    assert_true(smaller_count > 20);
}

static void widths_are_rounded_up(void **state) {
    (void)state;
    static const struct { size_t passing, kept; } cases[] = {{3, 16}, {17, 24}, {61, 64}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, 3, 2, 2);
        graph_value *layer = sketch_conv(&net, "layer", net.input, 64, 1);
        float norms[64];
        for (size_t k = 0; k < 64; k++) {
            norms[k] =
                k < cases[i].passing ? 1 : 0.5F; /* Equal to the threshold is not above it. */
        }
        set_norms(layer, norms);
        graph_add_output(net.model.graph, sketch_dense(&net, layer, 5));
        prune_options options = {.threshold = 0.5, .granularity = 8, .min_filters = 16};
        prune_report report = prune_and_check(&net.model, &options);
        assert_int_equal(report.kept_widths[0], cases[i].kept);
        assert_int_equal(report.kept_widths[1], 5);
        assert_string_equal(report.map.groups[1]->whole_because, "they are the model's output");
        finish(&net, &report);
    }
}

static void tied_layers_are_equalized(void **state) {
    (void)state;
    static const struct {
        importance_options importance;
        unsigned kept;
        double threshold;
        const char *excluded;
    } cases[] = {
        {{.equalization = EQUALIZE_UNION}, 7, 0.55, NULL},
        {{.equalization = EQUALIZE_ARITHMETIC_MEAN}, 3, 0.55, NULL},
        {{.equalization = EQUALIZE_GEOMETRIC_MEAN}, 1, 0.55, NULL},
        {{.equalization = EQUALIZE_INTERSECTION}, 1, 0.55, NULL},
        {{.equalization = EQUALIZE_INTERSECTION}, 7, 0.55, "sec*"},
        /* The maxima are 2.43, 2.67 and 1.70. */
        {{.normalizer = NORMALIZER_L2}, 2, 2.5, NULL},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch net = sketch_start(i, 2, 2, 2);
        graph_value *first = sketch_conv(&net, "first", net.input, 3, 1);
        graph_value *second = sketch_conv(&net, "second", net.input, 3, 1);
        set_norms(first, (float[]){2, 0.4F, 1.4F});
        set_norms(second, (float[]){0.5F, 1, 0.1F});
        graph_value *sum =
            sketch_apply(&net, &op_add, INPUTS(sketch_batch_norm(&net, first), second));
        graph_add_output(net.model.graph, sketch_conv(&net, "head", sum, 1, 1));
        prune_options options = {.threshold = cases[i].threshold,
                                 .importance = cases[i].importance,
                                 .granularity = 1,
                                 .excluded = &cases[i].excluded,
                                 .excluded_count = cases[i].excluded != NULL};
        prune_report report = prune_and_check(&net.model, &options);
        require(kept_mask(&report) == cases[i].kept, "row %zu kept %#x", i, kept_mask(&report));
        finish(&net, &report);
    }
}

static void concatenation_shifts_the_indices(void **state) {
    (void)state;
    sketch net = sketch_start(0, 2, 3, 3);
    graph_value *layer = sketch_conv(&net, "layer", net.input, 8, 1);
    set_norms(layer, (float[]){1, 0.1F, 1, 1, 1, 0.1F, 1, 1});
    graph_value *joined = graph_apply(net.model.graph, &op_concat, "joined", INPUTS(layer, layer));
    node_set_int(net.model.graph, joined->producer, "axis", 1);
    assert_ok(model_infer(&net.model, 1, &test_error));
    graph_value *head = sketch_conv(&net, "head", joined, 1, 1);
    graph_add_output(net.model.graph, head);
    const tensor *weights = &head->producer->inputs[1]->tensor;
    for (int64_t i = 0; i < 16; i++) {
        tensor_set(weights, i, (double)i);
    }
    prune_report report =
        prune_and_check(&net.model, &(prune_options){.threshold = 0.5, .granularity = 1});
    static const float left[] = {0, 2, 3, 4, 6, 7, 8, 10, 11, 12, 14, 15};
    assert_int_equal(tensor_bytes(weights), sizeof left);
    assert_memory_equal(weights->data, left, sizeof left);
    finish(&net, &report);
}

static sketch plain_stack(void) {
    sketch net = sketch_start(0, 3, 4, 4);
    graph_value *top = net.input;
    for (int64_t width = 32; width <= 128; width *= 2) {
        top = sketch_relu(&net, sketch_batch_norm(&net, sketch_conv(&net, "layer", top, width, 3)));
    }
    top = sketch_apply(&net, &op_global_average_pool, INPUTS(top));
    graph_add_output(net.model.graph, sketch_dense(&net, top, 10));
    return net;
}

static size_t macs_of_plain_stack(const size_t *widths) {
    return (3 * widths[0] + widths[0] * widths[1] + widths[1] * widths[2]) * 16 * 9 +
           widths[2] * 10;
}

static void mac_goals_are_met_closely(void **state) {
    (void)state;
    static const double goals[] = {1, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2};
    for (size_t i = 0; i < ARRAY_COUNT(goals); i++) {
        sketch net = plain_stack();
        prune_options options = {.keep_macs = goals[i], .importance.kind = IMPORTANCE_EFFECT};
        prune_report report = prune_and_check(&net.model, &options);
        double share = (double)report.after.macs / (double)report.before.macs;
        require(share <= goals[i] && share > 0.65 * goals[i], "%g for %g", share, goals[i]);
        assert_int_equal(report.kept_widths[0] % 8, 0);
        assert_int_equal((report.kept_widths[1] | report.kept_widths[2]) % 16, 0);

        /* No layer has room for one more step. */
        assert_int_equal(macs_of_plain_stack(report.kept_widths), report.after.macs);
        for (size_t k = 0; k < 3; k++) {
            size_t wider[3];
            memcpy(wider, report.kept_widths, sizeof wider);
            wider[k] += k == 0 ? 8 : 16;
            assert_true(wider[k] > report.map.groups[k]->width ||
                        (double)macs_of_plain_stack(wider) > goals[i] * (double)report.before.macs);
        }
        finish(&net, &report);
    }
}

static void impossible_requests_are_explained(void **state) {
    (void)state;
    sketch net = plain_stack();
    prune_report report = {0};
    assert_fails(
        prune_channels(&net.model, &(prune_options){.keep_macs = 0.01}, &report, &test_error),
        PARE_FAILED, "cannot go below 0.04");
    arena_release(&report.map.memory);
    report = (prune_report){0};
    prune_options options = {.excluded = (const char *[]){"lyaer"}, .excluded_count = 1};
    assert_fails(prune_channels(&net.model, &options, &report, &test_error), PARE_INVALID_ARGUMENT,
                 "did you mean 'layer'");
    finish(&net, &report);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_networks_match_the_oracle),
        cmocka_unit_test(widths_are_rounded_up),
        cmocka_unit_test(tied_layers_are_equalized),
        cmocka_unit_test(concatenation_shifts_the_indices),
        cmocka_unit_test(mac_goals_are_met_closely),
        cmocka_unit_test(impossible_requests_are_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
