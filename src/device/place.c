/* Plans the workspace: which slots work in place, and where each lies. */
#include "device/device_plan.h"

#include "fuse/offsets.h"

static plan_slot *root_of(plan_slot *slot) {
    return slot->replaces != NULL ? slot->replaces : slot;
}

/* Writing over an operand that was just read saves fetching the lines of a new buffer. */
static void work_in_place(const plan_step *step, size_t step_index) {
    static const operand_role candidates[] = {ROLE_DY, ROLE_X, ROLE_ADDEND};
    for (size_t i = 0; step->in_place != NULL && i < ARRAY_COUNT(candidates); i++) {
        plan_slot *slot = step->tensors[candidates[i]].slot;
        if (slot != NULL && slot->constant == NULL && slot->bytes == step->in_place->bytes &&
            slot->last_step == step_index) {
            step->in_place->replaces = root_of(slot);
            root_of(slot)->last_step = step->in_place->last_step;
            return;
        }
    }
}

static bool needs_memory(const plan_slot *slot) {
    return slot->replaces == NULL && slot->first_step <= slot->last_step;
}

void device_plan_place(device_plan *self) {
    live_buffer *lives = arena_allocate(&self->memory, self->slot_count, sizeof *lives);
    if (lives == NULL) {
        return;
    }
    for (size_t i = 0; i < self->step_count; i++) {
        work_in_place(self->steps[i], i);
    }
    size_t count = 0;
    for (size_t i = 0; i < self->slot_count; i++) {
        const plan_slot *slot = self->slots[i];
        if (needs_memory(slot)) {
            lives[count++] = (live_buffer){slot->bytes, slot->first_step, slot->last_step, 0};
        }
    }
    self->workspace_bytes = offsets_assign(lives, count, OFFSETS_LARGEST_FIRST, &self->memory);
    for (size_t i = 0, next = 0; i < self->slot_count; i++) {
        plan_slot *slot = self->slots[i];
        slot->offset_bytes =
            needs_memory(slot) ? lives[next++].offset : root_of(slot)->offset_bytes;
        self->workspace_bytes = MAX(self->workspace_bytes, slot->offset_bytes + slot->bytes);
    }
}
