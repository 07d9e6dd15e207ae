/* Covering a graph with matches, and the layouts that the planner then assigns. */
#include "fuse/linear.h"
#include "fuse/patterns.h"
#include "support/check.h"
#include "support/random_network.h"

static void finish_sketch(sketch *net, graph_value *output) {
    graph_add_output(net->model.graph, output);
    graph_link(net->model.graph);
    assert_ok(model_infer(&net->model, 1, &test_error));
}

static void a_residual_block_is_one_match(void **state) {
    (void)state;
    sketch net = sketch_start(1, 4, 6, 6);
    graph_value *made = sketch_conv(&net, "conv", net.input, 4, 3);
    graph_value *sum = sketch_apply(&net, &op_add, INPUTS(net.input, made));
    sketch_apply(&net, &op_exp, INPUTS(net.input)); /* No output needs it. */
    finish_sketch(&net, sketch_apply(&net, &op_softmax, INPUTS(sketch_relu(&net, sum))));

    arena memory = {0};
    match_pattern *const patterns[] = {NULL, match_linear, match_arithmetic};
    match_list list;
    assert_ok(
        graph_cover(net.model.graph, patterns, ARRAY_COUNT(patterns), &memory, &list, &test_error));
    assert_int_equal(list.count, 2);
    const graph_match *block = &list.matches[0];
    assert_int_equal(block->pattern, 1);
    assert_ptr_equal(block->inner.core, made->producer);
    assert_ptr_equal(block->inputs[LINEAR_RESIDUAL].value, net.input);
    assert_true(block->chain.low == 0);
    assert_int_equal(list.matches[1].pattern, ARRAY_COUNT(patterns));
    assert_ptr_equal(list.matches[1].inputs[0].value, block->outputs[0]);
    arena_release(&memory);
    model_release(&net.model);
}

/* All the convolutions that read one tensor. */
static bool match_siblings(graph_match *found) {
    const graph_value *shared = found->last->inputs[0];
    if (found->last->op != &op_conv) {
        return false;
    }
    found->inputs[0].value = shared;
    for (size_t i = 0; i < shared->consumer_count; i++) {
        if (shared->consumers[i] != found->last) {
            found->outputs[found->output_count++] = shared->consumers[i]->outputs[0];
        }
    }
    return true;
}

static void a_match_of_several_cores_comes_before_all_its_readers(void **state) {
    (void)state;
    sketch net = sketch_start(2, 4, 6, 6);
    graph_value *first = sketch_relu(&net, sketch_conv(&net, "query", net.input, 4, 1));
    graph_value *second = sketch_conv(&net, "key", net.input, 4, 1);
    graph_value *both = sketch_apply(&net, &op_mul, INPUTS(first, second));
    graph_value *third = sketch_conv(&net, "value", net.input, 4, 1);
    finish_sketch(&net, sketch_apply(&net, &op_add, INPUTS(both, third)));

    arena memory = {0};
    match_list list;
    assert_ok(graph_cover(net.model.graph, (match_pattern *[]){match_siblings}, 1, &memory, &list,
                          &test_error));
    const op_def *const expected[] = {&op_conv, &op_relu, &op_mul, &op_add};
    assert_int_equal(list.count, ARRAY_COUNT(expected));
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        assert_ptr_equal(list.matches[i].last->op, expected[i]);
    }
    assert_int_equal(list.matches[0].output_count, 3);
    arena_release(&memory);
    model_release(&net.model);
}

static void a_layout_lasts_from_one_method_to_the_next(void **state) {
    (void)state;
    sketch net = sketch_start(3, 4, 6, 6);
    graph_value *made = sketch_conv(&net, "first", net.input, 4, 1);
    graph_value *scores = sketch_apply(&net, &op_softmax, INPUTS(made));
    graph_value *gated = sketch_apply(&net, &op_mul, INPUTS(made, scores));
    finish_sketch(&net, sketch_conv(&net, "second", gated, 4, 1));

    pare_engine *engine;
    pare_context *context;
    const context_options options = {.batch_size = 1, .thread_count = 1, .strips = STRIPS_NEVER};
    assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
    assert_ok(context_create(engine, &options, &context, &test_error));
    const char *const expected[] = {"reorder",  "direct", "softmax",
                                    "multiply", "direct", "reorder"};
    assert_int_equal(context_operation_count(context), ARRAY_COUNT(expected));
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        assert_string_equal(context_operation(context, i)->method, expected[i]);
    }
    pare_context_free(context);
    pare_engine_free(engine);
    model_release(&net.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_residual_block_is_one_match),
        cmocka_unit_test(a_match_of_several_cores_comes_before_all_its_readers),
        cmocka_unit_test(a_layout_lasts_from_one_method_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
