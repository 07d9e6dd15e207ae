/* Places the quantizers. For CPUs, quantizers go where pare, ONNX Runtime and OpenVINO all fuse
 * them: on each input and on the output of every integer node, after any ReLU. Other nodes than
 * layers run in integers only on the way from one layer to another, so a model's outputs are
 * decoded and joined in float.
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

static void want_inputs(const placer *job, const graph_node *node) {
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
        job->places->tensors[value->index] = (tensor_placement){value->index, false};
    }
}

static void give(const placer *job, const graph_node *node) {
    const graph_value *result = node_clamped_output(node);
    const tensor_placement place = {result->index, true};
    job->places->tensors[result->index] = place;

    /* A symmetric quantizer cannot do a ReLU's work, and ONNX Runtime fuses only up to one. */
    if (job->scheme->has_symmetric_activations) {
        job->places->tensors[node->outputs[0]->index] = place;
    }
}

/* A dense layer can give floats in every runtime, and logits lose least that way. A convolution
 * does so only where one scale would wipe out some of the model's outputs. */
static void place_layer(const placer *job, const graph_node *node) {
    if (!can_round(job, node->inputs[0])) {
        return;
    }
    job->places->runs_in_integers[node->index] = true;
    take(job, node->inputs[0]);
    const tensor_profile *result = profile_of(job->profile, node_clamped_output(node));
    if (job->scheme->target == TARGET_TENSORRT) {
        return;
    }
    if (layer_view_of(node).has_window && result->has_range &&
        !(result->is_final && profile_is_uneven(result))) {
        give(job, node);
    } else {
        job->is_offered[node->outputs[0]->index] = true;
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

/* Parts that are made for a Concat alone get its range at once, and so are rounded only once. */
static void share_with_parts(const placer *job, const graph_node *node) {
    for (size_t i = 0; i < node->input_count && node_clamped_output(node) == node->outputs[0];
         i++) {
        const graph_value *part = node->inputs[i];
        tensor_placement *place = &job->places->tensors[part->index];
        if (value_sole_consumer(part) == node && place->range == part->index &&
            !job->scheme->has_symmetric_activations) {
            place->range = node->outputs[0]->index;
        }
    }
}

static void place_between_layers(const placer *job, const graph_node *node) {
    const bool keeps_range = rules_of(node)->quant_rule == QUANT_KEEP_RANGE;
    bool is_integer = has_integer_form(node) && has_wanted_output(job, node) &&
                      (keeps_range || can_round(job, node_clamped_output(node)));
    for (size_t i = 0; i < node_data_input_count(node) && is_integer; i++) {
        is_integer = is_available(job, node->inputs[i]->index) && can_round(job, node->inputs[i]);
    }
    if (!is_integer) {
        return;
    }
    job->places->runs_in_integers[node->index] = true;
    for (size_t i = 0; i < node_data_input_count(node); i++) {
        take(job, node->inputs[i]);
    }
    for (size_t i = 0; i < node->output_count && keeps_range; i++) {
        job->places->tensors[node->outputs[i]->index] =
            (tensor_placement){job->places->tensors[node->inputs[0]->index].range, true};
    }
    if (!keeps_range) {
        give(job, node);
    }
    if (rules_of(node)->move_rule == MOVE_JOINS) {
        share_with_parts(job, node);
    }
}

static void place_node(const placer *job, const graph_node *node) {
    if (node_is_in_tail(node)) {
        return;
    }
    if (layer_is_quantizable(node)) {
        place_layer(job, node);
    } else if (job->scheme->target == TARGET_TENSORRT) {
        if (node_is_residual_add(node)) {
            place_skip_connection(job, node);
        }
    } else if (function_source(job, node) != NO_RANGE) {
        job->is_offered[node->outputs[0]->index] = is_available(job, function_source(job, node));
    } else if (!profile_of(job->profile, node->outputs[0])->is_inside_curve) {
        place_between_layers(job, node);
    }
}

pare_status quant_place(graph *network, const quant_profile *profile, const quant_scheme *scheme,
                        const bool *is_excluded, quant_placement *out, pare_error *error) {
    arena *memory = &network->memory;
    *out = (quant_placement){
        .runs_in_integers = arena_allocate(memory, network->node_count, sizeof(bool)),
        .tensors = arena_allocate(memory, network->value_count, sizeof(tensor_placement))};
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
            place_node(&job, node);
        }
    }
    return PARE_OK;
}
