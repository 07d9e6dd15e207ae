/* What operators' rules say of small graphs: the view of a layer, routes of axes, and parameters.
 */
#include "graph/gradient.h"
#include "graph/layer.h"
#include "ops/infer.h"
#include "support/check.h"

static graph_value *floats(graph *network, const char *name, shape dims) {
    return graph_add_constant(network, name, PARE_FLOAT32, dims, NULL);
}

static graph_value *integers(graph *network, shape list) {
    return graph_add_constant(network, "list", PARE_INT64, SHAPE(list.rank), list.dims);
}

static graph_value *with_int(graph *network, graph_value *made, const char *name, int64_t value) {
    node_set_int(network, value_producer(made), name, value);
    return made;
}

static void infer(graph *network) {
    assert_ok(graph_bind_inputs(network, 1, 0, 0, &test_error));
    assert_ok(graph_infer(network, &test_error));
}

static void every_kind_of_layer_has_one_view(void **state) {
    (void)state;
    const struct {
        const op_def *op;
        shape input;
        shape weights;
        const char *setting;
        int64_t value;
        size_t channels, taps, first_channel, kernel_at; /* The last two for filter 5, channel 1. */
        int channel_axis;
    } cases[] = {
        {&op_conv, SHAPE(1, 4, 5, 5), SHAPE(6, 2, 3, 3), "group", 2, 2, 9, 2, 99, 1},
        {&op_conv_transpose, SHAPE(1, 4, 5, 5), SHAPE(4, 6, 2, 2), "group", 1, 4, 4, 0, 44, 1},
        {&op_gemm, SHAPE(1, 4), SHAPE(6, 4), "transB", 1, 4, 1, 0, 21, 1},
        {&op_matmul, SHAPE(1, 7, 4), SHAPE(4, 6), "unused", 0, 4, 1, 0, 11, 2},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        graph *network = graph_create();
        graph_value *x = graph_add_input(network, "x", PARE_FLOAT32, cases[i].input);
        graph_value *bias = floats(network, "bias", SHAPE(6));
        graph_value *y = graph_apply(network, cases[i].op, "y",
                                     INPUTS(x, floats(network, "weights", cases[i].weights)));
        with_int(network, y, cases[i].setting, cases[i].value);
        if (cases[i].op == &op_matmul) {
            graph_apply(network, &op_add, "sum", INPUTS(bias, y));
        } else {
            node_set_input(network, value_producer(y), 2, bias);
        }
        infer(network);

        const layer_view layer = layer_view_of(y->producer);
        float sign;
        if (layer.filters != 6 || layer.channels != cases[i].channels ||
            layer.taps != cases[i].taps ||
            layer_first_channel(&layer, 5) != cases[i].first_channel ||
            layer_kernel_at(&layer, 5, 1) != cases[i].kernel_at ||
            layer.channel_axis != cases[i].channel_axis || !layer.is_plain ||
            layer_offsets(&layer, &sign) != bias->tensor.data) {
            fail_msg("%s is read wrongly", cases[i].op->name);
        }
        graph_free(network);
    }
}

static void axes_are_followed_through_movements(void **state) {
    (void)state;
    graph *network = graph_create();
    graph_value *x = graph_add_input(network, "x", PARE_FLOAT32, SHAPE(1, 3, 4, 5));
    graph_value *joined =
        with_int(network, graph_apply(network, &op_concat, "joined", INPUTS(x, x)), "axis", 1);
    graph_value *turned = graph_apply(network, &op_transpose, "turned", INPUTS(x));
    graph_value *flat =
        graph_apply(network, &op_reshape, "flat", INPUTS(x, integers(network, SHAPE(3, 20))));
    graph_value *shifted = graph_apply(
        network, &op_pad, "shifted", INPUTS(x, integers(network, SHAPE(0, 1, 1, 0, 0, -1, 0, 0))));
    infer(network);
    assert_int_equal(node_route_axis(joined->producer, 1, 1).offset, 3);
    assert_int_equal(node_route_axis(joined->producer, 1, 2).offset, 0);
    assert_int_equal(node_route_axis(turned->producer, 0, 1).axis, 2);
    assert_int_equal(node_route_axis(flat->producer, 0, 1).axis, 0);
    assert_int_equal(node_route_axis(flat->producer, 0, 2).axis, NO_AXIS);
    assert_int_equal(node_route_axis(shifted->producer, 0, 1).offset, 1);
    assert_int_equal(node_route_axis(shifted->producer, 0, 2).axis, NO_AXIS);

    assert_int_equal(rules_of(shifted->producer)->move_rule, MOVE_PADS);
    node_set_input(network, shifted->producer, 2,
                   graph_add_constant(network, "fill", PARE_FLOAT32, (shape){0}, &(float){1}));
    assert_int_equal(rules_of(shifted->producer)->move_rule, MOVE_NONE);
    graph_free(network);
}

static void constants_behind_movements_are_parameters(void **state) {
    (void)state;
    graph *network = graph_create();
    graph_value *x = graph_add_input(network, "x", PARE_FLOAT32, SHAPE(2, 3, 4));
    x = with_int(network,
                 graph_apply(network, &op_concat, "padded",
                             INPUTS(x, floats(network, "coordinates", SHAPE(2, 3, 1)))),
                 "axis", 2);
    x = graph_apply(network, &op_matmul, "tokens",
                    INPUTS(x, floats(network, "weights", SHAPE(5, 6))));
    graph_value *first = graph_apply(
        network, &op_expand, "first",
        INPUTS(floats(network, "class_token", SHAPE(1, 1, 6)), integers(network, SHAPE(2, 1, 6))));
    x = with_int(network, graph_apply(network, &op_concat, "all", INPUTS(first, x)), "axis", 1);
    graph_value *rows = graph_apply(
        network, &op_gather, "rows",
        INPUTS(floats(network, "table", SHAPE(9, 6)), integers(network, SHAPE(8, 0, 3, 3))));
    x = graph_apply(network, &op_add, "placed", INPUTS(x, rows));
    graph_value *half =
        graph_apply(network, &op_expand, "halves",
                    INPUTS(floats(network, "half", SHAPE(1)), integers(network, SHAPE(4, 6))));
    graph_apply(network, &op_mul, "y", INPUTS(x, half));
    infer(network);

    /* What is joined to the input is preprocessing, and a lone number is part of a formula. */
    static const char *const expected[] = {"weights", "table", "class_token"};
    size_t count;
    graph_value **parameters = graph_parameters(network, &network->memory, &count);
    assert_int_equal(count, ARRAY_COUNT(expected));
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        assert_string_equal(parameters[i]->name, expected[i]);
    }
    graph_free(network);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_layer_has_one_view),
        cmocka_unit_test(axes_are_followed_through_movements),
        cmocka_unit_test(constants_behind_movements_are_parameters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
