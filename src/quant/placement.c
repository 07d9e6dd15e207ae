/* Places the quantizers. Other nodes than layers run in integers only on the way from one layer to
 * another, so a model's outputs are decoded and joined in float. There are three forms.
 *
 * The fused form has quantizers where pare, ONNX Runtime and OpenVINO all fuse them: on each input
 * and on the output of every integer node, after any ReLU. It costs a ReLU network little.
 *
 * The lean form rounds only what is stored between layers. A layer's result goes through its
 * activation or its residual sum in float, and the gates of squeeze-and-excite stay in float. It is
 * for networks with other activations, which lose much in the fused form, and for narrow ones.
 *
 * TensorRT fuses up to the next quantizer, and so wants them only on layers' inputs and on the skip
 * connection of a residual sum. */
#include "quant/placement.h"

#include "fuse/chain.h"

typedef struct placer {
    const quant_profile *profile;
    const quant_scheme *scheme;
    quant_placement *places;

    /* By value index. */
    bool *is_wanted;  /* As integers, by a layer or by a node on the way to one. */
    bool *is_offered; /* Floats that can be made as integers at no cost, if a reader takes them. */
} placer;

/* The one tensor of which the node's output is an element-wise function, or NO_RANGE. */
static size_t function_source(const placer *job, const graph_node *node) {
    const tensor_profile *result = profile_of(job->profile, node->outputs[0]);
    if (result->curve.kind != ACTIVATION_NONE) {
        return result->curve_source;
    }
    size_t source = NO_RANGE;
    size_t count = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (value_is_activation(node->inputs[i])) {
            source = node->inputs[i]->index;
            count++;
        }
    }
    const bool is_function = op_is_elementwise(node->op) || node->op == &op_batch_normalization;
    return is_function && count == 1 ? source : NO_RANGE;
}

static bool has_wanted_output(const placer *job, const graph_node *node) {
    bool is_wanted = false;
    for (size_t i = 0; i < node->output_count; i++) {
        is_wanted |= job->is_wanted[node->outputs[i]->index];
    }
    return is_wanted;
}

static bool has_integer_form(const graph_node *node) {
    const quant_rule rule = rules_of(node)->quant_rule;
    return rule == QUANT_OWN_RANGE || rule == QUANT_KEEP_RANGE;
}

static bool stays_in_gate(const placer *job, const graph_value *value) {
    return job->places->is_lean && profile_of(job->profile, value)->is_in_gate;
}

static void want_inputs(const placer *job, const graph_node *node) {
    if (stays_in_gate(job, node->outputs[0])) {
        job->is_wanted[node->inputs[0]->index] |= node->op->pooling == POOLING_AVERAGE;
        return;
    }
    if (!layer_is_quantizable(node) && !has_wanted_output(job, node)) {
        return;
    }
    if (function_source(job, node) != NO_RANGE) {
        job->is_wanted[function_source(job, node)] = true;
    } else if (layer_is_quantizable(node) || has_integer_form(node)) {
        for (size_t i = 0; i < node_data_input_count(node); i++) {
            job->is_wanted[node->inputs[i]->index] = true;
        }
    }
}

static bool is_available(const placer *job, size_t value) {
    return job->places->tensors[value].range != NO_RANGE || job->is_offered[value];
}

static bool can_round(const placer *job, const graph_value *value) {
    return placement_rounds(job->places, value) || profile_of(job->profile, value)->has_range;
}

static void take(const placer *job, const graph_value *value) {
    if (!placement_rounds(job->places, value)) {
        job->places->tensors[value->index] = (tensor_placement){.range = value->index};
    }
}

static void give(const placer *job, const graph_node *node) {
    const graph_value *result = node_clamped_output(node);
    const tensor_placement place = {.range = result->index, .is_made_as_integer = true};
    job->places->tensors[result->index] = place;

    /* A symmetric quantizer cannot do a ReLU's work, and ONNX Runtime fuses only up to one. */
    if (job->scheme->has_symmetric_activations) {
        job->places->tensors[node->outputs[0]->index] = place;
    }
}

/* Whether a convolution makes the later term of a residual sum, which it can then do itself. */
static bool ends_in_sum(const placer *job, const graph_node *node) {
    if (!job->places->is_lean || node == NULL || !job->places->runs_in_integers[node->index] ||
        !layer_is_quantizable(node) || !layer_view_of(node).has_window ||
        layer_view_of(node).is_transposed) {
        return false;
    }
    const graph_node *sum = value_sole_consumer(node->outputs[0]);
    if (sum == NULL || !node_is_residual_add(sum)) {
        return false;
    }
    const graph_node *other = sum->inputs[sum->inputs[0] == node->outputs[0]]->producer;
    return other == NULL || other->index < node->index;
}

/* A dense layer can give floats in every runtime, and logits lose least that way. In the fused form
 * a convolution does so only where one scale would wipe out some of the model's outputs. */
static bool rounds_own_result(const placer *job, const graph_node *layer) {
    const graph_value *value = node_clamped_output(layer);
    const tensor_profile *result = profile_of(job->profile, value);
    if (!layer_view_of(layer).has_window || !result->has_range) {
        return false;
    }
    return job->places->is_lean ? job->is_wanted[value->index] && !result->feeds_only_curve &&
                                      !ends_in_sum(job, layer)
                                : !(result->is_final && profile_is_uneven(result));
}

static void place_layer(const placer *job, const graph_node *node) {
    if (!can_round(job, node->inputs[0])) {
        return;
    }
    job->places->runs_in_integers[node->index] = true;
    take(job, node->inputs[0]);
    if (job->scheme->target == TARGET_TENSORRT) {
        return;
    }
    if (rounds_own_result(job, node)) {
        give(job, node);
    } else {
        job->is_offered[node->outputs[0]->index] = true;
    }
}

/* An activation of a layer's floats is that layer's last step, and ends in its quantizer. */
static void place_function(const placer *job, const graph_node *node) {
    const size_t source = function_source(job, node);
    const graph_value *value = node->outputs[0];
    const tensor_profile *result = profile_of(job->profile, value);
    job->is_offered[value->index] = is_available(job, source);
    if (job->places->is_lean && result->curve.kind != ACTIVATION_NONE && result->has_range &&
        job->is_wanted[value->index] && job->is_offered[source] &&
        job->places->tensors[source].range == NO_RANGE) {
        give(job, node);
    }
}

static void place_skip_connection(const placer *job, const graph_node *node) {
    const graph_node *latest = NULL;
    for (size_t i = 0; i < 2; i++) {
        const graph_node *maker = private_producer(node->inputs[i]);
        if (maker != NULL && job->places->runs_in_integers[maker->index] &&
            layer_is_quantizable(maker) && (latest == NULL || maker->index > latest->index)) {
            latest = maker;
        }
    }
    const graph_value *skip =
        latest == NULL ? NULL : node->inputs[node->inputs[0]->producer == latest];
    if (skip != NULL && can_round(job, skip)) {
        job->places->runs_in_integers[node->index] = true;
        take(job, skip);
    }
}

/* Whether all of a tensor's values are among the Concat's: as they are, split, or resized. */
static bool goes_into(const graph_value *value, const graph_node *concat, int depth) {
    bool is_inside = false;
    for (size_t i = 0; i < value->consumer_count && !is_inside; i++) {
        const graph_node *reader = value->consumers[i];
        bool passes = depth > 0 && (reader->op == &op_split || reader->op == &op_resize);
        for (size_t k = 0; k < reader->output_count && passes; k++) {
            passes = goes_into(reader->outputs[k], concat, depth - 1);
        }
        is_inside = passes || reader == concat;
    }
    return is_inside;
}

/* Parts that get a Concat's range at once are rounded only once, and need no copy. */
static void share_with_parts(const placer *job, const graph *network, const graph_node *node) {
    tensor_placement *tensors = job->places->tensors;
    const size_t whole = node->outputs[0]->index;
    if (node_clamped_output(node) != node->outputs[0] || job->scheme->has_symmetric_activations) {
        return;
    }
    tensors[whole].is_only_moved = true;
    for (size_t i = 0; i < node->input_count; i++) {
        const graph_value *part = node->inputs[i];
        const size_t range = tensors[part->index].range;
        if (value_sole_consumer(part) == node && range == part->index) {
            tensors[part->index].range = whole;
        } else if (job->places->is_lean && job->scheme->shares_ranges &&
                   goes_into(network->values[range], node, 1)) {
            for (size_t k = 0; k < network->value_count; k++) {
                tensors[k].range = tensors[k].range == range ? whole : tensors[k].range;
            }
        }
        tensors[whole].is_only_moved &= tensors[part->index].range == whole;
    }
}

/* Whether an integer node reads this input as floats. */
static bool comes_as_floats(const placer *job, const graph_node *node, const graph_value *input) {
    return ends_in_sum(job, input->producer) ||
           (stays_in_gate(job, input) && rules_of(node)->scale_rule == SCALE_MULTIPLIES);
}

static void place_between_layers(const placer *job, const graph *network, const graph_node *node) {
    const bool keeps_range = rules_of(node)->quant_rule == QUANT_KEEP_RANGE;
    bool is_integer = has_integer_form(node) && has_wanted_output(job, node) &&
                      (keeps_range || can_round(job, node_clamped_output(node)));
    for (size_t i = 0; i < node_data_input_count(node) && is_integer; i++) {
        const graph_value *input = node->inputs[i];
        is_integer = comes_as_floats(job, node, input) ||
                     (is_available(job, input->index) && can_round(job, input));
    }
    if (!is_integer) {
        return;
    }
    job->places->runs_in_integers[node->index] = true;
    for (size_t i = 0; i < node_data_input_count(node); i++) {
        if (!comes_as_floats(job, node, node->inputs[i])) {
            take(job, node->inputs[i]);
        }
    }
    for (size_t i = 0; i < node->output_count && keeps_range; i++) {
        job->places->tensors[node->outputs[i]->index] =
            (tensor_placement){.range = job->places->tensors[node->inputs[0]->index].range,
                               .is_made_as_integer = true,
                               .is_only_moved = true};
    }
    if (!keeps_range) {
        give(job, node);
    }
    if (rules_of(node)->move_rule == MOVE_JOINS) {
        share_with_parts(job, network, node);
    }
}

/* The engine rounds these as it packs them, so the layers before stay as they are. */
static void place_attention(const placer *job, const graph_node *node) {
    for (size_t i = 0; i < node->input_count; i++) {
        if (node->inputs[i] != NULL &&
            profile_of(job->profile, node->inputs[i])->is_rounded_for_attention) {
            job->places->runs_in_integers[node->index] = true;
            take(job, node->inputs[i]);
        }
    }
}

static void place_node(const placer *job, const graph *network, const graph_node *node) {
    if (node_is_in_tail(node) || stays_in_gate(job, node->outputs[0])) {
        return;
    }
    if (layer_is_quantizable(node)) {
        place_layer(job, node);
    } else if (job->scheme->target == TARGET_TENSORRT) {
        if (node_is_residual_add(node)) {
            place_skip_connection(job, node);
        }
    } else if (node->op->count_macs != NULL) {
        place_attention(job, node);
    } else if (function_source(job, node) != NO_RANGE) {
        place_function(job, node);
    } else if (!profile_of(job->profile, node->outputs[0])->is_inside_curve) {
        place_between_layers(job, network, node);
    }
}

pare_status quant_place(graph *network, const quant_profile *profile, const quant_scheme *scheme,
                        const bool *is_excluded, quant_placement *out, pare_error *error) {
    arena *memory = &network->memory;
    *out = (quant_placement){
        .runs_in_integers = arena_allocate(memory, network->node_count, sizeof(bool)),
        .tensors = arena_allocate(memory, network->value_count, sizeof(tensor_placement)),
        .is_lean = scheme->target == TARGET_CPU && !scheme->is_dynamic &&
                   (scheme->is_fast || profile->has_inner_curves)};
    const placer job = {profile, scheme, out,
                        arena_allocate(memory, network->value_count, sizeof(bool)),
                        arena_allocate(memory, network->value_count, sizeof(bool))};
    TRY(graph_check(network, error));
    for (size_t i = 0; i < network->value_count; i++) {
        out->tensors[i].range = NO_RANGE;
    }
    for (size_t i = network->node_count; i-- > 0;) {
        if (is_excluded == NULL || !is_excluded[i]) {
            want_inputs(&job, network->nodes[i]);
        }
    }
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        if (is_excluded != NULL && is_excluded[i]) {
            continue;
        }
        if (scheme->is_dynamic) {
            out->runs_in_integers[i] =
                layer_is_quantizable(node) && rules_of(node)->integer_op != NULL;
        } else {
            place_node(&job, network, node);
        }
    }
    return PARE_OK;
}

bool layer_gains_by_narrowing(const quant_profile *profile, const graph_node *layer) {
    return !layer_is_depthwise(layer) && profile_of(profile, layer->outputs[0])->pixel_count > 1;
}

int placement_weight_limit(const quant_placement *places, const quant_profile *profile,
                           const quant_scheme *scheme, const graph_node *layer) {
    const graph_value *input = layer->inputs[0];
    const bool is_narrow = placement_rounds(places, input) &&
                           placement_top(places, profile, input) < UINT8_MAX &&
                           layer_gains_by_narrowing(profile, layer);
    return is_narrow ? placement_record(places, profile, input)->narrow_weight_limit
                     : scheme_weight_limit(scheme);
}
