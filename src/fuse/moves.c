/* Finds chains of moves, and traces each element of their outputs back to where it comes from. */
#include "fuse/moves.h"

#include "fuse/index_map.h"
#include "ops/movement.h"
#include "ops/op.h"
#include "ops/resize.h"

#include <string.h>

/* How many more pieces than its last node has inputs a chain may take. A window partition after a
 * roll along two axes takes 9. */
#define PIECE_ALLOWANCE 64

static strides dense_strides(const graph_value *value) {
    return strides_broadcast(&value->tensor.shape, value->tensor.shape.rank);
}

/* Each of the following says where in its node's first input the elements of `output` are. */

static grid_part transposed_part(const graph_node *node, const graph_value *output) {
    const strides own = dense_strides(node->inputs[0]);
    strides steps = {{0}};
    for (int axis = 0; axis < output->tensor.shape.rank; axis++) {
        steps.steps[axis] = own.steps[transpose_source_axis(node, axis)];
    }
    return grid_part_whole(&output->tensor.shape, steps);
}

static grid_part sliced_part(const graph_node *node, const graph_value *output) {
    slice_region taken;
    slice_read(node, &taken, NULL);
    grid_part part = grid_part_whole(&output->tensor.shape, dense_strides(node->inputs[0]));
    for (int axis = 0; axis < part.grid.rank; axis++) {
        part.first += taken.starts[axis] * part.steps.steps[axis];
        part.steps.steps[axis] *= taken.steps[axis];
    }
    return part;
}

static grid_part split_part(const graph_node *node, const graph_value *output) {
    grid_part part = grid_part_whole(&output->tensor.shape, dense_strides(node->inputs[0]));
    const int axis = op_axis(node, 0, part.grid.rank);
    for (size_t i = 0; node->outputs[i] != output; i++) {
        part.first += node->outputs[i]->tensor.shape.dims[axis] * part.steps.steps[axis];
    }
    return part;
}

static grid_part gathered_part(const graph_node *node, const graph_value *output) {
    (void)output;
    shape dims = node->inputs[0]->tensor.shape;
    const int axis = op_axis(node, 0, dims.rank);
    dims.dims[axis] = 1;
    grid_part part = grid_part_whole(&dims, dense_strides(node->inputs[0]));
    part.first = node_gathered_index(node) * part.steps.steps[axis];
    return part;
}

static grid_part expanded_part(const graph_node *node, const graph_value *output) {
    const shape *dims = &output->tensor.shape;
    return grid_part_whole(dims, strides_broadcast(&node->inputs[0]->tensor.shape, dims->rank));
}

/* Before each axis comes one that counts its repeats. */
static grid_part tiled_part(const graph_node *node, const graph_value *output) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const strides own = dense_strides(node->inputs[0]);
    shape grid = {0};
    strides steps = {{0}};
    for (int axis = 0; axis < dims->rank; axis++) {
        grid.dims[grid.rank++] = output->tensor.shape.dims[axis] / dims->dims[axis];
        steps.steps[grid.rank] = own.steps[axis];
        grid.dims[grid.rank++] = dims->dims[axis];
    }
    return grid_part_whole(&grid, steps);
}

static grid_part block_part(const graph_node *node, const graph_value *output) {
    (void)output;
    shape grid;
    const strides steps = blocks_as_transposition(node, &grid);
    return grid_part_whole(&grid, steps);
}

static const struct {
    const op_def *op;
    grid_part (*part_of)(const graph_node *node, const graph_value *output);
} strided_moves[] = {
    {&op_depth_to_space, block_part}, {&op_expand, expanded_part},      {&op_gather, gathered_part},
    {&op_slice, sliced_part},         {&op_space_to_depth, block_part}, {&op_split, split_part},
    {&op_tile, tiled_part},           {&op_transpose, transposed_part},
};

static size_t strided_move_row(const graph_node *node) {
    size_t row = 0;
    while (row < ARRAY_COUNT(strided_moves) && strided_moves[row].op != node->op) {
        row++;
    }
    return row;
}

/* A Resize to the size that it has already is one too. */
static bool is_reshape(const graph_node *node) {
    return node->op == &op_resize ? resize_mapping_of(node).is_copy
                                  : node->op->is_view && node->output_count == 1;
}

bool node_is_move(const graph_node *node) {
    const tensor *output = op_output(node);
    if (output->type != PARE_FLOAT32 && type_bytes(output->type) != 1) {
        return false;
    }
    if (node->op == &op_pad) {
        return strcmp(node_text(node, "mode", "constant"), "constant") == 0 &&
               (op_input(node, 2) == NULL || op_input(node, 2)->type == output->type);
    }
    if (node->op == &op_gather) {
        return node_gathered_index(node) >= 0;
    }
    if (node->op == &op_tile) {
        return 2 * output->shape.rank <= RANK_LIMIT;
    }
    return is_reshape(node) || node->op == &op_concat ||
           strided_move_row(node) < ARRAY_COUNT(strided_moves);
}

size_t move_input_count(const graph_node *node) {
    return node->op == &op_concat ? node->input_count : 1;
}

static bool has_move(const move_chain *moves, const graph_node *node) {
    for (size_t i = 0; i < moves->node_count; i++) {
        if (moves->nodes[i] == node) {
            return true;
        }
    }
    return false;
}

static bool is_only_moved_by(const move_chain *moves, const graph_value *value) {
    bool is_inside = !value->is_output && value->tensor.data == NULL;
    for (size_t i = 0; i < value->consumer_count && is_inside; i++) {
        const graph_node *reader = value->consumers[i];
        is_inside = reader->op->reads_only_shapes || has_move(moves, reader);
    }
    return is_inside;
}

bool move_chain_contains(const move_chain *moves, const graph_value *value) {
    return has_move(moves, value->producer) && is_only_moved_by(moves, value);
}

/* Whether the moves that a chain could take in before this value are only joins and reshapes. */
static bool is_only_joined(const graph_value *value, int depth) {
    const graph_node *maker = private_producer(value);
    if (maker == NULL || !node_is_move(maker)) {
        return true;
    }
    bool is_joined = depth < MOVE_NODE_LIMIT && (is_reshape(maker) || maker->op == &op_concat);
    for (size_t i = 0; i < move_input_count(maker) && is_joined; i++) {
        is_joined = is_only_joined(maker->inputs[i], depth + 1);
    }
    return is_joined;
}

/* Takes in one more node. The parts of a Split go separate ways, so a transposition before it is
 * better made once, for all of them to be views of. */
static bool extend_moves(move_chain *moves) {
    for (size_t i = 0; i < moves->node_count; i++) {
        const graph_node *node = moves->nodes[i];
        for (size_t k = 0; k < move_input_count(node); k++) {
            const graph_value *input = node->inputs[k];
            const graph_node *maker = input->producer;
            if (maker != NULL && !has_move(moves, maker) && node_is_move(maker) &&
                is_only_moved_by(moves, input) &&
                (node->op != &op_split || is_only_joined(input, 0))) {
                moves->nodes[moves->node_count++] = maker;
                return true;
            }
        }
    }
    return false;
}

move_chain move_chain_ending_at(const graph_node *last) {
    move_chain moves = {{last}, 1};
    while (moves.node_count < MOVE_NODE_LIMIT && extend_moves(&moves)) {
    }
    return moves;
}

/* Follows pieces from an output back to the chain's inputs. */
typedef struct move_tracer {
    move_chain moves;
    arena *memory;
    operand *inputs;
    size_t input_count;
    piece_list *result;
} move_tracer;

static void trace_maker(move_tracer *tracer, const graph_value *value, const piece_list *pieces);

/* Pieces whose sources are indices into this value, or into zeros if it is NULL. */
static void trace_value(move_tracer *tracer, const graph_value *value, const piece_list *pieces) {
    tracer->result->failed |= pieces->failed;
    if (pieces->count == 0 || tracer->result->failed) {
        return;
    }
    if (value != NULL && move_chain_contains(&tracer->moves, value)) {
        trace_maker(tracer, value, pieces);
        return;
    }
    for (size_t i = 0; i < pieces->count; i++) {
        move_piece piece = pieces->items[i];
        piece.source = value == NULL ? MOVE_FROM_ZEROS : tracer->input_count;
        piece_list_add(tracer->result, &piece);
    }
    if (value == NULL) {
        return;
    }
    operand *all = arena_grow(tracer->memory, tracer->inputs, tracer->input_count, sizeof *all);
    tracer->result->failed |= all == NULL;
    if (all != NULL) {
        all[tracer->input_count++] = (operand){.value = value};
        tracer->inputs = all;
    }
}

static void trace_part(move_tracer *tracer, const piece_list *pieces, const grid_part *part,
                       const graph_value *source) {
    piece_list inside = {.memory = tracer->memory, .limit = PIECE_ALLOWANCE};
    for (size_t i = 0; i < pieces->count; i++) {
        piece_map(&pieces->items[i], SIDE_SOURCE, part, &inside);
    }
    trace_value(tracer, source, &inside);
}

static void trace_concat(move_tracer *tracer, const graph_node *node, const piece_list *pieces) {
    grid_part part = grid_part_whole(&op_output(node)->shape, (strides){{0}});
    const int axis = op_axis(node, 0, part.grid.rank);
    for (size_t i = 0; i < node->input_count; i++) {
        part.sizes[axis] = node->inputs[i]->tensor.shape.dims[axis];
        part.steps = dense_strides(node->inputs[i]);
        trace_part(tracer, pieces, &part, node->inputs[i]);
        part.starts[axis] += part.sizes[axis];
    }
}

/* Each axis in turn has its two margins filled, and is then narrowed to what lies between them. */
static void trace_pad(move_tracer *tracer, const graph_node *node, const piece_list *pieces) {
    const graph_value *input = node->inputs[0];
    const strides steps = dense_strides(input);
    pad_amounts amounts;
    pad_read(node, &amounts, NULL);
    grid_part part = grid_part_whole(&op_output(node)->shape, (strides){{0}});
    int64_t first = 0;
    for (int axis = 0; axis < part.grid.rank; axis++) {
        const int64_t size = part.grid.dims[axis];
        const int64_t before = amounts.before[axis];
        const int64_t start = CLAMP(before, 0, size);
        const int64_t end = CLAMP(before + input->tensor.shape.dims[axis], start, size);
        part.sizes[axis] = start;
        trace_part(tracer, pieces, &part, node_input(node, 2));
        part.starts[axis] = end;
        part.sizes[axis] = size - end;
        trace_part(tracer, pieces, &part, node_input(node, 2));
        part.starts[axis] = start;
        part.sizes[axis] = end - start;
        first += end > start ? (start - before) * steps.steps[axis] : 0;
    }
    part.first = first;
    part.steps = steps;
    trace_part(tracer, pieces, &part, input);
}

static void trace_maker(move_tracer *tracer, const graph_value *value, const piece_list *pieces) {
    const graph_node *node = value->producer;
    if (node->op == &op_concat) {
        trace_concat(tracer, node, pieces);
    } else if (node->op == &op_pad) {
        trace_pad(tracer, node, pieces);
    } else if (is_reshape(node)) {
        trace_value(tracer, node->inputs[0], pieces);
    } else {
        const grid_part part = strided_moves[strided_move_row(node)].part_of(node, value);
        trace_part(tracer, pieces, &part, node->inputs[0]);
    }
}

/* False, with the match as it was, if the chain takes too many pieces. */
static bool trace_outputs(graph_match *found, const move_chain *moves) {
    const graph_node *last = found->last;
    move_tracer tracer = {.moves = *moves, .memory = found->memory};
    piece_list *lists = arena_allocate(found->memory, last->output_count, sizeof *lists);
    if (lists == NULL) {
        return false;
    }
    size_t count = 0;
    for (size_t i = 0; i < last->output_count; i++) {
        if (!found->are_outputs_read[i]) {
            continue;
        }
        const int64_t size = shape_count(&last->outputs[i]->tensor.shape);
        move_piece whole = {.dims = SHAPE(size), .steps = {{{1}}, {{1}}}};
        tracer.result = &lists[count++];
        *tracer.result =
            (piece_list){.memory = found->memory, .limit = last->input_count + PIECE_ALLOWANCE};
        trace_maker(&tracer, last->outputs[i], &(piece_list){.items = &whole, .count = size > 0});
        if (tracer.result->failed) {
            return false;
        }
    }
    found->pieces = lists;
    found->output_count = 0;
    for (size_t i = 0; i < last->output_count; i++) {
        if (found->are_outputs_read[i]) {
            found->outputs[found->output_count++] = last->outputs[i];
        }
    }
    if (tracer.input_count > 0) {
        found->inputs = tracer.inputs;
        found->input_count = tracer.input_count;
    }
    return true;
}

bool match_moves(graph_match *found) {
    if (!node_is_move(found->last)) {
        return false;
    }
    move_chain moves = move_chain_ending_at(found->last);
    while (moves.node_count > 0 && !trace_outputs(found, &moves)) {
        moves.node_count--;
    }
    return moves.node_count > 0;
}
