/* Swaps a curve with the chain of moves that leads to it, where those only rearrange one tensor. */
#include "compiler/hoist.h"

#include "compiler/free_axes.h"
#include "compiler/shape_readers.h"
#include "fuse/curve.h"
#include "fuse/moves.h"
#include "graph/edit.h"
#include "ops/op.h"
#include "ops/resize.h"

/* Each round takes a chain past one curve: an activation, a factor, a quantizer, and a Clip of its
 * bytes. */
#define ROUND_LIMIT 5

/* Whether it multiplies by a constant that varies along one axis, as SmoothQuant's do. */
static bool scales_channels(const graph_node *node) {
    const tensor *factors = op_input(node, 1);
    if (node->op != &op_mul || !value_is_constant(node->inputs[1]) ||
        !shape_equal(&op_input(node, 0)->shape, &op_output(node)->shape)) {
        return false;
    }
    int long_axes = 0;
    for (int axis = 0; axis < factors->shape.rank; axis++) {
        long_axes += factors->shape.dims[axis] != 1;
    }
    return long_axes == 1;
}

static bool find_curve(const graph_node *last, curve *out) {
    if (curve_of_bytes(last, out) || curve_of_activation(last, out, &(activation){0})) {
        return out->is_private;
    }
    *out = (curve){.source = node_input(last, 0), .nodes = {last}, .node_count = 1};
    return (last->op == &op_quantize_linear || last->op == &op_clip || scales_channels(last)) &&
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

/* Whether a node only repeats pixels, so that a curve has less to do before it. */
static bool enlarges_by_repeating(const graph_node *node) {
    if (node->op != &op_resize || op_input(node, 0)->data != NULL) {
        return false;
    }
    const resize_mapping mapping = resize_mapping_of(node);
    return mapping.method == RESIZE_METHOD_NEAREST && !mapping.crops &&
           shape_count(&mapping.output) > shape_count(&mapping.input);
}

/* The axis of a move's inputs that becomes this one of its output, whole and in order; or -1. */
static int axis_before(const graph_node *move, int axis) {
    const shape *from = &move->inputs[0]->tensor.shape;
    const shape *to = &op_output(move)->shape;
    slice_region taken;
    if (move->op == &op_transpose) {
        return transpose_source_axis(move, axis);
    }
    if (move->op == &op_resize) {
        const resize_mapping mapping = resize_mapping_of(move);
        return resize_keeps_axis(&mapping, axis) ? axis : -1;
    }
    if (move->op == &op_concat) {
        return op_axis(move, 0, to->rank) == axis ? -1 : axis;
    }
    if (move->op == &op_slice && slice_read(move, &taken, NULL) == PARE_OK) {
        return taken.steps[axis] == 1 && to->dims[axis] == from->dims[axis] ? axis : -1;
    }
    for (int own = 0; own < from->rank && move->op->is_view; own++) {
        if (from->dims[own] == to->dims[axis] &&
            shape_product(from, 0, own) == shape_product(to, 0, axis)) {
            return own;
        }
    }
    return -1;
}

/* The same from the chain's output back to its source, on which all ways must agree. */
static int axis_in_source(const move_chain *moves, int axis) {
    int axes[MOVE_NODE_LIMIT]; /* In each node's output. */
    for (size_t i = 0; i < MOVE_NODE_LIMIT; i++) {
        axes[i] = i == 0 ? axis : -1;
    }
    int result = -1;
    for (size_t i = 0; i < moves->node_count; i++) {
        const graph_node *node = moves->nodes[i];
        const int before = axis_before(node, axes[i]);
        for (size_t k = 0; k < move_input_count(node); k++) {
            size_t maker = i + 1;
            while (maker < moves->node_count && moves->nodes[maker] != node->inputs[k]->producer) {
                maker++;
            }
            int *found = maker < moves->node_count ? &axes[maker] : &result;
            if (before < 0 || (*found >= 0 && *found != before)) {
                return -1;
            }
            *found = before;
        }
    }
    return result;
}

/* The axis along which a node has a factor or a scale for each channel; -1 for other nodes. */
static int own_channel_axis(const graph_node *node) {
    const int rank = op_output(node)->shape.rank;
    if (scales_channels(node)) {
        const shape *dims = &op_input(node, 1)->shape;
        int axis = 0;
        while (dims->dims[axis] == 1) {
            axis++;
        }
        return axis + rank - dims->rank;
    }
    return node->op == &op_quantize_linear && shape_count(&op_input(node, 1)->shape) != 1
               ? op_axis(node, 1, rank)
               : -1;
}

static void set_channel_axis(graph *network, graph_node *node, int axis, int rank) {
    if (node->op == &op_quantize_linear) {
        node_set_int(network, node, "axis", axis);
        return;
    }
    const tensor *factors = op_input(node, 1);
    shape dims = {.rank = rank - axis};
    for (int i = 0; i < dims.rank; i++) {
        dims.dims[i] = i == 0 ? shape_count(&factors->shape) : 1;
    }
    node_set_input(network, node, 1,
                   graph_add_constant(network, node->name, factors->type, dims, factors->data));
}

/* Its other inputs must not follow from the shape of what it reads, nor add axes to the source. */
static bool can_read(const curve *part, const move_chain *moves, const graph_value *source) {
    const int axis = own_channel_axis(part->nodes[0]);
    for (size_t i = 0; i < part->node_count; i++) {
        const graph_node *node = part->nodes[i];
        for (size_t k = 0; k < node->input_count; k++) {
            const graph_value *input = node->inputs[k];
            const bool is_setting = input != NULL && input != part->source &&
                                    (input->tensor.data != NULL || part->node_count == 1);
            if (is_setting &&
                (!value_is_constant(input) ||
                 (axis < 0 && input->tensor.shape.rank > source->tensor.shape.rank))) {
                return false;
            }
        }
    }
    const int source_axis = axis < 0 ? -1 : axis_in_source(moves, axis);
    return axis < 0 || (source_axis >= 0 && !axis_is_free(source, source_axis));
}

static void replace_input(graph *network, const graph_node *node, size_t input_count,
                          const graph_value *old, graph_value *replacement) {
    for (size_t i = 0; i < input_count; i++) {
        if (node->inputs[i] == old) {
            network->nodes[node->index]->inputs[i] = replacement;
        }
    }
}

static void redirect_shape_readers(graph *network, const graph_value *old,
                                   graph_value *replacement) {
    for (size_t i = 0; i < old->consumer_count; i++) {
        if (old->consumers[i]->op->reads_only_shapes) {
            replace_input(network, old->consumers[i], 1, old, replacement);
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
    const int axis = own_channel_axis(last);
    if (axis >= 0) {
        set_channel_axis(network, last, axis_in_source(moves, axis), source->tensor.shape.rank);
    }
    for (size_t i = 0; i < part->node_count; i++) {
        replace_input(network, part->nodes[i], part->nodes[i]->input_count, middle, source);
        redirect_shape_readers(network, i == 0 ? middle : part->nodes[i]->outputs[0], result);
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
            is_stale[last->index] =
                op_is_elementwise(last->op) || node_is_move(last) || last->op == &op_resize;
            return false;
        }
    }
    curve part;
    if (!op_is_elementwise(last->op) || node_is_in_tail(last) || !find_curve(last, &part) ||
        value_producer(part.source) == NULL) {
        return false;
    }
    const graph_node *maker = part.source->producer;
    const bool enlarges = enlarges_by_repeating(maker);
    move_chain moves = node_is_move(maker) ? move_chain_ending_at(maker)
                                           : (move_chain){{maker}, .node_count = enlarges};
    for (; moves.node_count > 0; moves.node_count--) {
        graph_value *source = enlarges ? maker->inputs[0] : rearranged_source(&moves);
        if (source != NULL && can_read(&part, &moves, source)) {
            swap_with_moves(network, &part, &moves, source);
            is_stale[last->index] = is_stale[maker->index] = true;
            return true;
        }
    }
    return false;
}

static bool has_channel_constants_after_move(const graph *network) {
    for (size_t i = 0; i < network->node_count; i++) {
        const graph_node *node = network->nodes[i];
        const graph_node *maker = value_producer(node_input(node, 0));
        if (maker != NULL && !node_is_in_tail(node) && own_channel_axis(node) >= 0 &&
            node_is_move(maker)) {
            return true;
        }
    }
    return false;
}

pare_status hoist_above_moves(graph *network, pare_error *error) {
    TRY(shape_readers_prefer_bytes(network, error));
    bool has_changed = true;
    for (int round = 0; round < ROUND_LIMIT && has_changed; round++) {
        bool *is_stale = arena_allocate(&network->memory, network->node_count + 1, sizeof(bool));
        TRY(graph_check(network, error));
        const bool needs_marks = has_channel_constants_after_move(network);
        TRY(needs_marks ? free_axes_mark(network, error) : PARE_OK);
        has_changed = false;
        for (size_t i = 0; i < network->node_count; i++) {
            has_changed |= hoist_curve(network, network->nodes[i], is_stale);
        }
        if (has_changed || needs_marks) {
            TRY(graph_refresh(network, error));
        }
    }
    return PARE_OK;
}
