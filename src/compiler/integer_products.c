/* Brings ConvInteger and MatMulInteger onto the engine's integer layers, as a Conv or a MatMul of
 * the integers behind DequantizeLinear with a scale of 1.
 *
 * With dynamic quantization, the input's zero point is known only at run time. So the layer
 * multiplies the raw bytes, padded with that zero point, and the zero point times each filter's sum
 * is taken off afterwards. */
#include "compiler/lower.h"
#include "graph/edit.h"
#include "ops/op.h"
#include "ops/window.h"

#include <string.h>

static bool has_fixed_zero_point(const graph_node *product, size_t index) {
    return node_input(product, index) == NULL || value_is_constant(product->inputs[index]);
}

static bool can_lower(const graph_node *product) {
    if (product == NULL || (product->op != &op_conv_integer && product->op != &op_matmul_integer) ||
        !has_fixed_zero_point(product, 3)) {
        return false;
    }
    return has_fixed_zero_point(product, 2) ||
           (op_input(product, 0)->type == PARE_UINT8 && value_is_constant(product->inputs[1]) &&
            (product->op == &op_conv_integer || op_input(product, 1)->shape.rank == 2) &&
            strncmp(node_text(product, "auto_pad", ""), "SAME", strlen("SAME")) != 0);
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
    const bool is_fixed = has_fixed_zero_point(product, 2);
    graph_value *input = is_conv && !is_fixed ? padded_input(network, product) : product->inputs[0];
    graph_value *inputs[] = {
        as_floats(network, input, is_fixed ? node_input(product, 2) : NULL, 0),
        as_floats(network, product->inputs[1], node_input(product, 3), is_conv ? 0 : -1)};
    graph_value *raw =
        graph_apply(network, is_conv ? &op_conv : &op_matmul, product->name, inputs, 2);
    if (raw == NULL) {
        return NULL;
    }
    node_copy_attributes(network, raw->producer, product);
    if (is_fixed) {
        return raw;
    }
    node_remove_attribute(raw->producer, "pads");
    graph_value *excess = graph_apply(network, &op_mul, product->name,
                                      INPUTS(as_floats(network, product->inputs[2], NULL, 0),
                                             filter_sums(network, product, is_conv ? 0 : 1)));
    return graph_apply(network, &op_sub, product->name, INPUTS(raw, excess));
}

static graph_value *constant_as_floats(graph *network, const graph_value *integers) {
    const tensor *stored = &integers->tensor;
    graph_value *floats =
        graph_add_constant(network, integers->name, PARE_FLOAT32, stored->shape, NULL);
    for (int64_t i = 0; floats != NULL && i < shape_count(&stored->shape); i++) {
        tensor_set(&floats->tensor, i, tensor_get(stored, i));
    }
    return floats;
}

/* SparseML adds an int32 bias to the sums before it casts them. */
static void lower_cast(graph *network, graph_node *cast) {
    const graph_value *sums = cast->inputs[0];
    const graph_value *bias = NULL;
    const graph_node *sum = value_made_by(sums, &op_add);
    for (size_t side = 0; side < 2 && sum != NULL && bias == NULL; side++) {
        if (value_is_constant(sum->inputs[side])) {
            bias = sum->inputs[side];
            sums = sum->inputs[1 - side];
        }
    }
    if (!can_lower(sums->producer)) {
        return;
    }
    graph_value *result = add_float_form(network, sums->producer);
    if (bias != NULL) {
        result = graph_apply(network, &op_add, sum->name,
                             INPUTS(result, constant_as_floats(network, bias)));
    }
    node_replace_output(value_producer(result), cast->outputs[0]);
    cast->is_removed = true;
}

pare_status lower_integer_products(graph *network, pare_error *error) {
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (node->op == &op_cast && op_output(node)->type == PARE_FLOAT32) {
            lower_cast(network, node);
        }
    }
    return graph_refresh(network, error);
}
