/* Finds each tensor's channels, and the activations among the nodes. */
#include "quant/profile.h"

#include "compiler/upsampling.h"
#include "fuse/curve.h"
#include "graph/measure.h"
#include "passes/dense.h"
#include "passes/shrink.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define UNEVEN_RATIO 16

/* Postponed upsampling adds sums and roundings, and so must leave at most this share of the MACs.
 */
#define POSTPONED_SHARE 0.8

bool layer_is_quantizable(const graph_node *node) {
    if (layer_weights(node) == NULL || rules_of(node)->quant_rule != QUANT_WEIGHTED ||
        !value_is_activation(node->inputs[0]) || node_is_in_tail(node)) {
        return false;
    }
    const layer_view layer = layer_view_of(node);
    return layer.is_plain && layer.has_plain_bias;
}

graph_value *node_clamped_output(const graph_node *node) {
    const graph_node *next = value_sole_consumer(node->outputs[0]);
    float low;
    float high;
    const bool clamps = next != NULL && !node_is_in_tail(next) &&
                        rules_of(next)->quant_rule == QUANT_CLAMP &&
                        clamp_bounds(next, &low, &high);
    return (clamps ? next : node)->outputs[0];
}

channel_statistics profile_channel(const tensor_profile *record, size_t channel) {
    if (record->channels != NULL) {
        return record->channels[channel];
    }
    const float deviation = (record->range.high - record->range.low) / 16;
    return (channel_statistics){.variance = deviation > 0 ? deviation * deviation : 1, .active = 1};
}

double profile_mean_square(const tensor_profile *record) {
    double sum = 0;
    for (size_t i = 0; i < record->channel_count; i++) {
        const channel_statistics channel = profile_channel(record, i);
        sum += (double)channel.mean * channel.mean + channel.variance;
    }
    return sum / (double)record->channel_count;
}

bool profile_is_uneven(const tensor_profile *record) {
    float least = INFINITY;
    value_range whole = {0, 0};
    for (size_t i = 0; record->channels != NULL && i < record->channel_count; i++) {
        const channel_statistics *channel = &record->channels[i];
        const float width = fmaxf(channel->high, 0) - fminf(channel->low, 0);
        least = width > 0 ? fminf(least, width) : least;
        whole = (value_range){fminf(whole.low, channel->low), fmaxf(whole.high, channel->high)};
    }
    return least * UNEVEN_RATIO < whole.high - whole.low;
}

static bool node_splits(const graph_node *node) {
    return node_only_moves(node) && node->output_count > 1;
}

channel_route profile_route(const quant_profile *profile, const graph_node *node, size_t input,
                            size_t output) {
    const graph_value *value = node->inputs[input];
    const tensor_profile *from = profile_of(profile, value);
    const tensor_profile *to = profile_of(profile, node->outputs[output]);
    const shape *dims = &node->outputs[output]->tensor.shape;
    channel_route route = {.count = from->channel_count, .repeat = 1};
    if (from->axis == NO_AXIS || to->axis == NO_AXIS) {
        return (channel_route){0};
    }
    if (node_splits(node)) {
        for (size_t i = 0; i < output && op_axis(node, 0, dims->rank) == from->axis; i++) {
            route.first += (size_t)node->outputs[i]->tensor.shape.dims[from->axis];
        }
        route.count = to->channel_count;
        return from->axis == to->axis ? route : (channel_route){0};
    }
    if (node->op->is_view && to->axis == dims->rank - 1 &&
        shape_product(&value->tensor.shape, 0, from->axis) == shape_product(dims, 0, to->axis)) {
        route.repeat = to->channel_count / MAX(from->channel_count, 1);
        return route;
    }
    const axis_route moved = node_route_axis(node, input, from->axis);
    route.offset = (size_t)moved.offset;
    const bool fits = output == 0 && moved.axis == to->axis && moved.offset >= 0 &&
                      route.offset + from->channel_count <= to->channel_count;
    return fits ? route : (channel_route){0};
}

static int channel_axis_of(const quant_profile *profile, const graph_value *value) {
    const graph_node *maker = value->producer;
    if (maker != NULL && layer_is_quantizable(maker)) {
        return layer_view_of(maker).channel_axis;
    }
    int axis =
        maker != NULL && node_splits(maker) ? profile_of(profile, maker->inputs[0])->axis : NO_AXIS;
    for (size_t i = 0; maker != NULL && i < maker->input_count && maker->outputs[0] == value; i++) {
        const graph_value *input = maker->inputs[i];
        if (axis == NO_AXIS && value_is_activation(input)) {
            axis = node_route_axis(maker, i, profile_of(profile, input)->axis).axis;
        }
    }
    for (size_t i = 0; i < value->consumer_count; i++) {
        if (layer_is_quantizable(value->consumers[i])) {
            axis = layer_view_of(value->consumers[i]).channel_axis;
        }
    }
    return axis;
}

static void describe_tensors(quant_profile *profile, graph_value *const *values, size_t count) {
    for (size_t i = 0; i < count; i++) {
        const graph_value *value = values[i];
        const shape *dims = &value->tensor.shape;
        if (!value_is_activation(value) || shape_count(dims) == 0) {
            continue;
        }
        tensor_profile *record = profile_of(profile, value);
        record->axis = channel_axis_of(profile, value);
        record->channel_count = record->axis == NO_AXIS ? 1 : (size_t)dims->dims[record->axis];
        const int64_t items = record->axis > 0 ? dims->dims[0] : 1;
        record->pixel_count =
            (double)shape_count(dims) / (double)items / (double)record->channel_count;
        const graph_node *maker = value->producer;
        const bool is_clamped =
            maker != NULL && maker->outputs[0] == value && node_clamped_output(maker) != value;
        record->has_range = record->is_observed = !record->is_inside_curve && !is_clamped;
    }
}

static void find_curve(quant_profile *profile, const graph_node *node) {
    tensor_profile *result = profile_of(profile, node->outputs[0]);
    curve part;
    if (result->is_inside_curve || !value_is_activation(node->outputs[0]) ||
        !curve_like_activation(node, &part, &result->curve)) {
        return;
    }
    result->curve_source = part.source->index;
    profile_of(profile, part.source)->feeds_only_curve = part.is_private;
    for (size_t i = 1; i < part.node_count; i++) {
        profile_of(profile, part.nodes[i]->outputs[0])->is_inside_curve = true;
    }
}

static void mark_inputs_before_layers(quant_profile *profile, const graph_node *node) {
    bool is_final = node->op->count_macs == NULL;
    for (size_t i = 0; i < node->output_count; i++) {
        is_final &= profile_of(profile, node->outputs[i])->is_final;
    }
    for (size_t i = 0; i < node->input_count && !node->op->reads_only_shapes; i++) {
        if (node->inputs[i] != NULL) {
            profile_of(profile, node->inputs[i])->is_final &= is_final;
        }
    }
}

static bool has_one_pixel(const quant_profile *profile, const graph_value *value) {
    return value_is_activation(value) && profile_of(profile, value)->axis != NO_AXIS &&
           profile_of(profile, value)->pixel_count == 1;
}

/* A gate is followed back from the product that applies it. */
static void mark_gate_inputs(quant_profile *profile, const graph_node *node) {
    const tensor_profile *result = profile_of(profile, node->outputs[0]);
    const bool applies_gate =
        rules_of(node)->scale_rule == SCALE_MULTIPLIES && result->pixel_count > 1;
    for (size_t i = 0; i < node->input_count && (applies_gate || result->is_in_gate); i++) {
        if (has_one_pixel(profile, node->inputs[i])) {
            profile_of(profile, node->inputs[i])->is_in_gate = true;
        }
    }
}

static pare_status check_layers(const graph *network, pare_error *error) {
    if (graph_is_quantized(network)) {
        return error_set(error, PARE_UNSUPPORTED, "it is quantized already");
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (layer_is_quantizable(network->nodes[i])) {
            return PARE_OK;
        }
    }
    return error_set(error, PARE_UNSUPPORTED,
                     "it has no convolution or dense layer with constant weights");
}

pare_status quant_prepare(model *subject, quant_profile *out, pare_error *error) {
    TRY(pass_shrink(subject, error));

    /* Caches hold these fingerprints, so they are taken before any rewrite that only the quantizer
     * needs. */
    *out = (quant_profile){.network = network_fingerprint(subject),
                           .preprocessing = preprocess_fingerprint(&subject->preprocess)};
    TRY(pass_make_dense_layers_plain(subject, error));
    graph *network = subject->graph;
    TRY(check_layers(network, error));
    out->tensor_count = network->value_count;
    out->tensors = arena_allocate(&network->memory, out->tensor_count, sizeof *out->tensors);
    if (out->tensors == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->value_count; i++) {
        out->tensors[i] =
            (tensor_profile){.name = network->values[i]->name, .axis = NO_AXIS, .is_final = true};
    }
    for (size_t i = network->node_count; i-- > 0;) {
        find_curve(out, network->nodes[i]);
        mark_inputs_before_layers(out, network->nodes[i]);
    }
    describe_tensors(out, network->inputs, network->input_count);
    for (size_t i = 0; i < network->node_count; i++) {
        describe_tensors(out, network->nodes[i]->outputs, network->nodes[i]->output_count);
    }
    for (size_t i = network->node_count; i-- > 0;) {
        const tensor_profile *result = profile_of(out, network->nodes[i]->outputs[0]);
        out->has_inner_curves |= result->curve.kind != ACTIVATION_NONE && !result->is_final;
        mark_gate_inputs(out, network->nodes[i]);
    }
    return PARE_OK;
}

pare_status quant_postpone_upsampling(model *subject, quant_profile *profile, pare_error *error) {
    const graph *network = subject->graph;
    bool has_resize = false;
    for (size_t i = 0; i < network->node_count; i++) {
        has_resize |= network->nodes[i]->op == &op_resize;
    }
    if (!has_resize) {
        return PARE_OK;
    }
    model trial;
    pare_status status;
    TRY_OR_DONE(model_clone(subject, CLONE_COPY_CONSTANTS, &trial, error));
    TRY_OR_DONE(model_infer_typical(&trial, error));
    TRY_OR_DONE(upsampling_postpone(trial.graph, error));
    if ((double)graph_measure(trial.graph).macs <
        POSTPONED_SHARE * (double)graph_measure(network).macs) {
        TRY_OR_DONE(upsampling_postpone(subject->graph, error));
        status = quant_prepare(subject, profile, error);
    }
done:
    model_release(&trial);
    return status;
}

bool node_sets_scale(const quant_profile *profile, const graph_node *node) {
    const tensor_profile *result = profile_of(profile, node->outputs[0]);
    const int axis = node->op == &op_layer_normalization ? op_output(node)->shape.rank - 1 : 1;
    bool fits = rules_of(node)->scale_rule == SCALE_IS_SET && result->axis == axis;
    for (size_t i = 1; i < MIN(node->input_count, 3) && fits; i++) {
        fits = node->inputs[i] == NULL ||
               (value_is_constant(node->inputs[i]) &&
                shape_equal(&op_input(node, i)->shape, &SHAPE((int64_t)result->channel_count)));
    }
    return fits;
}

bool layer_reads_channels(const quant_profile *profile, const graph_node *node) {
    return profile_of(profile, node->inputs[0])->axis == layer_view_of(node).channel_axis;
}

channel_statistics *layer_input_statistics(const quant_profile *profile, const graph_node *node,
                                           arena *memory) {
    const layer_view layer = layer_view_of(node);
    tensor_profile input = *profile_of(profile, node->inputs[0]);
    input.channels = layer_reads_channels(profile, node) ? input.channels : NULL;
    channel_statistics *all = arena_allocate(memory, layer_input_count(&layer), sizeof *all);
    for (size_t i = 0; all != NULL && i < layer_input_count(&layer); i++) {
        all[i] = profile_channel(&input, i);
    }
    return all;
}
