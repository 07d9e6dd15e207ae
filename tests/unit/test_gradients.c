/* The gradient rules, on the reference operators, against finite differences. */
#include "device/check/cases.h"
#include "graph/gradient.h"
#include "ops/infer.h"
#include "support/check.h"
#include "train/schedule.h"
#include "train/step_graph.h"

#include <string.h>

#define PROBE_COUNT 3

/* A float loss of about 1 is known to some 1e-7, so a change of this size is known to a hundredth.
 */
#define LEAST_LOSS_CHANGE 1e-5

/* Below this sum of magnitudes a gradient is rounding alone, as that of a bias before batch norm.
 */
#define VANISHING_SUM 1e-5

#define WHOLE_TOLERANCE 0.03

/* Runs the forward pass alone, on the inputs of the last evaluation. */
static double loss_of(case_step *prepared) {
    for (size_t i = 0; i <= prepared->loss->producer->index; i++) {
        assert_ok(node_evaluate(prepared->subject.graph->nodes[i], &test_error));
    }
    return tensor_get(&prepared->loss->tensor, 0);
}

static double slope_between(case_step *prepared, float *weight, float before, float after) {
    const float original = *weight;
    *weight = original + after;
    const double above = loss_of(prepared);
    *weight = original + before;
    const double below = loss_of(prepared);
    *weight = original;
    return (above - below) / (after - before);
}

/* A long step may cross the corner of a Relu. Then one of two short steps, to either side, does
 * not, though rounding weighs more there. */
static bool slope_agrees(case_step *prepared, float *weight, double expected) {
    const double tolerance = 0.01 * fabs(expected);
    return fabs(slope_between(prepared, weight, -0x1p-8F, 0x1p-8F) - expected) < tolerance + 5e-5 ||
           fabs(slope_between(prepared, weight, 0, 0x1p-11F) - expected) < tolerance + 4e-4 ||
           fabs(slope_between(prepared, weight, -0x1p-11F, 0) - expected) < tolerance + 4e-4;
}

/* Gives the loss with every weight moved by `step`, the way that its gradient points. */
static double loss_along_signs(case_step *prepared, const tensor *weights, const float *original,
                               const tensor *gradient, double step) {
    for (int64_t i = 0; i < shape_count(&weights->shape); i++) {
        tensor_set(weights, i, original[i] + step * copysign(1, tensor_get(gradient, i)));
    }
    const double loss = loss_of(prepared);
    memcpy(weights->data, original, tensor_bytes(weights));
    return loss;
}

/* One weight's gradient may be lost in the rounding of the loss, where any small number would pass.
 * Moving all weights at once gives a slope of the sum of their gradients' magnitudes, and the step
 * is chosen for the loss to change well beyond its rounding. So this test has no absolute
 * tolerance.
 */
static bool whole_slope_agrees(case_step *prepared, const tensor *weights, const tensor *gradient) {
    double expected = 0;
    for (int64_t i = 0; i < shape_count(&gradient->shape); i++) {
        expected += fabs(tensor_get(gradient, i));
    }
    const float *original =
        arena_copy(&prepared->subject.graph->memory, weights->data, tensor_bytes(weights), 1);
    assert_non_null(original);
    if (expected < VANISHING_SUM) {
        const double change =
            loss_along_signs(prepared, weights, original, gradient, 0.1) - loss_of(prepared);
        return fabs(change) < LEAST_LOSS_CHANGE;
    }
    /* A long step crosses the corners of ReLU, and a short one drowns in rounding: try several. */
    bool agrees = false;
    for (int growth = 1; growth <= 256 && !agrees; growth *= 4) {
        const double step = growth * LEAST_LOSS_CHANGE / expected;
        const double above = loss_along_signs(prepared, weights, original, gradient, step);
        const double below = loss_along_signs(prepared, weights, original, gradient, -step);
        agrees = fabs((above - below) / (2 * step) / expected - 1) < WHOLE_TOLERANCE;
    }
    return agrees;
}

static void check_parameter(const char *case_name, case_step *prepared, size_t index) {
    const graph_value *parameter = prepared->parameters[index];
    const tensor *gradient = &prepared->gradients[index]->tensor;
    require(shape_equal(&gradient->shape, &parameter->tensor.shape), "%s: '%s' has the shape %s",
            case_name, parameter->name, shape_text(&gradient->shape).text);
    require(whole_slope_agrees(prepared, &parameter->tensor, gradient),
            "%s: the loss does not follow the whole gradient of '%s'", case_name, parameter->name);
    random_stream random = random_open(3, parameter->name, 0, 0);
    for (int i = 0; i < PROBE_COUNT; i++) {
        int64_t place = (int64_t)random_below(&random, (uint64_t)shape_count(&gradient->shape));
        const double expected = tensor_get(gradient, place);
        require(slope_agrees(prepared, (float *)parameter->tensor.data + place, expected),
                "%s: the loss does not change with '%s' at a slope of %g", case_name,
                parameter->name, expected);
    }
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    for (size_t i = 0; i < train_case_count; i++) {
        case_step prepared;
        assert_ok(case_step_init(&train_cases[i], false, &prepared, &test_error));
        require(prepared.parameter_count >= 3, "%s: too few parameters", train_cases[i].name);
        assert_ok(graph_evaluate(prepared.subject.graph, prepared.inputs, &test_error));
        for (size_t k = 0; k < prepared.parameter_count; k++) {
            check_parameter(train_cases[i].name, &prepared, k);
        }
        model_release(&prepared.subject);
    }
}

static void a_gradient_that_is_a_tenth_off_is_caught(void **state) {
    (void)state;
    case_step prepared;
    assert_ok(case_step_init(&train_cases[0], false, &prepared, &test_error));
    assert_ok(graph_evaluate(prepared.subject.graph, prepared.inputs, &test_error));
    const tensor *gradient = &prepared.gradients[0]->tensor;
    for (int64_t i = 0; i < shape_count(&gradient->shape); i++) {
        tensor_set(gradient, i, 1.1 * tensor_get(gradient, i));
    }
    assert_false(whole_slope_agrees(&prepared, &prepared.parameters[0]->tensor, gradient));
    model_release(&prepared.subject);
}

static size_t count_nodes(const train_case *source, const char *frozen, const op_def *op) {
    model subject;
    assert_ok(case_model_init(source, &subject, &test_error));
    const train_step_options options = {
        .batch_size = CASE_BATCH_SIZE, .frozen = &frozen, .frozen_count = frozen != NULL};
    step_graph step;
    assert_ok(step_graph_init(&step, &subject, &task_classify, &options, &test_error));
    size_t count = 0;
    for (size_t i = 0; i < step.clone.graph->node_count; i++) {
        count += step.clone.graph->nodes[i]->op == op;
    }
    step_graph_release(&step);
    model_release(&subject);
    return count;
}

static void nothing_flows_below_the_lowest_trained_layer(void **state) {
    (void)state;
    assert_int_equal(count_nodes(&train_cases[0], NULL, &op_conv_weight_gradient), 4);
    assert_int_equal(count_nodes(&train_cases[0], NULL, &op_conv_input_gradient), 3);
    assert_int_equal(count_nodes(&train_cases[0], "stem", &op_conv_weight_gradient), 3);
    assert_int_equal(count_nodes(&train_cases[0], "s*", &op_conv_input_gradient), 2);
    assert_int_equal(count_nodes(&train_cases[0], "s*", &op_batch_statistics), 0);
    assert_int_equal(count_nodes(&train_cases[0], "[sf]*", &op_mean_gradient), 0);
}

static void an_operator_without_a_rule_is_named(void **state) {
    (void)state;
    model subject;
    assert_ok(case_model_init(&train_cases[0], &subject, &test_error));
    graph_find_value(subject.graph, "Relu")->producer->op = &op_elu;
    step_graph step;
    assert_fails(step_graph_init(&step, &subject, &task_classify,
                                 &(train_step_options){.batch_size = 2}, &test_error),
                 PARE_UNSUPPORTED, "cannot train through Elu node 'Relu'");
    step_graph_release(&step);
    model_release(&subject);
}

static void schedules_take_fractional_epochs(void **state) {
    (void)state;
    static const struct {
        schedule_kind kind;
        double epoch;
        double expected;
    } cases[] = {
        {SCHEDULE_COSINE, 0, 0},   {SCHEDULE_COSINE, 0.125, 0.5}, {SCHEDULE_COSINE, 0.5, 2},
        {SCHEDULE_COSINE, 2.5, 1}, {SCHEDULE_COSINE, 4.5, 0},     {SCHEDULE_STEP, 1.49, 2},
        {SCHEDULE_STEP, 1.5, 0.2}, {SCHEDULE_STEP, 4, 0.02},      {SCHEDULE_CONSTANT, 0.25, 1},
        {SCHEDULE_CONSTANT, 4, 2},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        const schedule rates = {cases[i].kind, 2, 4.5, 0.5, (const double[]){3, 1.5}, 2, 0.1};
        const double actual = schedule_rate(&rates, cases[i].epoch);
        require(fabs(actual - cases[i].expected) < 1e-12, "row %zu gives %g", i, actual);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(a_gradient_that_is_a_tenth_off_is_caught),
        cmocka_unit_test(nothing_flows_below_the_lowest_trained_layer),
        cmocka_unit_test(an_operator_without_a_rule_is_named),
        cmocka_unit_test(schedules_take_fractional_epochs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
