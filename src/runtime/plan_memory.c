/* Tracks which values are at hand in which layouts, and places their buffers. */
#include "runtime/plan_memory.h"

#include "runtime/layers/layers.h"

#include <string.h>

/* Whether the two layouts put the same bytes in the same places. */
static bool layouts_agree(const tensor *content) {
    const shape *dims = &content->shape;
    bool same_order = dims->rank != 4 || dims->dims[1] == 1 || shape_product(dims, 2, 4) == 1;
    return same_order && content->type != PARE_INT8;
}

static buffer *add_buffer(plan *work, const graph_value *value) {
    buffer *added = arena_allocate(&work->memory, 1, sizeof *added);
    buffer **all = arena_grow(&work->memory, work->buffers, work->buffer_count, sizeof *all);
    if (added == NULL || all == NULL) {
        return NULL;
    }
    *added = (buffer){
        .bytes = tensor_bytes(&value->tensor), .first_use = work->stage, .last_use = work->stage};
    all[work->buffer_count++] = added;
    work->buffers = all;
    return added;
}

static void place(plan *work, const graph_value *value, layout chosen, buffer *memory) {
    buffer **placements = work->placements[value->index];
    for (layout each = 0; each < LAYOUT_COUNT && memory != NULL; each++) {
        bool also_serves =
            placements[each] == NULL && layouts_agree(&value->tensor) && !memory->is_constant;
        if (each == chosen || also_serves) {
            placements[each] = memory;
        }
    }
}

const buffer *plan_write(plan *work, const graph_value *value, layout chosen) {
    buffer *added = add_buffer(work, value);
    place(work, value, chosen, added);
    return added;
}

bool plan_has(const plan *work, const graph_value *value, layout wanted) {
    return work->placements[value->index][wanted] != NULL;
}

bool plan_alias(plan *work, const graph_value *value, const graph_value *source, layout shared) {
    place(work, value, shared, work->placements[source->index][shared]);
    return plan_has(work, value, shared);
}

const buffer *plan_read(plan *work, const graph_value *value, layout wanted) {
    buffer **placements = work->placements[value->index];
    if (value->tensor.data != NULL && placements[LAYOUT_PLAIN] == NULL) {
        buffer *known = add_buffer(work, value);
        if (known != NULL) {
            known->is_constant = true;
            known->data = value->tensor.data;
        }
        placements[LAYOUT_PLAIN] = known;
    }
    if (placements[wanted] == NULL) {
        buffer *source = placements[wanted == LAYOUT_PLAIN ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN];
        if (source == NULL) {
            return NULL;
        }
        source->last_use = MAX(source->last_use, work->stage);
        plan_reorder(work, value, source, plan_write(work, value, wanted), wanted);
    }
    if (placements[wanted] != NULL) {
        placements[wanted]->last_use = MAX(placements[wanted]->last_use, work->stage);
    }
    return placements[wanted];
}

void plan_reserve_scratch(plan *work, size_t bytes) {
    size_t total = 0;
    scratch_piece(&total, bytes);
    work->scratch_bytes = MAX(work->scratch_bytes, total);
}

static size_t padded_bytes(const buffer *memory) {
    size_t total = 0;
    scratch_piece(&total, memory->bytes);
    return total;
}

/* First fit among the live buffers, which are kept in order of offset. Low offsets are used again
 * and again, so they stay in the cache. */
static size_t assign_offsets(plan *work, buffer **live) {
    size_t live_count = 0;
    size_t total = 0;
    for (size_t i = 0; i < work->buffer_count; i++) {
        buffer *next = work->buffers[i];
        if (next->is_constant) {
            continue;
        }
        size_t kept = 0;
        for (size_t k = 0; k < live_count; k++) {
            if (live[k]->last_use >= next->first_use) {
                live[kept++] = live[k];
            }
        }
        size_t slot = 0;
        for (; slot < kept && live[slot]->offset < next->offset + padded_bytes(next); slot++) {
            next->offset = live[slot]->offset + padded_bytes(live[slot]);
        }
        memmove(&live[slot + 1], &live[slot], (kept - slot) * sizeof *live);
        live[slot] = next;
        live_count = kept + 1;
        total = MAX(total, next->offset + padded_bytes(next));
    }
    return total;
}

pare_status plan_allocate(plan *work, pare_error *error) {
    buffer **live = arena_allocate(&work->memory, work->buffer_count, sizeof *live);
    char *base = live == NULL ? NULL : arena_allocate(&work->memory, assign_offsets(work, live), 1);
    work->scratch = arena_allocate(&work->memory, (size_t)work->thread_count, work->scratch_bytes);
    if (base == NULL || work->scratch == NULL) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0; i < work->buffer_count; i++) {
        if (!work->buffers[i]->is_constant) {
            work->buffers[i]->data = base + work->buffers[i]->offset;
        }
    }
    return PARE_OK;
}
