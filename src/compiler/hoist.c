/* Swaps a curve with the chain of moves that leads to it, where those only rearrange one tensor. */
#include "compiler/hoist.h"

#include "fuse/curve.h"
#include "fuse/moves.h"
#include "graph/edit.h"
#include "ops/op.h"

/* Each round takes a chain past one curve: an activation, a quantizer, and a Clip of its bytes. */
#define ROUND_LIMIT 4

static bool find_curve(const graph_node *last, curve *out) {
    if (curve_of_bytes(last, out) || curve_of_activation(last, out, &(activation){0})) {
        return out->is_private;
    }
    *out = (curve){.source = node_input(last, 0), .nodes = {last}, .node_count = 1};
    return (last->op == &op_quantize_linear || last->op == &op_clip) &&
           private_producer(out->source) != NULL;
}

/* The one tensor that enters a chain, if the chain moves as many elements as that has; else NULL.
 */
static graph_value *rearranged_source(const move_chain *moves) {
    graph_value *source = NULL;
    for (size_t i = 0; i < moves->node_count; i++) {
        const graph_node *node = moves->nodes[i];
        if (!node->op->is_view && node->op != &op_transpose && node->op != &op_slice &&
            node->op != &op_concat && node->op != &op_depth_to_space &&
            node->op != &op_space_to_depth) {
            return NULL;
        }
        for (size_t k = 0; k < move_input_count(node); k++) {
            if (move_chain_contains(moves, node->inputs[k])) {
                continue;
            }
            if (source != NULL && source != node->inputs[k]) {
                return NULL;
            }
            source = node->inputs[k];
        }
    }
    return source != NULL && source->tensor.data == NULL &&
                   shape_count(&source->tensor.shape) ==
                       shape_count(&op_output(moves->nodes[0])->shape)
               ? source
               : NULL;
}

/* The axis of a move's input that becomes this one of its output, or -1. */
static int axis_before(const graph_node *move, int axis) {
    if (move->op == &op_transpose) {
        return transpose_source_axis(move, axis);
    }
    const shape *from = &move->inputs[0]->tensor.shape;
    const shape *to = &op_output(move)->shape;
    for (int own = 0; own < from->rank && move->op->is_view; own++) {
        if (from->dims[own] == to->dims[axis] &&
            shape_product(from, 0, own) == shape_product(to, 0, axis)) {
            return own;
        }
    }
    return -1;
}

static bool quantizes_by_channel(const graph_node *node) {
    return node->op == &op_quantize_linear && shape_count(&op_input(node, 1)->shape) != 1;
}

/* Where such a quantizer finds its channels before the chain, or -1. */
static int channel_axis_before(const graph_node *quantizer, const move_chain *moves) {
    int axis = op_axis(quantizer, 1, op_output(quantizer)->shape.rank);
    for (size_t i = 0; i < moves->node_count && axis >= 0; i++) {
        axis = axis_before(moves->nodes[i], axis);
    }
    return axis;
}

/* Its other inputs must not follow from the shape of what it reads, nor add axes to the source. */
static bool can_read(const curve *part, const move_chain *moves, const graph_value *source) {
    for (size_t i = 0; i < part->node_count; i++) {
        const graph_node *node = part->nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const graph_value *input = node->inputs[k];
            const bool is_setting = input != NULL && input != part->source &&
                                    (input->tensor.data != NULL || part->node_count == 1);
            if (is_setting && (!value_is_constant(input) ||
                               input->tensor.shape.rank > source->tensor.shape.rank)) {
                return false;
            }
        }
    }
    return !quantizes_by_channel(part->nodes[0]) || channel_axis_before(part->nodes[0], moves) >= 0;
}

static void replace_input(graph *network, const graph_node *node, size_t input_count,
                          const graph_value *old, graph_value *replacement) {
    for (size_t i = 0; i < input_count; i++) {
        if (node->inputs[i] == old) {
            network->nodes[node->index]->inputs[i] = replacement;
        }
    }
}

/* The value that was between the two is between them again, and the result keeps its own. */
static void swap_with_moves(graph *network, const curve *part, const move_chain *moves,
                            graph_value *source) {
    graph_node *last = network->nodes[part->nodes[0]->index];
    graph_node *last_move = network->nodes[moves->nodes[0]->index];
    graph_value *middle = last_move->outputs[0];
    graph_value *result = last->outputs[0];
    if (quantizes_by_channel(last)) {
        node_set_int(network, last, "axis", channel_axis_before(last, moves));
    }
    for (size_t i = 0; i < middle->consumer_count; i++) {
        const graph_node *reader = middle->consumers[i];
        replace_input(network, reader, reader->input_count, middle,
                      reader->op->reads_only_shapes ? result : source);
    }
    for (size_t i = 0; i < moves->node_count; i++) {
        replace_input(network, moves->nodes[i], move_input_count(moves->nodes[i]), source, middle);
    }
    last->outputs[0] = middle;
    middle->producer = last;
    last_move->outputs[0] = result;
    result->producer = last_move;
}

/* A swap leaves the links and shapes around it stale, so it marks its nodes, and no other swap of
 * the round may take in one of those or read from it. */
static bool hoist_curve(graph *network, const graph_node *last, bool *is_stale) {
    for (size_t i = 0; i < last->input_count; i++) {
        const graph_node *maker = value_producer(last->inputs[i]);
        if (maker != NULL && is_stale[maker->index]) {
            is_stale[last->index] = op_is_elementwise(last->op) || node_is_move(last);
            return false;
        }
    }
    curve part;
    if (!op_is_elementwise(last->op) || node_is_in_tail(last) || !find_curve(last, &part) ||
        part.source->producer == NULL || !node_is_move(part.source->producer)) {
        return false;
    }
    move_chain moves = move_chain_ending_at(part.source->producer);
    for (; moves.node_count > 0; moves.node_count--) {
        graph_value *source = rearranged_source(&moves);
        if (source != NULL && can_read(&part, &moves, source)) {
            swap_with_moves(network, &part, &moves, source);
            is_stale[last->index] = is_stale[moves.nodes[0]->index] = true;
            return true;
        }
    }
    return false;
}

pare_status hoist_above_moves(graph *network, pare_error *error) {
    bool has_changed = true;
    for (int round = 0; round < ROUND_LIMIT && has_changed; round++) {
        bool *is_stale = arena_allocate(&network->memory, network->node_count + 1, sizeof(bool));
        TRY(graph_check(network, error));
        has_changed = false;
        for (size_t i = 0; i < network->node_count; i++) {
            has_changed |= hoist_curve(network, network->nodes[i], is_stale);
        }
        if (has_changed) {
            TRY(graph_refresh(network, error));
        }
    }
    return PARE_OK;
}
