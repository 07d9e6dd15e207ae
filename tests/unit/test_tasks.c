/* A task without classes or labels, and the paired comparison on sample inputs. */
#include "graph/edit.h"
#include "measure/paired_comparison.h"
#include "support/data_files.h"
#include "support/random_network.h"

#include <math.h>
#include <stdlib.h>

#define ITEM_COUNT 2
#define SCORE_COUNT 4

/* Its scores are its input, so a test can choose them. With `bias`, the first is that much higher.
 */
static sketch passing_model(const char *task, float bias) {
    sketch net = sketch_start(1, SCORE_COUNT, 1, 1);
    graph *network = net.model.graph;
    graph_value *flat = sketch_apply(&net, &op_flatten, &net.input, 1);
    graph_value *offsets = graph_add_constant(network, "bias", PARE_FLOAT32, SHAPE(SCORE_COUNT),
                                              (float[SCORE_COUNT]){bias});
    graph_add_output(network, sketch_apply(&net, &op_add, INPUTS(flat, offsets)));
    assert_ok(graph_tidy(network, &test_error));
    assert_ok(model_infer(&net.model, ITEM_COUNT, &test_error));
    net.model.task = task;
    return net;
}

static float scores[ITEM_COUNT][SCORE_COUNT] = {{0, 0.5F, 0, 0}, {0, 3, 0, 0}};

static pare_status read_scores(void *user, size_t index, const float **values, size_t *count,
                               pare_error *error) {
    (void)user;
    (void)index;
    (void)error;
    *values = scores[0];
    *count = ITEM_COUNT;
    return PARE_OK;
}

/* Of softmax(0, s, 0, 0) from softmax(1, s, 0, 0), which is log(Z' / Z) - p[0]. */
static double divergence_at(double s) {
    return log((exp(1) + exp(s) + 2) / (exp(s) + 3)) - 1 / (exp(s) + 3);
}

static void a_variant_is_scored_in_the_terms_of_its_task(void **state) {
    (void)state;
    const double squared_error = ITEM_COUNT / (0.5 * 0.5 + 3 * 3);
    const struct {
        const char *task;
        bool is_drop;
        double expected;
    } cases[] = {
        {TASK_CLASSIFY, true, 50}, /* One of the two answers changes. */
        {TASK_CLASSIFY, false, (divergence_at(0.5) + divergence_at(3)) / 2},
        {TASK_RAW, true, 100 * sqrt(squared_error)},
        {TASK_RAW, false, squared_error},
    };
    const sample_input samples = {
        .source = {SHAPE(ITEM_COUNT, SCORE_COUNT, 1, 1), .batch_count = 1, .read = read_scores}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        sketch baseline = passing_model(cases[i].task, 0);
        sketch changed = passing_model(cases[i].task, 1);
        paired_comparison comparison = {0};
        assert_ok(cases[i].is_drop
                      ? comparison_init_drop(&comparison, &baseline.model,
                                             &(sample_request){.thread_count = 1}, &samples,
                                             &(judged_tensors){0}, &test_error)
                      : comparison_init_loss(&comparison, &baseline.model, &samples.source, 1,
                                             &test_error));
        double own;
        double found;
        assert_ok(comparison_score(&comparison, &baseline.model, &own, &test_error));
        assert_ok(comparison_score(&comparison, &changed.model, &found, &test_error));
        require(own == 0 && fabs(found / cases[i].expected - 1) < 1e-5, "row %zu gives %g and %g",
                i, own, found);
        comparison_release(&comparison);
        model_release(&baseline.model);
        model_release(&changed.model);
    }
}

/* The data's folders name classes, which mean nothing to this task. */
static void a_task_without_classes_is_measured_but_not_trained(void **state) {
    (void)state;
    write_class("set", "a", 1);
    write_class("set", "b", 1);
    dataset *data = open_split("set", SPLIT_ALL);
    sketch net = passing_model(TASK_RAW, 0);
    const task_def *task;
    assert_ok(task_of(&net.model, &task, &test_error));
    assert_false(dataset_labels_fit(data, &net.model));
    assert_fails(task_require_objective(task, "training", &test_error), PARE_UNSUPPORTED,
                 "training needs to know");

    task_metrics *metrics;
    assert_ok(task_metrics_create(task->metric, task->decoder, &net.model, data,
                                  &(metrics_options){0}, &metrics, &test_error));
    const tensor found = {
        .type = PARE_FLOAT32, .shape = SHAPE(ITEM_COUNT, SCORE_COUNT), .data = scores};
    const tensor wanted = {
        .type = PARE_FLOAT32, .shape = SHAPE(1, SCORE_COUNT), .data = (float[SCORE_COUNT]){0, 1}};
    metrics->baseline_outputs = (task_outputs){{wanted}, 1, 1};
    const batch images = {.count = ITEM_COUNT,
                          .indices = (size_t[]){0, 1},
                          .truths = (sample[ITEM_COUNT]){{.label = 0}}};
    assert_ok(
        task_metrics_add(metrics, &(task_outputs){{found}, 1, ITEM_COUNT}, &images, &test_error));
    json_t *result = task_metrics_result(metrics);
    assert_int_equal(json_integer_at(result, "images"), ITEM_COUNT);
    assert_true(fabs(json_number_at(result, "relative_error") - sqrt((0.5 * 0.5 + 2 * 2) / 2)) <
                1e-9);
    json_decref(result);
    task_metrics_free(metrics);
    model_release(&net.model);
    dataset_free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_variant_is_scored_in_the_terms_of_its_task),
        cmocka_unit_test(a_task_without_classes_is_measured_but_not_trained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
