/* Estimates or measures each layer's quantization error. To measure all layers in one pass, each
 * gets a quantized twin beside it in the float model. */
#include "quant/layer_errors.h"

#include "graph/edit.h"
#include "ops/op.h"
#include "quant/quantize.h"
#include "quant/statistics.h"

#define MEASURED_IMAGES 8

static bool is_integer_layer(const quant_choices *choices, size_t index) {
    return choices->places.runs_in_integers[index] && choices->layers[index].integers != NULL;
}

static double relative_error(double noise, const tensor_profile *result) {
    return noise == 0 ? 0 : sqrt(noise / fmax(profile_mean_square(result), noise));
}

/* Of an element that is not zero. A dynamic range is guessed from the channels' spread. */
static double rounding_noise(const quant_choices *choices, const graph_value *value) {
    const double step =
        placement_rounds(&choices->places, value)
            ? placement_grid(&choices->places, choices->profile, choices->scheme, value).scale
            : 16 * sqrt(profile_mean_square(profile_of(choices->profile, value))) / UINT8_MAX;
    return step * step / 12;
}

static double estimate(const quant_choices *choices, const graph_node *node, arena *scratch) {
    const layer_view layer = layer_view_of(node);
    const graph_value *result = node_clamped_output(node);
    const tensor_profile *record = profile_of(choices->profile, result);
    const channel_statistics *inputs = layer_input_statistics(choices->profile, node, scratch);
    const double input_noise = rounding_noise(choices, node->inputs[0]);
    const double output_noise =
        placement_rounds(&choices->places, result) ? rounding_noise(choices, result) : 0;
    double noise = 0;
    double power = 0;
    for (size_t filter = 0; filter < layer.filters && inputs != NULL; filter++) {
        double own = choices->layers[node->index].noise + output_noise;
        for (size_t channel = 0; channel < layer.channels; channel++) {
            const float *kernel = layer.weights + layer_kernel_at(&layer, filter, channel);
            const channel_statistics *input =
                &inputs[layer_first_channel(&layer, filter) + channel];
            for (size_t tap = 0; tap < layer.taps; tap++) {
                own += kernel[tap] * kernel[tap] * input_noise * input->active;
                power += kernel[tap] * kernel[tap] * input->variance;
            }
        }
        noise += own * profile_channel(record, filter % record->channel_count).active;
    }
    return record->range.low < record->range.high
               ? relative_error(noise / (double)layer.filters, record)
               : sqrt(noise / fmax(power, fmax(noise, LEAST_SCALE)));
}

static graph_value *copy_node(graph *network, const graph_node *pattern, graph_value *input) {
    graph_value *output =
        graph_apply(network, pattern->op, pattern->name, pattern->inputs, pattern->input_count);
    node_copy_attributes(network, value_producer(output), pattern);
    node_set_input(network, value_producer(output), 0, input);
    return output;
}

/* The result of the activation that alone reads a value, or else the value. An error that the
 * activation flattens, as SiLU does far below zero, is none. */
static graph_value *activated(const graph *network, const quant_profile *profile,
                              graph_value *value) {
    for (size_t i = 0; i < profile->tensor_count && profile_of(profile, value)->feeds_only_curve;
         i++) {
        const tensor_profile *record = &profile->tensors[i];
        if (record->curve.kind != ACTIVATION_NONE && record->curve_source == value->index &&
            !record->is_inside_curve) {
            return network->values[i];
        }
    }
    return value;
}

/* Repeats the few nodes from `source` to `value`, on the twin. */
static graph_value *repeat_on_twin(graph *network, graph_value *value, const graph_value *source,
                                   graph_value *twin) {
    if (value == source || !value_is_activation(value)) {
        return value == source ? twin : value;
    }
    const graph_node *pattern = value->producer;
    graph_value *copy = copy_node(network, pattern, pattern->inputs[0]);
    for (size_t i = 0; i < pattern->input_count; i++) {
        node_set_input(network, value_producer(copy), i,
                       repeat_on_twin(network, pattern->inputs[i], source, twin));
    }
    return copy;
}

/* Returns the twin's result less the layer's. */
static graph_value *add_twin(graph *network, const quant_choices *choices, const graph_node *layer,
                             graph_value *result) {
    graph_value *clamped = node_clamped_output(layer);
    graph_value *twin;
    if (choices->scheme->is_dynamic) {
        twin = quant_add_dynamic_layer(network, choices, layer);
    } else {
        twin = copy_node(network, layer,
                         quant_round_tensor(network, choices, layer->inputs[0], layer->inputs[0]));
        quant_replace_parameters(network, choices, value_producer(twin), layer);
    }
    twin = repeat_on_twin(network, clamped, layer->outputs[0], twin);
    if (placement_rounds(&choices->places, clamped)) {
        twin = quant_round_tensor(network, choices, twin, clamped);
    }
    twin = repeat_on_twin(network, result, clamped, twin);
    if (result != clamped && choices->places.tensors[result->index].is_made_as_integer) {
        twin = quant_round_tensor(network, choices, twin, result);
    }
    return graph_apply(network, &op_sub, "difference", INPUTS(twin, result));
}

static pare_status measure(model *copy, const quant_choices *choices, const sample_source *source,
                           int thread_count, double *errors, pare_error *error) {
    TRY(model_infer_typical(copy, error));
    graph *network = copy->graph;
    const size_t node_count = network->node_count;

    /* For each node, its result and then the difference. */
    tensor_profile *records = arena_allocate(&network->memory, 2 * node_count, sizeof *records);
    tensor_profile **observed =
        arena_allocate(&network->memory, 2 * node_count, sizeof(tensor_profile *));
    size_t count = 0;
    for (size_t i = 0; i < node_count && !network->memory.failed; i++) {
        if (is_integer_layer(choices, i)) {
            graph_value *result =
                activated(network, choices->profile, node_clamped_output(network->nodes[i]));
            const graph_value *difference = add_twin(network, choices, network->nodes[i], result);
            records[2 * i] = records[2 * i + 1] = *profile_of(choices->profile, result);
            records[2 * i + 1].name = difference == NULL ? NULL : difference->name;
            observed[count++] = &records[2 * i];
            observed[count++] = &records[2 * i + 1];
        }
    }
    TRY(graph_check(network, error));
    thinned_source few;
    thinned_source_init(&few, source, MEASURED_IMAGES);
    const statistics_request request = {.tensors = observed,
                                        .tensor_count = count,
                                        .source = &few.source,
                                        .thread_count = thread_count};
    TRY(statistics_gather(copy, &request, &network->memory, &(size_t){0}, error));
    for (size_t i = 0; i < node_count; i++) {
        if (is_integer_layer(choices, i)) {
            const tensor_profile *difference = &records[2 * i + 1];
            errors[i] = difference->has_range
                            ? relative_error(profile_mean_square(difference), &records[2 * i])
                            : 1;
        }
    }
    return PARE_OK;
}

pare_status quant_layer_errors(const model *subject, const quant_choices *choices,
                               const sample_source *source, int thread_count, double *errors,
                               pare_error *error) {
    if (source != NULL) {
        model copy;
        TRY(model_clone(subject, CLONE_SHARE_CONSTANTS, &copy, error));
        const pare_status status = measure(&copy, choices, source, thread_count, errors, error);
        model_release(&copy);
        return status;
    }
    arena scratch = {0};
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        if (is_integer_layer(choices, i)) {
            errors[i] = estimate(choices, subject->graph->nodes[i], &scratch);
        }
    }
    const bool has_failed = scratch.failed;
    arena_release(&scratch);
    return has_failed ? error_out_of_memory(error) : PARE_OK;
}
