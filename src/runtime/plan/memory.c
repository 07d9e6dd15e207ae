/* Tracks which values are at hand in which layouts, and places their buffers. */
#include "runtime/plan/memory.h"

#include "fuse/offsets.h"
#include "runtime/layers/layers.h"

#include <string.h>

strides layout_strides(const shape *dims, layout chosen) {
    if (chosen == LAYOUT_PLAIN || dims->rank != 4) {
        return strides_broadcast(dims, dims->rank);
    }
    const int64_t *sizes = dims->dims;
    strides moved = strides_broadcast(&SHAPE(sizes[0], sizes[2], sizes[3], sizes[1]), 4);
    return (strides){{moved.steps[0], moved.steps[3], moved.steps[1], moved.steps[2]}};
}

shape layout_shape(const shape *dims, layout chosen) {
    if (chosen == LAYOUT_PLAIN || dims->rank != 4) {
        return *dims;
    }
    const shape own = chosen == LAYOUT_PACKED ? shape_when_packed(dims) : *dims;
    return SHAPE(own.dims[0], own.dims[2], own.dims[3], own.dims[1]);
}

strides buffer_strides(const buffer *memory, const tensor *content, layout chosen) {
    const shape *dims = &content->shape;
    strides result = layout_strides(dims, chosen);
    const int within_pixel = chosen == LAYOUT_PLAIN || dims->rank != 4 ? dims->rank - 1 : 1;
    for (int axis = 0; axis < dims->rank && buffer_is_slice(memory); axis++) {
        if (axis != within_pixel) {
            result.steps[axis] =
                result.steps[axis] * (int64_t)memory->pixel_bytes / (int64_t)memory->width_bytes;
        }
    }
    return result;
}

static buffer *add_buffer(plan *work, size_t bytes, bool is_constant) {
    buffer *added = arena_allocate(&work->memory, 1, sizeof *added);
    buffer **all = arena_grow(&work->memory, work->buffers, work->buffer_count, sizeof(buffer *));
    void *data = is_constant ? arena_allocate(&work->memory, bytes + KERNEL_SLACK_BYTES, 1) : NULL;
    if (added == NULL || all == NULL || work->memory.failed) {
        return NULL;
    }
    *added = (buffer){.data = data,
                      .bytes = bytes,
                      .owner = added,
                      .first_use = work->stage,
                      .last_use = work->stage};
    all[work->buffer_count++] = added;
    work->buffers = all;
    return added;
}

const buffer *plan_temporary(plan *work, size_t bytes) {
    return add_buffer(work, bytes, false);
}

const buffer *plan_constant(plan *work, size_t bytes) {
    return add_buffer(work, bytes, true);
}

/* Gives a value a buffer in one layout, which starts where `memory` does. */
static buffer *place_once(plan *work, const graph_value *value, layout chosen,
                          const buffer *memory) {
    buffer *added = memory == NULL ? NULL : add_buffer(work, 0, false);
    if (added != NULL) {
        const shape dims = layout_shape(&value->tensor.shape, chosen);
        const size_t element_bytes = type_bytes(value->tensor.type);
        *added = (buffer){.data = memory->data,
                          .bytes = (size_t)shape_count(&dims) * element_bytes,
                          .width_bytes = (size_t)shape_row_length(&dims) * element_bytes,
                          .is_tiled = chosen == LAYOUT_TILED,
                          .owner = memory->owner,
                          .offset = memory->offset};
        added->pixel_bytes = buffer_is_slice(memory) ? memory->pixel_bytes : added->width_bytes;
    }
    return work->placements[value->index][chosen] = added;
}

static buffer *place(plan *work, const graph_value *value, layout chosen, const buffer *memory) {
    if (chosen <= LAYOUT_CHANNELS_LAST && layouts_agree(&value->tensor.shape)) {
        place_once(work, value, chosen == LAYOUT_PLAIN ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN,
                   memory);
    }
    return place_once(work, value, chosen, memory);
}

buffer *plan_home(plan *work, const graph_value *value, layout chosen) {
    buffer **home = &work->homes[value->index][layout_distinct(&value->tensor.shape, chosen)];
    if (*home != NULL) {
        return *home;
    }
    const shape dims = layout_shape(&value->tensor.shape, chosen);
    const size_t width = (size_t)shape_row_length(&dims) * type_bytes(value->tensor.type);
    const size_t bytes =
        chosen == LAYOUT_TILED
            ? tiled_image_bytes(work->kernels->lanes, (size_t)shape_product(&dims, 0, 3), width)
            : (size_t)shape_count(&dims) * type_bytes(value->tensor.type);
    *home = add_buffer(work, bytes, false);
    if (*home != NULL) {
        (*home)->width_bytes = (*home)->pixel_bytes = width;
        (*home)->first_use = SIZE_MAX;
    }
    return *home;
}

const buffer *plan_write(plan *work, const graph_value *value, layout chosen) {
    const buffer *home = plan_home(work, value, chosen);
    if (home != NULL) {
        home->owner->first_use = MIN(home->owner->first_use, work->stage);
        home->owner->last_use = MAX(home->owner->last_use, work->stage);
    }
    return place(work, value, chosen, home);
}

bool plan_has(const plan *work, const graph_value *value, layout wanted) {
    return work->placements[value->index][wanted] != NULL;
}

layout plan_layout_of(const plan *work, const graph_value *value) {
    bool is_moved =
        (plan_has(work, value, LAYOUT_CHANNELS_LAST) || plan_has(work, value, LAYOUT_PACKED)) &&
        (type_bytes(value->tensor.type) == 1 || value->tensor.type == PARE_FLOAT32);
    return is_moved ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN;
}

static void copy_constant(plan *work, const graph_value *value, layout wanted) {
    const tensor *known = &value->tensor;
    const buffer *copy = place(work, value, wanted, add_buffer(work, tensor_bytes(known), true));
    if (copy == NULL) {
        return;
    }
    if (wanted == LAYOUT_PLAIN || layouts_agree(&known->shape)) {
        memcpy(copy->data, known->data, copy->bytes);
        return;
    }
    const int64_t *dims = known->shape.dims;
    strides plain = layout_strides(&known->shape, LAYOUT_PLAIN);
    strides_gather(&(tensor){.type = known->type, .data = copy->data},
                   &SHAPE(dims[0], dims[2], dims[3], dims[1]), known, 0,
                   &(strides){{plain.steps[0], plain.steps[2], plain.steps[3], plain.steps[1]}});
}

static const buffer *mark_read(const plan *work, buffer *memory) {
    if (memory != NULL) {
        memory->owner->last_use = MAX(memory->owner->last_use, work->stage);
        memory->owner->read_count++;
    }
    return memory;
}

/* Packed codes are made from channels-last bytes, and turn back into those. */
const buffer *plan_read(plan *work, const graph_value *value, layout wanted) {
    buffer **placements = work->placements[value->index];
    if (placements[wanted] == NULL && placements[LAYOUT_PACKED] != NULL &&
        placements[LAYOUT_CHANNELS_LAST] == NULL) {
        plan_repack(work, value, mark_read(work, placements[LAYOUT_PACKED]), LAYOUT_CHANNELS_LAST);
    }
    buffer *other = placements[wanted == LAYOUT_PLAIN ? LAYOUT_CHANNELS_LAST : LAYOUT_PLAIN];
    if (placements[wanted] == NULL && wanted == LAYOUT_PACKED) {
        plan_repack(work, value, plan_read(work, value, LAYOUT_CHANNELS_LAST), wanted);
    } else if (placements[wanted] == NULL && value->tensor.data != NULL) {
        copy_constant(work, value, wanted);
    } else if (placements[wanted] == NULL && other != NULL) {
        plan_reorder(work, value, mark_read(work, other), plan_write(work, value, wanted), wanted);
    }
    return mark_read(work, placements[wanted]);
}

void plan_reserve_scratch(plan *work, size_t bytes) {
    size_t total = 0;
    scratch_piece(&total, bytes);
    work->scratch_bytes = MAX(work->scratch_bytes, total);
}

pare_status plan_allocate(plan *work, pare_error *error) {
    live_buffer *lives = arena_allocate(&work->memory, work->buffer_count, sizeof *lives);
    if (lives == NULL) {
        return error_out_of_memory(error);
    }
    size_t count = 0;
    for (size_t i = 0; i < work->buffer_count; i++) {
        const buffer *own = work->buffers[i];
        if (own->data == NULL && own->owner == own) {
            lives[count++] = (live_buffer){.bytes = own->bytes + KERNEL_SLACK_BYTES,
                                           .first_use = own->first_use,
                                           .last_use = own->last_use};
        }
    }
    const size_t bytes = offsets_assign(lives, count, OFFSETS_BY_FIRST_USE, &work->memory);
    char *base = arena_allocate(&work->memory, bytes, 1);
    work->scratch = arena_allocate(&work->memory, (size_t)work->thread_count, work->scratch_bytes);
    if (work->memory.failed) {
        return error_out_of_memory(error);
    }
    for (size_t i = 0, next = 0; i < work->buffer_count; i++) {
        buffer *own = work->buffers[i];
        if (own->data == NULL && own->owner == own) {
            own->data = base + lives[next++].offset;
        }
    }
    for (size_t i = 0; i < work->buffer_count; i++) {
        work->buffers[i]->data = (char *)work->buffers[i]->owner->data + work->buffers[i]->offset;
    }
    return PARE_OK;
}

bool plan_move_input(plan *work, const graph_value *input, void *data) {
    const graph *network = work->graph;
    buffer *owner = work->placements[input->index][LAYOUT_PLAIN]->owner;
    for (size_t i = 0; i < network->output_count; i++) {
        const buffer *output = work->placements[network->outputs[i]->index][LAYOUT_PLAIN];
        if (output != NULL && output->owner == owner) {
            return false;
        }
    }
    for (size_t i = 0; i < work->buffer_count; i++) {
        if (work->buffers[i]->owner == owner) {
            work->buffers[i]->data = (char *)data + work->buffers[i]->offset;
        }
    }
    for (size_t i = 0; i < network->value_count; i++) {
        const buffer *plain = work->placements[i][LAYOUT_PLAIN];
        if (plain != NULL && plain->owner == owner) {
            network->values[i]->tensor.data = plain->data;
        }
    }
    return true;
}
