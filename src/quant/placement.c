/* Puts quantizers where pare, ONNX Runtime and OpenVINO all fuse them: on each input and on the
 * output of every integer node, after any ReLU. */
#include "quant/placement.h"

#include "graph/rules.h"
#include "passes/simplify.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

static bool has_range(const quant_placement *places, const graph_value *value) {
    return places->tensors[value->index].range != NO_RANGE;
}

static void observe(quant_placement *places, const graph_value *value, bool is_made_as_integer) {
    places->tensors[value->index] = (tensor_placement){places->observed_count, is_made_as_integer};
    places->observed[places->observed_count++] = value->name;
}

static bool is_quantizable_layer(const graph_node *node) {
    const graph_value *weights = layer_weights(node);
    if (weights == NULL || value_is_constant(node->inputs[0]) ||
        node_float(node, "alpha", 1) != 1 || node_float(node, "beta", 1) != 1 ||
        (node->op != &op_conv && weights->tensor.shape.rank != 2)) {
        return false;
    }
    const graph_value *bias = node_input(node, 2);
    int64_t filters = weights->tensor.shape.dims[rules_of(node)->filter_axis(node)];
    return bias == NULL ||
           (value_is_constant(bias) && shape_equal(&bias->tensor.shape, &SHAPE(filters)));
}

static bool has_integer_inputs(const quant_placement *places, const graph_node *node) {
    size_t count = rules_of(node)->quant_rule == QUANT_KEEP_RANGE ? 1 : node->input_count;
    bool has_all = true;
    for (size_t i = 0; i < count; i++) {
        has_all &= node->inputs[i] != NULL && has_range(places, node->inputs[i]);
    }
    return has_all;
}

/* A dense layer can give floats in every runtime, and logits lose least that way. */
static bool may_give_floats(const graph_node *node, const graph_value *result) {
    bool is_wanted_as_floats = rules_of(node)->quant_rule == QUANT_WEIGHTED && node->op != &op_conv;
    for (size_t i = 0; i < result->consumer_count; i++) {
        is_wanted_as_floats &= rules_of(result->consumers[i])->quant_rule == QUANT_FLOAT;
    }
    return is_wanted_as_floats;
}

static void place_node(quant_placement *places, const graph_node *node) {
    quant_rule rule = rules_of(node)->quant_rule;
    bool is_integer = rule == QUANT_WEIGHTED ? is_quantizable_layer(node)
                                             : rule != QUANT_FLOAT && rule != QUANT_CLAMP &&
                                                   has_integer_inputs(places, node);
    if (!is_integer) {
        return;
    }
    places->runs_in_integers[node->index] = true;
    const graph_value *result = node->outputs[0];
    if (rule == QUANT_KEEP_RANGE) {
        places->tensors[result->index] =
            (tensor_placement){places->tensors[node->inputs[0]->index].range, true};
        return;
    }
    if (!has_range(places, node->inputs[0])) {
        observe(places, node->inputs[0], false);
    }
    const graph_node *next = value_sole_consumer(result);
    float low;
    float high;
    if (next != NULL && rules_of(next)->quant_rule == QUANT_CLAMP &&
        clamp_bounds(next, &low, &high)) {
        result = next->outputs[0];
    }
    if (!may_give_floats(node, result)) {
        observe(places, result, true);
    }
}

static void hash_text(XXH3_state_t *state, const char *text) {
    XXH3_128bits_update(state, text, strlen(text) + 1);
}

static void hash_tensor(XXH3_state_t *state, const tensor *content) {
    hash_text(state, shape_text(&content->shape).text);
    XXH3_128bits_update(state, content->data, tensor_bytes(content));
}

/* Constants count by content and not by name, so a model and its export agree. */
static void take_fingerprint(const model *subject, char text[33]) {
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    for (size_t i = 0; i < subject->graph->node_count; i++) {
        const graph_node *node = subject->graph->nodes[i];
        hash_text(&state, node->op->name);
        hash_text(&state, node->outputs[0]->name);
        for (size_t k = 0; k < node->input_count; k++) {
            if (value_is_constant(node->inputs[k])) {
                hash_tensor(&state, &node->inputs[k]->tensor);
            } else if (node->inputs[k] != NULL) {
                hash_text(&state, node->inputs[k]->name);
            }
        }
        for (size_t k = 0; k < node->attribute_count; k++) {
            hash_text(&state, node->attributes[k].name);
            hash_tensor(&state, &node->attributes[k].value);
        }
    }
    XXH3_128bits_update(&state, subject->preprocess.mean,
                        subject->preprocess.channels * sizeof(float));
    XXH3_128bits_update(&state, subject->preprocess.scale,
                        subject->preprocess.channels * sizeof(float));
    XXH128_hash_t digest = XXH3_128bits_digest(&state);
    snprintf(text, 33, "%016" PRIx64 "%016" PRIx64, digest.high64, digest.low64);
}

pare_status quant_prepare(model *subject, const name_map *float_nodes, quant_placement *out,
                          pare_error *error) {
    TRY(pass_simplify(subject, error));
    graph *network = subject->graph;
    arena *memory = &network->memory;
    *out = (quant_placement){
        .runs_in_integers = arena_allocate(memory, network->node_count, sizeof(bool)),
        .tensors = arena_allocate(memory, network->value_count, sizeof(tensor_placement)),
        .observed = arena_allocate(memory, network->value_count, sizeof(char *))};
    if (out->runs_in_integers == NULL || out->tensors == NULL || out->observed == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < network->value_count; i++) {
        out->tensors[i].range = NO_RANGE;
    }
    for (size_t i = 0; i < network->node_count; i++) {
        if (network->nodes[i]->op == &op_dequantize_linear) {
            return error_set(error, PARE_UNSUPPORTED, "it is quantized already");
        }
        if (float_nodes == NULL || name_map_get(float_nodes, network->nodes[i]->name) == NULL) {
            place_node(out, network->nodes[i]);
        }
    }
    if (out->observed_count == 0) {
        return error_set(error, PARE_UNSUPPORTED, "it has no convolution or dense layer");
    }
    take_fingerprint(subject, out->fingerprint);
    return PARE_OK;
}
