/* DynamicQuantizeLinear, ConvInteger or MatMulInteger, Cast, Mul and Add: the form that ONNX
 * Runtime writes and fuses. */
#include "quant/dynamic.h"

#include "graph/rules.h"
#include "quant/layer.h"
#include "quant/rounding.h"

/* Layers that read one tensor share its quantizer. NULL when out of memory. */
static graph_node *quantizer_of(graph *network, graph_value *floats) {
    for (size_t i = 0; i < floats->consumer_count; i++) {
        if (floats->consumers[i]->op == &op_dynamic_quantize_linear) {
            return floats->consumers[i];
        }
    }
    arena *memory = &network->memory;
    graph_node *node = value_producer(
        graph_apply(network, &op_dynamic_quantize_linear,
                    arena_format(memory, "%s_quantized", floats->name), INPUTS(floats)));
    node_add_output(network, node,
                    graph_add_value(network, arena_format(memory, "%s_scale", floats->name)));
    node_add_output(network, node,
                    graph_add_value(network, arena_format(memory, "%s_zero_point", floats->name)));
    if (memory->failed) {
        return NULL;
    }
    value_add_consumer(network, floats, node);
    return node;
}

/* MatMulInteger has no transB. */
static void transpose_integers(const quant_plan *plan, const graph_node *layer, tensor *integers) {
    const rounded_layer *rounded = &plan->layers[layer->index];
    const int64_t filters = integers->shape.dims[0];
    const int64_t size = integers->shape.dims[1];
    integers->shape = SHAPE(size, filters);
    for (int64_t i = 0; i < filters * size; i++) {
        ((int8_t *)integers->data)[i % size * filters + i / size] =
            (int8_t)(rounded->integers[i] + rounded->zero_point);
    }
}

graph_value *dynamic_add_layer(graph *network, const quant_plan *plan, const graph_node *layer) {
    arena *memory = &network->memory;
    const char *name = layer->name;
    const rounded_layer *rounded = &plan->layers[layer->index];
    const bool is_conv = layer->op == &op_conv;
    const graph_node *input = quantizer_of(network, layer->inputs[0]);
    graph_value *integers = quant_add_integers(network, plan, layer);
    if (input == NULL || integers == NULL) {
        return NULL;
    }
    if (!is_conv && rules_of(layer)->filter_axis(layer) == 0) {
        transpose_integers(plan, layer, &integers->tensor);
    }
    graph_value *zero_point =
        graph_add_constant(network, arena_format(memory, "%s_zero_point", layer->inputs[1]->name),
                           PARE_INT8, (shape){0}, &(int8_t){(int8_t)rounded->zero_point});
    graph_value *sums =
        graph_apply(network, is_conv ? &op_conv_integer : &op_matmul_integer, name,
                    INPUTS(input->outputs[0], integers, input->outputs[2], zero_point));
    if (is_conv) {
        node_copy_attributes(network, value_producer(sums), layer);
    }
    graph_value *floats =
        graph_apply(network, &op_cast, arena_format(memory, "%s_cast", name), INPUTS(sums));
    node_set_int(network, value_producer(floats), "to", PARE_FLOAT32);

    shape per_filter = SHAPE((int64_t)layer_view_of(layer).filters, 1, 1);
    per_filter.rank = integers->tensor.shape.rank - 1;
    graph_value *scales = graph_add_constant(
        network, arena_format(memory, "%s_scale", layer->inputs[1]->name), PARE_FLOAT32,
        plan->scheme->has_one_weight_scale ? (shape){0} : per_filter, rounded->scales);
    scales = graph_apply(network, &op_mul, arena_format(memory, "%s_scales", name),
                         INPUTS(input->outputs[1], scales));
    floats = graph_apply(network, &op_mul, arena_format(memory, "%s_scaled", name),
                         INPUTS(floats, scales));
    if (rounded->biases == NULL) {
        return floats;
    }
    graph_value *biases = graph_add_constant(network, arena_format(memory, "%s_bias", name),
                                             PARE_FLOAT32, per_filter, rounded->biases);
    return graph_apply(network, &op_add, arena_format(memory, "%s_biased", name),
                       INPUTS(floats, biases));
}
