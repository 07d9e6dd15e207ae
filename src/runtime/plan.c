/* Adds operations to a plan. */
#include "runtime/plan.h"

/* Some microseconds of work. */
#define ELEMENTS_PER_TASK 16384

void plan_add(plan *work, operation next, const void *state, size_t state_bytes) {
    next.stage = work->stage;
    next.state = state == NULL ? NULL : arena_copy(&work->memory, state, 1, state_bytes);
    next.rows.state = next.rows.state == NULL ? next.state : next.rows.state;
    operation *all =
        arena_grow(&work->memory, work->operations, work->operation_count, sizeof *all);
    if (all != NULL) {
        all[work->operation_count++] = next;
        work->operations = all;
    }
}

size_t plan_task_count(const plan *work, size_t element_count, size_t limit) {
    size_t threads = (size_t)work->thread_count;
    size_t count = MIN(element_count / ELEMENTS_PER_TASK + 1, threads == 1 ? 1 : 4 * threads);
    count = count > threads ? count / threads * threads : count;
    return MAX(MIN(count, limit), 1);
}
