/* A chain of moves (fuse/moves.h) as one copy, or as none.
 *
 * A layout is one more transposition at either end of the chain, and is chosen to undo the others:
 * tokens [N, HW, C] that are transposed and reshaped to an image are already that image with its
 * channels last. plan/sharing.c then spares what it can of the copy that is left. */
#include "fuse/moves.h"
#include "ops/op.h"
#include "runtime/layers/copy.h"
#include "runtime/plan/sharing.h"

#include <math.h>

/* The time to move an element in runs of at least LONG_RUN_BYTES, and to move it alone. */
#define RUN_COST 1.0
#define SCATTER_COST 2.0
#define LONG_RUN_BYTES 16

/* How many nodes ahead, and how many readers of each, to ask what layout they need. */
#define LOOKAHEAD_LIMIT 4

static bool has_two_layouts(const graph_value *value) {
    return !layouts_agree(&value->tensor.shape);
}

static bool works_in_any_layout(const graph_node *node) {
    return op_output(node)->shape.rank == 4 &&
           (op_is_elementwise(node->op) || node->op == &op_batch_normalization ||
            node->op == &op_softmax || node->op == &op_split || node->op == &op_slice ||
            node->op == &op_concat);
}

static bool reads_pixels(const graph_node *node) {
    return node->op == &op_conv || node->op == &op_conv_transpose ||
           node->op->pooling != POOLING_NONE || node->op == &op_instance_normalization ||
           (node->op == &op_resize &&
            op_output(node)->shape.dims[1] == op_input(node, 0)->shape.dims[1]);
}

/* A bit for each layout in which the layers ahead will read an image, as far as that shows. */
static unsigned layouts_wanted(const graph_value *value, int depth) {
    unsigned wanted = value->is_output ? 1U << LAYOUT_PLAIN : 0;
    for (size_t i = 0; i < MIN(value->consumer_count, LOOKAHEAD_LIMIT); i++) {
        const graph_node *reader = value->consumers[i];
        if (reads_pixels(reader)) {
            wanted |= 1U << LAYOUT_CHANNELS_LAST;
        } else if (reader->op->count_macs != NULL || reader->op == &op_layer_normalization) {
            wanted |= 1U << LAYOUT_PLAIN;
        } else if (depth < LOOKAHEAD_LIMIT && works_in_any_layout(reader)) {
            wanted |= layouts_wanted(reader->outputs[reader->output_count - 1], depth + 1);
        }
    }
    return wanted;
}

/* Changes one side of a piece from plain indices to those of a layout. */
static void lay_out_piece(const move_piece *piece, piece_side side, const graph_value *value,
                          layout chosen, piece_list *out) {
    if (chosen == LAYOUT_PLAIN) {
        piece_list_add(out, piece);
        return;
    }
    const shape *dims = &value->tensor.shape;
    const grid_part whole = grid_part_whole(dims, layout_strides(dims, chosen));
    piece_map(piece, side, &whole, out);
}

/* One way to make an output. */
typedef struct move_option {
    bool reads_plain; /* Otherwise it reads each source as it lies. */
    layout writes;
    piece_list pieces;
    double cost;
} move_option;

static layout source_layout(const schedule *order, const move_option *option,
                            const graph_value *source) {
    if (option->reads_plain || !has_two_layouts(source)) {
        return LAYOUT_PLAIN;
    }
    return source->tensor.data != NULL ? option->writes : schedule_layout_at_hand(order, source);
}

static double copying_cost(const piece_list *pieces, pare_type type) {
    double cost = 0;
    for (size_t i = 0; i < pieces->count; i++) {
        const move_piece *piece = &pieces->items[i];
        const bool has_runs = piece_run_length(piece) * (int64_t)type_bytes(type) >= LONG_RUN_BYTES;
        cost += (double)shape_count(&piece->dims) * (has_runs ? RUN_COST : SCATTER_COST);
    }
    return pieces->count == 1 && piece_is_shift(&pieces->items[0]) ? 0 : cost;
}

/* Sets the option's pieces, and its cost with that of the reorders before and after it. */
static void weigh_option(schedule *order, const planned_layer *self, size_t index,
                         move_option *option) {
    const graph_value *output = self->outputs[index].value;
    const piece_list *plain = &self->match->pieces[index];
    piece_list halfway = {.memory = &order->memory, .limit = 2 * plain->limit};
    option->pieces = halfway;
    for (size_t i = 0; i < plain->count; i++) {
        const move_piece *piece = &plain->items[i];
        const graph_value *source =
            piece->source == MOVE_FROM_ZEROS ? NULL : self->inputs[piece->source].value;
        const layout reads = source == NULL ? LAYOUT_PLAIN : source_layout(order, option, source);
        lay_out_piece(piece, SIDE_SOURCE, source, reads, &halfway);
        if (source != NULL && source->tensor.data == NULL && option->reads_plain &&
            !schedule_has(order, source, LAYOUT_PLAIN)) {
            option->cost += SCATTER_COST * (double)shape_count(&source->tensor.shape);
        }
    }
    for (size_t i = 0; i < halfway.count; i++) {
        lay_out_piece(&halfway.items[i], SIDE_TARGET, output, option->writes, &option->pieces);
    }
    option->cost += copying_cost(&option->pieces, output->tensor.type);
    if (has_two_layouts(output) && (layouts_wanted(output, 0) & ~(1U << option->writes)) != 0) {
        option->cost += SCATTER_COST * (double)shape_count(&output->tensor.shape);
    }
    if (halfway.failed || option->pieces.failed) {
        option->cost = INFINITY;
    }
}

/* Of equal ones the first is taken, as most layers that read an image want its channels last. The
 * last has the match's own pieces, and so fails only when memory does. */
static move_option cheapest_option(schedule *order, const planned_layer *self, size_t index) {
    move_option options[] = {{.writes = LAYOUT_CHANNELS_LAST},
                             {.writes = LAYOUT_PLAIN},
                             {.reads_plain = true, .writes = LAYOUT_CHANNELS_LAST},
                             {.reads_plain = true, .writes = LAYOUT_PLAIN}};
    const graph_value *output = self->outputs[index].value;
    bool may_be_image = (layouts_wanted(output, 0) >> LAYOUT_CHANNELS_LAST & 1) != 0;
    bool has_image_source = false;
    for (size_t i = 0; i < self->match->input_count; i++) {
        const graph_value *source = self->inputs[i].value;
        has_image_source |= source != NULL && has_two_layouts(source) &&
                            schedule_layout_at_hand(order, source) == LAYOUT_CHANNELS_LAST;
    }
    may_be_image |= has_image_source;

    move_option best = {.cost = INFINITY};
    for (size_t i = 0; i < ARRAY_COUNT(options) && best.cost > 0; i++) {
        if ((options[i].writes == LAYOUT_PLAIN || has_two_layouts(output))) {
            weigh_option(order, self, index, &options[i]);
            options[i].cost += options[i].writes == LAYOUT_CHANNELS_LAST && !may_be_image ? 0.5 : 0;
            best = options[i].cost < best.cost ? options[i] : best;
        }
    }
    return best;
}

static bool has_packed_pixels(const graph_value *value) {
    return value->tensor.shape.rank == 4 && value->tensor.shape.dims[1] % CODES_IN_BYTE == 0;
}

/* The same piece in bytes of packed codes. False if it takes one of those apart. */
static bool pack_piece(move_piece *piece) {
    bool fits = piece_run_length(piece) % CODES_IN_BYTE == 0;
    for (int axis = 0; axis < piece->dims.rank; axis++) {
        int64_t *steps[] = {&piece->steps[0].steps[axis], &piece->steps[1].steps[axis]};
        if (*steps[0] == 1 && *steps[1] == 1) {
            piece->dims.dims[axis] /= CODES_IN_BYTE;
            continue;
        }
        for (int side = 0; side < 2; side++) {
            fits &= *steps[side] % CODES_IN_BYTE == 0;
            *steps[side] /= CODES_IN_BYTE;
        }
    }
    for (int side = 0; side < 2; side++) {
        fits &= piece->firsts[side] % CODES_IN_BYTE == 0;
        piece->firsts[side] /= CODES_IN_BYTE;
    }
    return fits;
}

static bool lies_as_pixels(const layer_port *port) {
    return port->layout == LAYOUT_CHANNELS_LAST || !has_two_layouts(port->value);
}

/* Moves codes as they are packed, if all are so already and no byte has to be taken apart. */
static void keep_packed(const schedule *order, planned_layer *self, layer_port *output,
                        piece_list *pieces) {
    bool fits = has_packed_pixels(output->value) && lies_as_pixels(output) && pieces->count > 0;
    for (size_t i = 0; i < pieces->count && fits; i++) {
        move_piece piece = pieces->items[i];
        const layer_port *input =
            piece.source == MOVE_FROM_ZEROS ? NULL : &self->inputs[piece.source];
        fits = input != NULL && schedule_has(order, input->value, LAYOUT_PACKED) &&
               has_packed_pixels(input->value) && lies_as_pixels(input) && pack_piece(&piece);
    }
    for (size_t i = 0; i < pieces->count && fits; i++) {
        pack_piece(&pieces->items[i]);
        self->inputs[pieces->items[i].source].layout = output->layout = LAYOUT_PACKED;
    }
}

/* A port takes a slice if each piece there can tell one of its pixels from the next. */
static void fit_to_pixels(move_piece *piece, piece_side side, layer_port *port) {
    const shape dims = layout_shape(&port->value->tensor.shape, port->layout);
    port->takes_slice &= piece_fit_rows(piece, side, shape_row_length(&dims));
}

static void copy_assign(schedule *order, planned_layer *self) {
    piece_list *lists = arena_allocate(&order->memory, self->match->output_count, sizeof *lists);
    self->details = lists;
    for (size_t i = 0; i < self->match->input_count; i++) {
        self->inputs[i].takes_slice = true;
    }
    for (size_t i = 0; i < self->match->output_count && lists != NULL; i++) {
        layer_port *output = &self->outputs[i];
        const move_option best = cheapest_option(order, self, i);
        lists[i] = best.pieces;
        output->layout = best.writes;
        output->takes_slice = true;
        for (size_t k = 0; k < lists[i].count; k++) {
            if (lists[i].items[k].source != MOVE_FROM_ZEROS) {
                layer_port *input = &self->inputs[lists[i].items[k].source];
                input->layout = source_layout(order, &best, input->value);
            }
        }
        keep_packed(order, self, output, &lists[i]);
        for (size_t k = 0; k < lists[i].count; k++) {
            move_piece *piece = &lists[i].items[k];
            fit_to_pixels(piece, SIDE_TARGET, output);
            if (piece->source != MOVE_FROM_ZEROS) {
                fit_to_pixels(piece, SIDE_SOURCE, &self->inputs[piece->source]);
            }
        }
    }
}

static void copy_emit(plan *work, const planned_layer *self) {
    const piece_list *lists = self->details;
    const buffer *zeros = NULL;
    copy_list list = {.work = work, .type = self->outputs[0].value->tensor.type};
    for (size_t i = 0; i < self->match->output_count; i++) {
        const buffer *target = self->outputs[i].memory;
        for (size_t k = 0; k < lists[i].count; k++) {
            const size_t index = lists[i].items[k].source;
            if (index == MOVE_FROM_ZEROS && zeros == NULL) {
                zeros = plan_constant(work, sizeof(float));
            }
            const buffer *source = index == MOVE_FROM_ZEROS ? zeros : self->inputs[index].memory;
            if (source == NULL) {
                return;
            }
            const move_piece piece = piece_in_owners(&lists[i].items[k], target, source, list.type);
            if (!piece_is_in_place(&piece, target, source)) {
                copy_list_add(
                    &list, &piece.dims,
                    (region){source->owner, piece.firsts[SIDE_SOURCE], piece.steps[SIDE_SOURCE]},
                    (region){target->owner, piece.firsts[SIDE_TARGET], piece.steps[SIDE_TARGET]});
            }
        }
    }
    copy_list_emit(&list, self->match->last->name);
}

const layer_type copy_layer = {"copy", match_moves, copy_assign, copy_emit};
