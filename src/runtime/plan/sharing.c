/* Decides which buffers lie within which.
 *
 * No tensor changes once it is made, so two places that a move gives the same elements may as well
 * be one. A buffer goes into another if all of it is moved there, or from there, and either stays
 * dense or becomes a slice. That makes the parts of a Split views of its input, and has the layers
 * before a Concat write into its output. What lay within the buffer goes with it: when the halves
 * of a Split come together again in a Concat, the Split's input ends up in the Concat's output. */
#include "runtime/plan/sharing.h"

#include "fuse/moves.h"
#include "runtime/plan/memory.h"

/* Narrower slices are slower to work on than to copy. */
#define LEAST_SLICE_BYTES 16

/* A value in one layout. */
typedef struct tenant {
    buffer *home;
    struct tenant *owner; /* Whose home is the owner of this one's. */
    struct tenant *next;  /* Among those with one owner, which is the first. */
    bool needs_dense;
    bool is_pinned; /* The caller sees it, so it shares only with what has all the same bytes. */
} tenant;

typedef struct tenancy {
    const schedule *order;
    tenant (*tenants)[LAYOUT_COUNT]; /* By value index. */
} tenancy;

/* NULL for what has no home: constants, the tail, packed codes and tiles, and anything once memory
 * has run out. */
static tenant *tenant_of(const tenancy *all, const graph_value *value, layout chosen) {
    if (value == NULL || value->tensor.data != NULL || value->is_in_tail ||
        chosen > LAYOUT_CHANNELS_LAST) {
        return NULL;
    }
    const layout own = layout_distinct(&value->tensor.shape, chosen);
    tenant *found = &all->tenants[value->index][own];
    if (found->home == NULL) {
        const plan *work = all->order->work;
        const bool is_port = value->kind == VALUE_INPUT || value->is_output;
        *found = (tenant){
            .home = plan_home(all->order->work, value, chosen),
            .owner = found,
            .needs_dense = value->tensor.shape.rank == 4 && layouts_agree(&value->tensor.shape),
            .is_pinned = (is_port && own == LAYOUT_PLAIN) || work->tap_observer.see != NULL};
    }
    return found->home == NULL ? NULL : found;
}

static tenant *tenant_at(const tenancy *all, const layer_port *port) {
    return tenant_of(all, port->value, port->layout);
}

/* A reorder needs dense planes, and codes are packed from dense pixels. */
static void note_port(const tenancy *all, const layer_port *port) {
    tenant *found = tenant_at(all, port);
    if (found == NULL) {
        return;
    }
    const layout other = port->layout == LAYOUT_PLAIN ? LAYOUT_CHANNELS_LAST : LAYOUT_PACKED;
    const bool is_reordered =
        port->value->tensor.shape.rank == 4 && schedule_has(all->order, port->value, other);
    found->needs_dense |= !port->takes_slice || is_reordered || found->is_pinned;
}

/* Puts an owner and all that lies in it at `offset` in another, with its pixels that far apart. */
static void nest(tenant *child, tenant *parent, size_t offset, size_t pixel_bytes) {
    const size_t width = child->home->width_bytes;
    tenant *last = child;
    for (tenant *next = child; next != NULL; next = next->next) {
        buffer *home = next->home;
        if (pixel_bytes != width) {
            home->offset = home->offset / width * pixel_bytes + home->offset % width;
            home->pixel_bytes = pixel_bytes;
        }
        home->offset += offset;
        home->owner = parent->home;
        next->owner = parent;
        last = next;
    }
    last->next = parent->next;
    parent->next = child;
}

static bool can_nest(const tenant *child, const tenant *parent, size_t pixel_bytes) {
    const size_t width = child->home->width_bytes;
    bool fits = pixel_bytes == width || (pixel_bytes > width && width >= LEAST_SLICE_BYTES);
    for (const tenant *next = child; next != NULL && fits; next = next->next) {
        const buffer *home = next->home;
        fits = (!next->is_pinned || child->home->bytes == parent->home->bytes) &&
               (pixel_bytes == width || (!next->needs_dense && home->pixel_bytes == width &&
                                         home->offset % width + home->width_bytes <= width));
    }
    return fits;
}

move_piece piece_in_owners(const move_piece *piece, const buffer *target, const buffer *source,
                           pare_type type) {
    const buffer *ends[] = {[SIDE_TARGET] = target, [SIDE_SOURCE] = source};
    const size_t bytes = type_bytes(type);
    move_piece placed = *piece;
    for (piece_side side = SIDE_TARGET; side <= SIDE_SOURCE; side++) {
        const buffer *end = ends[side];
        if (buffer_is_slice(end)) {
            piece_spread_rows(&placed, side, (int64_t)(end->width_bytes / bytes),
                              (int64_t)(end->pixel_bytes / bytes));
        }
        placed.firsts[side] += (int64_t)(end->offset / bytes);
    }
    piece_tidy(&placed, SIDE_TARGET);
    return placed;
}

bool piece_is_in_place(const move_piece *piece, const buffer *target, const buffer *source) {
    return target->owner == source->owner && piece_is_shift(piece) &&
           piece->firsts[SIDE_TARGET] == piece->firsts[SIDE_SOURCE];
}

/* The pieces of one output of a layer of moves. */
typedef struct moved_output {
    const tenancy *all;
    const planned_layer *layer;
    const piece_list *pieces;
    tenant *target;
    pare_type type;
} moved_output;

static tenant *shared_source_of(const moved_output *output, size_t index) {
    const size_t source = output->pieces->items[index].source;
    return source == MOVE_FROM_ZEROS ? NULL
                                     : tenant_at(output->all, &output->layer->inputs[source]);
}

static move_piece placed_piece(const moved_output *output, size_t index) {
    return piece_in_owners(&output->pieces->items[index], output->target->home,
                           shared_source_of(output, index)->home, output->type);
}

/* How far apart a piece puts, on its other side, the rows that it has on this one. */
static int64_t other_row_step(move_piece piece, piece_side side, int64_t width) {
    if (!piece_is_shift(&piece) && piece_fit_rows(&piece, side, width)) {
        for (int axis = 0; axis < piece.dims.rank; axis++) {
            if (piece.steps[side].steps[axis] == width) {
                return piece.steps[!side].steps[axis];
            }
        }
    }
    return width;
}

/* Puts the owner on one side of piece `index` into that on the other, if this piece and those
 * after it that agree with it move all of it. */
static void try_to_nest(const moved_output *output, size_t index, piece_side side) {
    const tenant *source = shared_source_of(output, index);
    if (source == NULL || source->owner == output->target->owner) {
        return;
    }
    tenant *owners[] = {[SIDE_TARGET] = output->target->owner, [SIDE_SOURCE] = source->owner};
    const size_t bytes = type_bytes(output->type);
    const int64_t width = (int64_t)(owners[side]->home->width_bytes / bytes);
    const int64_t row_step = other_row_step(placed_piece(output, index), side, width);
    int64_t offset = 0;
    size_t moved_bytes = 0;
    for (size_t i = index; i < output->pieces->count && row_step >= width; i++) {
        const tenant *next = shared_source_of(output, i);
        if (next == NULL || next->owner != source->owner) {
            continue;
        }
        move_piece piece = placed_piece(output, i);
        if (row_step != width && !piece_fit_rows(&piece, side, width)) {
            continue;
        }
        piece_spread_rows(&piece, side, width, row_step);
        const int64_t shift = piece.firsts[!side] - piece.firsts[side];
        offset = moved_bytes == 0 ? shift : offset;
        moved_bytes += piece_is_shift(&piece) && shift == offset
                           ? (size_t)shape_count(&piece.dims) * bytes
                           : 0;
    }
    if (moved_bytes == owners[side]->home->bytes &&
        can_nest(owners[side], owners[!side], (size_t)row_step * bytes)) {
        nest(owners[side], owners[!side], (size_t)offset * bytes, (size_t)row_step * bytes);
    }
}

static bool is_all_in_place(const moved_output *output) {
    for (size_t i = 0; i < output->pieces->count; i++) {
        const tenant *source = shared_source_of(output, i);
        if (source == NULL) {
            return false;
        }
        const move_piece piece = placed_piece(output, i);
        if (!piece_is_in_place(&piece, output->target->home, source->home)) {
            return false;
        }
    }
    return true;
}

/* Tries to make each output a view of its sources, and then, if asked, to put those into it. */
static void share_moves(const tenancy *all, planned_layer *self, bool gathers) {
    self->is_view = true;
    for (size_t i = 0; i < self->match->output_count; i++) {
        const layer_port *port = &self->outputs[i];
        const moved_output output = {all, self, (const piece_list *)self->details + i,
                                     tenant_at(all, port), port->value->tensor.type};
        if (output.target == NULL) {
            self->is_view = false;
            continue;
        }
        if (output.pieces->count > 0) {
            try_to_nest(&output, 0, SIDE_TARGET);
        }
        for (size_t k = 0; k < output.pieces->count && gathers; k++) {
            try_to_nest(&output, k, SIDE_SOURCE);
        }
        self->is_view &= is_all_in_place(&output);
    }
}

static void share_view(const tenancy *all, const planned_layer *self) {
    const tenant *source = tenant_at(all, &self->inputs[0]);
    tenant *view = tenant_at(all, &self->outputs[0]);
    if (source != NULL && view != NULL) {
        nest(view, source->owner, source->home->offset, view->home->width_bytes);
    }
}

void schedule_share_memory(const schedule *order) {
    plan *work = order->work;
    arena memory = {0};
    tenancy all = {order, arena_allocate(&memory, work->graph->value_count, sizeof *all.tenants)};
    if (all.tenants == NULL) {
        work->memory.failed = true;
        return;
    }
    for (size_t i = 0; i < order->layer_count; i++) {
        const planned_layer *self = &order->layers[i];
        for (size_t k = 0; k < self->match->input_count; k++) {
            note_port(&all, &self->inputs[k]);
        }
        for (size_t k = 0; k < self->match->output_count; k++) {
            note_port(&all, &self->outputs[k]);
        }
    }

    /* Views first, as they are sure to spare a whole copy. Then the last Concat has the first
     * choice: in a DenseNet it has all the parts of the earlier ones, which become views of it. */
    for (size_t i = 0; i < order->layer_count && !work->memory.failed; i++) {
        if (order->layers[i].match->pieces != NULL) {
            share_moves(&all, &order->layers[i], false);
        } else if (order->layers[i].is_view) {
            share_view(&all, &order->layers[i]);
        }
    }
    for (size_t i = order->layer_count; i-- > 0 && !work->memory.failed;) {
        if (order->layers[i].match->pieces != NULL) {
            share_moves(&all, &order->layers[i], true);
        }
    }
    arena_release(&memory);
}
