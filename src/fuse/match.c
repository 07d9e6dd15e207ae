/* Covers a graph with matches. It goes from the last node back, so that each match can take in the
 * longest chain before it. */
#include "fuse/match.h"

#include "ops/infer.h"
#include "ops/op.h"

#include <string.h>

typedef struct value_demand {
    bool is_read; /* By a match, or as an output of the graph. */
    bool is_made;
} value_demand;

static bool has_known_inputs(const graph_node *node) {
    bool is_known = !node_is_in_tail(node) && op_output(node)->data == NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        is_known &= node->inputs[i] == NULL || node->inputs[i]->tensor.data != NULL;
    }
    return is_known;
}

static bool has_empty_tensor(const graph_node *node) {
    const tensor *first = op_input(node, 0);
    return shape_count(&op_output(node)->shape) == 0 || first == NULL ||
           shape_count(&first->shape) == 0;
}

static bool dequantizes_for_layers(const graph_node *node) {
    const graph_value *output = node->outputs[0];
    bool is_for_layers = node->op == &op_dequantize_linear;
    for (size_t i = 0; i < output->consumer_count; i++) {
        is_for_layers &= output->consumers[i]->op->count_macs != NULL;
    }
    return is_for_layers;
}

static bool is_needed(const graph_node *node, const value_demand *demands) {
    for (size_t i = 0; i < node->output_count; i++) {
        const value_demand demand = demands[node->outputs[i]->index];
        if (demand.is_read && !demand.is_made && node->outputs[i]->tensor.data == NULL) {
            return true;
        }
    }
    return false;
}

/* Whether a pattern has appended an output that an earlier match makes. */
static bool makes_output_twice(const graph_match *found, const value_demand *demands) {
    bool is_made = false;
    for (size_t i = found->last->output_count; i < found->output_count; i++) {
        is_made |= demands[found->outputs[i]->index].is_made;
    }
    return is_made;
}

/* Leaves `found` as the first pattern that takes the node made it, or as it was. */
static void try_patterns(graph_match *found, match_pattern *const *patterns, size_t pattern_count,
                         const value_demand *demands) {
    found->chain = chain_ending_at(found->last);
    for (size_t i = 0; i < pattern_count; i++) {
        graph_match attempt = *found;
        attempt.pattern = i;
        if (patterns[i] != NULL && patterns[i](&attempt) &&
            !makes_output_twice(&attempt, demands)) {
            *found = attempt;
            return;
        }
        memset(found->inputs, 0, found->input_count * sizeof *found->inputs);
    }
}

/* False when out of memory. */
static bool match_node(const graph_node *node, match_pattern *const *patterns, size_t pattern_count,
                       const value_demand *demands, arena *memory, graph_match *found) {
    *found = (graph_match){.pattern = pattern_count,
                           .last = node,
                           .memory = memory,
                           .input_count = MAX(node->input_count, MATCH_TENSOR_ROOM),
                           .output_count = node->output_count};
    found->inputs = arena_allocate(memory, found->input_count, sizeof *found->inputs);
    found->outputs =
        arena_allocate(memory, node->output_count + MATCH_TENSOR_ROOM, sizeof(graph_value *));
    bool *are_read = arena_allocate(memory, node->output_count, sizeof *are_read);
    if (found->inputs == NULL || found->outputs == NULL || are_read == NULL) {
        return false;
    }
    for (size_t i = 0; i < node->output_count; i++) {
        are_read[i] = demands[node->outputs[i]->index].is_read;
    }
    found->are_outputs_read = are_read;
    memcpy(found->outputs, node->outputs, node->output_count * sizeof(graph_value *));
    if (!node_is_in_tail(node) && !has_empty_tensor(node) && !has_known_inputs(node)) {
        try_patterns(found, patterns, pattern_count, demands);
    }
    bool reads_own_inputs = node_is_in_tail(node) || !node->op->reads_only_shapes;
    for (size_t i = 0; i < found->input_count; i++) {
        reads_own_inputs &= found->inputs[i].value == NULL;
    }
    for (size_t i = 0; i < node->input_count && reads_own_inputs; i++) {
        found->inputs[i].value = node->inputs[i];
    }
    return !memory->failed;
}

/* Returns the index of the node whose turn the match takes. */
static size_t note_border(const graph_match *found, value_demand *demands) {
    for (size_t i = 0; i < found->input_count; i++) {
        if (found->inputs[i].value != NULL) {
            demands[found->inputs[i].value->index].is_read = true;
        }
    }
    size_t turn = found->last->index;
    for (size_t i = 0; i < found->output_count; i++) {
        demands[found->outputs[i]->index].is_made = true;
        turn = MIN(turn, found->outputs[i]->producer->index);
    }
    return turn;
}

pare_status graph_cover(const graph *network, match_pattern *const *patterns, size_t pattern_count,
                        arena *memory, match_list *out, pare_error *error) {
    graph_match *turns = arena_allocate(memory, network->node_count, sizeof *turns);
    value_demand *demands = arena_allocate(memory, network->value_count, sizeof *demands);
    if (turns == NULL || demands == NULL) {
        return error_out_of_memory(error);
    }

    /* Compute all that follows from the shapes, however large, but leave weights quantized. */
    for (size_t i = 0; i < network->node_count; i++) {
        if (has_known_inputs(network->nodes[i]) && !dequantizes_for_layers(network->nodes[i])) {
            TRY(node_evaluate(network->nodes[i], error));
        }
    }

    for (size_t i = 0; i < network->output_count; i++) {
        demands[network->outputs[i]->index].is_read = true;
    }
    for (size_t i = network->node_count; i-- > 0;) {
        graph_match found;
        if (!is_needed(network->nodes[i], demands)) {
            continue;
        }
        if (!match_node(network->nodes[i], patterns, pattern_count, demands, memory, &found)) {
            return error_out_of_memory(error);
        }
        turns[note_border(&found, demands)] = found;
    }

    /* Weights that a match reads as floats after all are dequantized now. */
    *out = (match_list){.matches = turns};
    for (size_t i = 0; i < network->node_count; i++) {
        if (turns[i].last == network->nodes[i] && has_known_inputs(turns[i].last)) {
            TRY(node_evaluate(network->nodes[i], error));
        } else if (turns[i].last != NULL) {
            turns[out->count++] = turns[i];
        }
    }
    return PARE_OK;
}
