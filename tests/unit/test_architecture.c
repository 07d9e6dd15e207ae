/* Built-in architectures. tests/python/test_pull.py compares them with PyTorch's. */
#include "support/check.h"

#include "models/families/architecture.h"
#include "ops/op.h"

#include <inttypes.h>
#include <math.h>

static void sizes_are_the_published_ones(void **state) {
    (void)state;
    static const struct {
        const char *name;
        architecture_options options;
        int64_t million_macs;
        int64_t class_count;
    } cases[] = {
        {"resnet14", {.channels = 1, .width = 28, .height = 28}, 20, 10},
        {"ResNet18", {.is_blank = true}, 1814, 1000},
        {"resnet18", {.class_count = 5, .width = 448, .is_blank = true}, 3627, 5},
        {"resnet50", {.is_blank = true}, 4089, 1000},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        model built;
        assert_ok(architecture_build(cases[i].name, &cases[i].options, &built, &test_error));
        assert_ok(model_infer(&built, 1, &test_error));
        int64_t macs = 0;
        for (size_t j = 0; j < built.graph->node_count; j++) {
            const graph_node *node = built.graph->nodes[j];
            macs += node->op->count_macs == NULL ? 0 : node->op->count_macs(node);
        }
        require(macs / 1000000 == cases[i].million_macs, "%s: %" PRId64, cases[i].name, macs);
        assert_true(shape_equal(&graph_find_value(built.graph, "logits")->tensor.shape,
                                &SHAPE(1, cases[i].class_count)));
        model_release(&built);
    }
}

static double root_mean_square(uint64_t seed, const char *name) {
    model built;
    assert_ok(
        architecture_build("resnet8", &(architecture_options){.seed = seed}, &built, &test_error));
    const tensor *weight = &graph_find_value(built.graph, name)->tensor;
    int64_t count = shape_count(&weight->shape);
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += pow(tensor_get(weight, i), 2);
    }
    model_release(&built);
    return sqrt(sum / (double)count);
}

static void weights_are_seeded_and_scaled_as_in_pytorch(void **state) {
    (void)state;
    double conv = root_mean_square(1, "layer3.0.conv1.weight");
    assert_true(conv == root_mean_square(1, "layer3.0.conv1.weight"));
    assert_true(conv != root_mean_square(2, "layer3.0.conv1.weight"));
    assert_float_equal(conv / sqrt(2.0 / (64 * 9)), 1, 0.02);
    assert_float_equal(root_mean_square(1, "fc.weight") * sqrt(3 * 64), 1, 0.06);
    assert_true(root_mean_square(1, "layer2.0.downsample.1.running_var") == 1);
}

static void bad_requests_are_refused(void **state) {
    (void)state;
    model built;
    assert_fails(architecture_build("resnet-34", &(architecture_options){0}, &built, &test_error),
                 PARE_INVALID_ARGUMENT, "the nearest is 'resnet34'");
    assert_fails(
        architecture_build("resnet8", &(architecture_options){.channels = 4}, &built, &test_error),
        PARE_INVALID_ARGUMENT, "1 or 3 channels");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_the_published_ones),
        cmocka_unit_test(weights_are_seeded_and_scaled_as_in_pytorch),
        cmocka_unit_test(bad_requests_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
