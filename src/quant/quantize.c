/* Writes a plan into its graph: QuantizeLinear and DequantizeLinear nodes, or for dynamic
 * quantization the operators on integers. */
#include "quant/quantize.h"

#include "graph/edit.h"
#include "passes/shapes.h"
#include "quant/gains.h"

#define SIGN_OFFSET 128

static const char *suffixed(graph *network, const char *name, const char *suffix) {
    return arena_format(&network->memory, "%s_%s", name, suffix);
}

graph_value *quant_round_tensor(graph *network, const quant_choices *choices, graph_value *floats,
                                const graph_value *placed_like) {
    const char *name = placed_like->name;
    const byte_grid grid =
        placement_grid(&choices->places, choices->profile, choices->scheme, placed_like);
    const bool is_signed = choices->scheme->has_signed_activations;
    const uint8_t bits = (uint8_t)((int)grid.zero_point - (is_signed ? SIGN_OFFSET : 0));
    graph_value *scale = graph_add_constant(network, suffixed(network, name, "scale"), PARE_FLOAT32,
                                            (shape){0}, &grid.scale);
    graph_value *zero_point =
        graph_add_constant(network, suffixed(network, name, "zero_point"),
                           is_signed ? PARE_INT8 : PARE_UINT8, (shape){0}, &bits);
    graph_value *integers =
        graph_apply(network, &op_quantize_linear, suffixed(network, name, "quantized"),
                    INPUTS(floats, scale, zero_point));
    const uint8_t top = (uint8_t)placement_top(&choices->places, choices->profile, placed_like);
    if (top < UINT8_MAX) {
        graph_value *low = graph_add_constant(network, suffixed(network, name, "bottom"),
                                              PARE_UINT8, (shape){0}, NULL);
        graph_value *high = graph_add_constant(network, suffixed(network, name, "top"), PARE_UINT8,
                                               (shape){0}, &top);
        integers = graph_apply(network, &op_clip, suffixed(network, name, "narrow"),
                               INPUTS(integers, low, high));
    }
    return graph_apply(network, &op_dequantize_linear, suffixed(network, name, "dequantized"),
                       INPUTS(integers, scale, zero_point));
}

static void add_pair(graph *network, const quant_choices *choices, graph_value *value) {
    const bool is_made_as_integer = choices->places.tensors[value->index].is_made_as_integer;
    graph_value *floats = value;
    if (is_made_as_integer && value->is_output) {
        floats = graph_add_value(network, suffixed(network, value->name, "float"));
        for (size_t i = 0; floats != NULL && i < value->producer->output_count; i++) {
            graph_value **output = &value->producer->outputs[i];
            *output = *output == value ? floats : *output;
            floats->producer = value->producer;
        }
    }
    graph_value *restored = quant_round_tensor(network, choices, floats, value);
    if (floats != value) {
        node_replace_output(value_producer(restored), value);
        return;
    }
    for (size_t i = 0; restored != NULL && i < value->consumer_count; i++) {
        graph_node *reader = value->consumers[i];
        for (size_t k = 0; k < reader->input_count; k++) {
            if (reader->inputs[k] == value &&
                (is_made_as_integer || choices->places.runs_in_integers[reader->index])) {
                reader->inputs[k] = restored;
            }
        }
    }
}

static bool are_all_one(const float *numbers, size_t count) {
    size_t same = 0;
    while (same < count && numbers[same] == 1) {
        same++;
    }
    return same == count;
}

/* Gives the quantizer after a tensor's gains a scale for each channel, and takes them out. They
 * stay where floats are read too. */
static void fold_gains(graph *network, const tensor_profile *record, const graph_value *value) {
    graph_node *scaling = value->producer;
    graph_node *quantizer = value_sole_consumer(value);
    const float *gains = gains_of(value);
    if (are_all_one(gains, record->channel_count)) {
        graph_bypass_node(network, scaling, scaling->inputs[0]);
        return;
    }
    if (quantizer == NULL || quantizer->op != &op_quantize_linear) {
        return;
    }
    const shape dims = SHAPE((int64_t)record->channel_count);
    graph_value *scales = graph_add_constant(network, suffixed(network, value->name, "scales"),
                                             PARE_FLOAT32, dims, NULL);
    graph_value *zero_points =
        graph_add_constant(network, suffixed(network, value->name, "zero_points"),
                           op_input(quantizer, 2)->type, dims, NULL);
    for (int64_t i = 0; i < dims.dims[0] && !network->memory.failed; i++) {
        tensor_set(&scales->tensor, i, tensor_get(op_input(quantizer, 1), 0) / gains[i]);
        tensor_set(&zero_points->tensor, i, tensor_get(op_input(quantizer, 2), 0));
    }
    quantizer->inputs[0] = scaling->inputs[0];
    quantizer->inputs[1] = scales;
    quantizer->inputs[2] = zero_points;
    node_set_int(network, quantizer, "axis", record->axis);
}

/* `dims` is that of the scales: one for each index of the axis, or one in all. */
static graph_value *dequantize(graph *network, const char *name, graph_value *integers, shape dims,
                               const float *scales, int zero_point, int axis) {
    if (integers == NULL) {
        return NULL;
    }
    graph_value *zero_points = graph_add_constant(network, suffixed(network, name, "zero_point"),
                                                  integers->tensor.type, dims, NULL);
    for (int64_t i = 0; zero_points != NULL && i < shape_count(&dims); i++) {
        tensor_set(&zero_points->tensor, i, zero_point);
    }
    graph_value *restored =
        graph_apply(network, &op_dequantize_linear, suffixed(network, name, "dequantized"),
                    INPUTS(integers,
                           graph_add_constant(network, suffixed(network, name, "scale"),
                                              PARE_FLOAT32, dims, scales),
                           zero_points));
    if (dims.rank > 0) {
        node_set_int(network, value_producer(restored), "axis", axis);
    }
    return restored;
}

static graph_value *add_bias(graph *network, const quant_choices *choices, const graph_node *layer,
                             shape scale_dims) {
    const rounded_layer *rounded = &choices->layers[layer->index];
    const size_t count = layer_view_of(layer).filters;
    const char *name = node_input(layer, 2) != NULL ? layer->inputs[2]->name
                                                    : suffixed(network, layer->name, "bias");
    if (!scheme_has_integer_biases(choices->scheme)) {
        return graph_add_constant(network, suffixed(network, name, "corrected"), PARE_FLOAT32,
                                  SHAPE((int64_t)count), rounded->biases);
    }
    const float input_scale =
        placement_grid(&choices->places, choices->profile, choices->scheme, layer->inputs[0]).scale;
    float *scales = arena_allocate(&network->memory, count, sizeof *scales);
    graph_value *integers = graph_add_constant(network, suffixed(network, name, "quantized"),
                                               PARE_INT32, SHAPE((int64_t)count), NULL);
    for (size_t i = 0; i < count && !network->memory.failed; i++) {
        scales[i] = input_scale * rounded->scales[i];
        const double steps = rint((double)rounded->biases[i] / scales[i]);
        tensor_set(&integers->tensor, (int64_t)i, CLAMP(steps, -INT32_MAX, INT32_MAX));
    }
    return dequantize(network, name, integers, scale_dims, scales, 0, 0);
}

void quant_replace_parameters(graph *network, const quant_choices *choices, graph_node *layer,
                              const graph_node *rounded_like) {
    const rounded_layer *rounded = &choices->layers[rounded_like->index];
    const shape dims = choices->scheme->has_one_weight_scale
                           ? (shape){0}
                           : SHAPE((int64_t)layer_view_of(rounded_like).filters);
    graph_value *weights = dequantize(
        network, rounded_like->inputs[1]->name, quant_add_integers(network, choices, rounded_like),
        dims, rounded->scales, rounded->zero_point, layer_view_of(rounded_like).filter_axis);
    if (rounded->biases != NULL && layer_view_of(rounded_like).takes_bias) {
        node_set_input(network, layer, 2, add_bias(network, choices, rounded_like, dims));
    }
    node_set_input(network, layer, 1, weights);
}

/* A MatMul's bias is a term of the Add after it. */
static void correct_added_bias(graph *network, const graph_node *layer, const float *corrections) {
    const layer_view view = layer_view_of(layer);
    graph_node *sum =
        view.takes_bias || corrections == NULL ? NULL : layer->outputs[0]->consumers[0];
    graph_value *bias =
        sum == NULL
            ? NULL
            : graph_add_constant(network, suffixed(network, view.bias->name, "corrected"),
                                 PARE_FLOAT32, view.bias->tensor.shape, view.bias->tensor.data);
    for (size_t i = 0; bias != NULL && i < view.filters; i++) {
        ((float *)bias->tensor.data)[i] += corrections[i];
    }
    if (bias != NULL) {
        sum->inputs[sum->inputs[1] == view.bias] = bias;
    }
}

/* Layers that read one tensor share its quantizer. NULL when out of memory. */
static graph_node *quantizer_of(graph *network, graph_value *floats) {
    for (size_t i = 0; i < floats->consumer_count; i++) {
        if (floats->consumers[i]->op == &op_dynamic_quantize_linear) {
            return floats->consumers[i];
        }
    }
    graph_node *node =
        value_producer(graph_apply(network, &op_dynamic_quantize_linear,
                                   suffixed(network, floats->name, "quantized"), INPUTS(floats)));
    node_add_output(network, node,
                    graph_add_value(network, suffixed(network, floats->name, "scale")));
    node_add_output(network, node,
                    graph_add_value(network, suffixed(network, floats->name, "zero_point")));
    if (network->memory.failed) {
        return NULL;
    }
    value_add_consumer(network, floats, node);
    return node;
}

/* MatMulInteger has no transB. */
static void transpose_integers(const quant_choices *choices, const graph_node *layer,
                               tensor *integers) {
    const rounded_layer *rounded = &choices->layers[layer->index];
    const int64_t filters = integers->shape.dims[0];
    const int64_t size = integers->shape.dims[1];
    integers->shape = SHAPE(size, filters);
    for (int64_t i = 0; i < filters * size; i++) {
        ((int8_t *)integers->data)[i % size * filters + i / size] =
            (int8_t)(rounded->integers[i] + rounded->zero_point);
    }
}

/* DynamicQuantizeLinear, ConvInteger or MatMulInteger, Cast, Mul and Add: the form that ONNX
 * Runtime writes and fuses. */
graph_value *quant_add_dynamic_layer(graph *network, const quant_choices *choices,
                                     const graph_node *layer) {
    const char *name = layer->name;
    const rounded_layer *rounded = &choices->layers[layer->index];
    const layer_view view = layer_view_of(layer);
    const graph_node *input = quantizer_of(network, layer->inputs[0]);
    graph_value *integers = quant_add_integers(network, choices, layer);
    if (input == NULL || integers == NULL) {
        return NULL;
    }
    if (!view.has_window && view.filter_axis == 0) {
        transpose_integers(choices, layer, &integers->tensor);
    }
    graph_value *zero_point =
        graph_add_constant(network, suffixed(network, layer->inputs[1]->name, "zero_point"),
                           PARE_INT8, (shape){0}, &(int8_t){(int8_t)rounded->zero_point});
    graph_value *sums =
        graph_apply(network, rules_of(layer)->integer_op, name,
                    INPUTS(input->outputs[0], integers, input->outputs[2], zero_point));
    if (view.has_window) {
        node_copy_attributes(network, value_producer(sums), layer);
    }
    graph_value *floats =
        graph_apply(network, &op_cast, suffixed(network, name, "cast"), INPUTS(sums));
    node_set_int(network, value_producer(floats), "to", PARE_FLOAT32);

    shape per_filter = SHAPE((int64_t)view.filters, 1, 1);
    per_filter.rank = integers->tensor.shape.rank - 1;
    graph_value *scales = graph_add_constant(
        network, suffixed(network, layer->inputs[1]->name, "scale"), PARE_FLOAT32,
        choices->scheme->has_one_weight_scale ? (shape){0} : per_filter, rounded->scales);
    scales = graph_apply(network, &op_mul, suffixed(network, name, "scales"),
                         INPUTS(input->outputs[1], scales));
    floats =
        graph_apply(network, &op_mul, suffixed(network, name, "scaled"), INPUTS(floats, scales));
    if (rounded->biases == NULL) {
        return floats;
    }
    graph_value *biases = graph_add_constant(network, suffixed(network, name, "bias"), PARE_FLOAT32,
                                             per_filter, rounded->biases);
    return graph_apply(network, &op_add, suffixed(network, name, "biased"), INPUTS(floats, biases));
}

/* For the model that the choices was made for, or an inferred clone of it. The choices does not fit
 * that model afterwards. */
static pare_status quant_assemble(model *subject, const quant_choices *choices, pare_error *error) {
    graph *network = subject->graph;
    const size_t node_count = network->node_count;
    for (size_t i = 0; i < node_count; i++) {
        graph_node *node = network->nodes[i];
        if (!choices->places.runs_in_integers[i] || choices->layers[i].integers == NULL) {
            continue;
        }
        if (choices->scheme->is_dynamic) {
            node_replace_output(value_producer(quant_add_dynamic_layer(network, choices, node)),
                                node->outputs[0]);
            node->is_removed = true;
        } else {
            correct_added_bias(network, node, choices->layers[i].biases);
            quant_replace_parameters(network, choices, node, node);
        }
        TRY(graph_check(network, error));
    }
    for (size_t i = 0; i < choices->profile->tensor_count; i++) {
        if (placement_rounds(&choices->places, network->values[i])) {
            add_pair(network, choices, network->values[i]);
        }
    }
    TRY(graph_check(network, error));
    graph_link(network);
    for (size_t i = 0; i < choices->profile->tensor_count && !network->memory.failed; i++) {
        if (choices->profile->tensors[i].has_gains) {
            fold_gains(network, &choices->profile->tensors[i], network->values[i]);
        }
    }
    if (choices->scheme->target != TARGET_TENSORRT && !choices->scheme->is_dynamic) {
        pass_guard_shapes(network);
    }
    TRY(graph_tidy(network, error));
    return model_infer_typical(subject, error);
}

pare_status quant_assemble_copy(const model *subject, const quant_choices *choices,
                                const bool *is_excluded, model *out, pare_error *error) {
    quant_choices own = *choices;
    TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, out, error));
    TRY(model_infer_typical(out, error));
    TRY(quant_place(out->graph, choices->profile, choices->scheme, is_excluded, &own.places,
                    error));
    return quant_assemble(out, &own, error);
}

pare_status quantize_for_timing(model *subject, pare_error *error) {
    quant_profile ranges;
    TRY(quant_prepare(subject, &ranges, error));
    for (size_t i = 0; i < ranges.tensor_count; i++) {
        ranges.tensors[i].range = (value_range){0, 8};
    }
    return quantize_model(subject, &ranges, &(quant_scheme){.is_quiet = true}, NULL, error);
}

pare_status quantize_model(model *subject, const quant_profile *profile, const quant_scheme *scheme,
                           const bool *is_excluded, pare_error *error) {
    quant_choices choices = {.profile = profile, .scheme = scheme};
    TRY(quant_place(subject->graph, profile, scheme, is_excluded, &choices.places, error));
    TRY(quant_round_layers(subject, &choices, NULL, 1, error));
    return quant_assemble(subject, &choices, error);
}
