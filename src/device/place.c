/* Plans the workspace: which slots work in place, and where each lies. */
#include "device/device_plan.h"

#include <stdlib.h>
#include <string.h>

/* Searching for gaps takes quadratic time, so only this many of the largest slots do. */
#define FITTED_SLOT_LIMIT 4096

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

static int compare_numbers(size_t a, size_t b) {
    return (a > b) - (a < b);
}

static int compare_larger_first(const void *a, const void *b) {
    const plan_slot *first = *(plan_slot *const *)a;
    const plan_slot *second = *(plan_slot *const *)b;
    int order = compare_numbers(second->bytes, first->bytes);
    return order != 0 ? order : compare_numbers(first->first_step, second->first_step);
}

static size_t end_of(const plan_slot *slot) {
    return (size_t)round_up((int64_t)(slot->offset_bytes + slot->bytes), MEMORY_ALIGNMENT);
}

/* Takes the lowest gap among the placed slots, which stay sorted by offset. */
static void place_slot(plan_slot *slot, plan_slot **placed, size_t placed_count) {
    slot->offset_bytes = 0;
    for (size_t i = 0; i < placed_count && placed[i]->offset_bytes < end_of(slot); i++) {
        if (placed[i]->first_step <= slot->last_step && slot->first_step <= placed[i]->last_step) {
            slot->offset_bytes = MAX(slot->offset_bytes, end_of(placed[i]));
        }
    }
    size_t position = placed_count;
    for (; position > 0 && placed[position - 1]->offset_bytes > slot->offset_bytes; position--) {
        placed[position] = placed[position - 1];
    }
    placed[position] = slot;
}

static int compare_last_steps(const void *a, const void *b) {
    return compare_numbers((*(plan_slot *const *)a)->last_step,
                           (*(plan_slot *const *)b)->last_step);
}

/* For slots of one size in order of their first steps. Each takes over from the one that ends
 * first, if that has ended, or else lengthens the workspace. */
static void place_equals(device_plan *self, plan_slot **slots, size_t count, plan_slot **ending) {
    memcpy(ending, slots, count * sizeof(plan_slot *));
    qsort(ending, count, sizeof(plan_slot *), compare_last_steps);
    for (size_t i = 0, ended = 0; i < count; i++) {
        const bool has_ended = ended < i && ending[ended]->last_step < slots[i]->first_step;
        slots[i]->offset_bytes = has_ended ? ending[ended++]->offset_bytes : self->workspace_bytes;
        self->workspace_bytes = MAX(self->workspace_bytes, end_of(slots[i]));
    }
}

void device_plan_place(device_plan *self) {
    plan_slot **roots = arena_allocate(&self->memory, self->slot_count, sizeof(plan_slot *));
    plan_slot **scratch = arena_allocate(&self->memory, self->slot_count, sizeof(plan_slot *));
    if (roots == NULL || scratch == NULL) {
        return;
    }
    for (size_t i = 0; i < self->step_count; i++) {
        work_in_place(self->steps[i], i);
    }
    size_t count = 0;
    for (size_t i = 0; i < self->slot_count; i++) {
        plan_slot *slot = self->slots[i];
        if (slot->replaces == NULL && slot->first_step <= slot->last_step) {
            roots[count++] = slot;
        }
        self->workspace_bytes =
            MAX(self->workspace_bytes, end_of(slot)); /* An unused one is at 0. */
    }
    qsort(roots, count, sizeof(plan_slot *), compare_larger_first);
    for (size_t i = 0; i < MIN(count, FITTED_SLOT_LIMIT); i++) {
        place_slot(roots[i], scratch, i);
        self->workspace_bytes = MAX(self->workspace_bytes, end_of(roots[i]));
    }
    for (size_t first = FITTED_SLOT_LIMIT, end = first; first < count; first = end) {
        while (end < count && roots[end]->bytes == roots[first]->bytes) {
            end++;
        }
        place_equals(self, roots + first, end - first, scratch);
    }
    for (size_t i = 0; i < self->slot_count; i++) {
        self->slots[i]->offset_bytes = root_of(self->slots[i])->offset_bytes;
    }
}
