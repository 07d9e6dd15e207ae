/* Brings ConvInteger and MatMulInteger onto the engine's integer layers.
 *
 * The input's zero point is known only at run time. So the layer multiplies the raw bytes, padded
 * with that zero point, and the zero point times each filter's sum is taken off afterwards. */
#include "compiler/lower.h"
#include "graph/edit.h"
#include "ops/infer.h"
#include "ops/op.h"
#include "ops/window.h"

#include <string.h>

static bool can_lower(const graph_node *product) {
    if (product == NULL || (product->op != &op_conv_integer && product->op != &op_matmul_integer)) {
        return false;
    }
    const graph_value *zero_points = node_input(product, 3);
    return op_input(product, 0)->type == PARE_UINT8 && value_is_constant(product->inputs[1]) &&
           (product->op == &op_conv_integer || op_input(product, 1)->shape.rank == 2) &&
           (zero_points == NULL || value_is_constant(zero_points)) &&
           strncmp(node_text(product, "auto_pad", ""), "SAME", strlen("SAME")) != 0;
}

static graph_value *as_floats(graph *network, graph_value *integers, graph_value *zero_points,
                              int axis) {
    const char *name = integers == NULL ? NULL : integers->name;
    graph_value *ones =
        graph_add_constant(network, name, PARE_FLOAT32,
                           zero_points == NULL ? (shape){0} : zero_points->tensor.shape, NULL);
    for (int64_t i = 0; ones != NULL && i < shape_count(&ones->tensor.shape); i++) {
        tensor_set(&ones->tensor, i, 1);
    }
    graph_value *inputs[] = {integers, ones, zero_points};
    graph_value *floats =
        graph_apply(network, &op_dequantize_linear, name, inputs, zero_points == NULL ? 2 : 3);
    node_set_int(network, value_producer(floats), "axis", axis);
    return floats;
}

static graph_value *padded_input(graph *network, const graph_node *product) {
    const window frame = window_of(product);
    const int64_t pads[] = {0, 0, frame.y.pad_begin, frame.x.pad_begin,
                            0, 0, frame.y.pad_end,   frame.x.pad_end};
    if (pads[2] + pads[3] + pads[6] + pads[7] == 0) {
        return product->inputs[0];
    }
    graph_value *inputs[] = {product->inputs[0],
                             graph_add_constant(network, product->name, PARE_INT64, SHAPE(8), pads),
                             node_input(product, 2)};
    return graph_apply(network, &op_pad, product->name, inputs, inputs[2] == NULL ? 2 : 3);
}

static graph_value *filter_sums(graph *network, const graph_node *product, int filter_axis) {
    const tensor *weights = op_input(product, 1);
    const int64_t filters = weights->shape.dims[filter_axis];
    const int64_t count = shape_count(&weights->shape);
    graph_value *sums =
        graph_add_constant(network, product->name, PARE_FLOAT32,
                           filter_axis == 0 ? SHAPE(filters, 1, 1) : SHAPE(filters), NULL);
    for (int64_t i = 0; sums != NULL && i < count; i++) {
        const int64_t filter = filter_axis == 0 ? i / (count / filters) : i % filters;
        ((float *)sums->tensor.data)[filter] +=
            (float)(tensor_get_byte(weights, i) - op_zero_point(product, 3, filter));
    }
    return sums;
}

static graph_value *add_float_form(graph *network, const graph_node *product) {
    const bool is_conv = product->op == &op_conv_integer;
    const int filter_axis = is_conv ? 0 : 1;
    graph_value *input = is_conv ? padded_input(network, product) : product->inputs[0];
    graph_value *raw = graph_apply(
        network, is_conv ? &op_conv : &op_matmul, product->name,
        INPUTS(as_floats(network, input, NULL, 0),
               as_floats(network, product->inputs[1], node_input(product, 3), filter_axis)));
    if (raw == NULL) {
        return NULL;
    }
    node_copy_attributes(network, raw->producer, product);
    node_remove_attribute(raw->producer, "pads");
    if (node_input(product, 2) == NULL) {
        return raw;
    }
    graph_value *excess = graph_apply(network, &op_mul, product->name,
                                      INPUTS(as_floats(network, product->inputs[2], NULL, 0),
                                             filter_sums(network, product, filter_axis)));
    return graph_apply(network, &op_sub, product->name, INPUTS(raw, excess));
}

pare_status lower_integer_products(graph *network, pare_error *error) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *cast = network->nodes[i];
        if (cast->op == &op_cast && op_output(cast)->type == PARE_FLOAT32 &&
            can_lower(cast->inputs[0]->producer)) {
            node_replace_output(value_producer(add_float_form(network, cast->inputs[0]->producer)),
                                cast->outputs[0]);
            cast->is_removed = true;
        }
    }
    TRY(graph_tidy(network, error));
    return graph_infer(network, error);
}
