/* Places a plan's buffers. */
#ifndef PARE_RUNTIME_PLAN_MEMORY_H
#define PARE_RUNTIME_PLAN_MEMORY_H

#include "runtime/plan/plan.h"

/* One name for layouts that are the same for this shape. */
static inline layout layout_distinct(const shape *dims, layout chosen) {
    return chosen == LAYOUT_CHANNELS_LAST && layouts_agree(dims) ? LAYOUT_PLAIN : chosen;
}

/* The memory that plan_write will give a value. It starts as its own owner. NULL when memory has
 * run out. */
buffer *plan_home(plan *work, const graph_value *value, layout chosen);

/* Gives every buffer and the scratch their memory. Buffers that are never in use at once share. */
pare_status plan_allocate(plan *work, pare_error *error);

/* Has runs read an input from other memory, or from its own again. Refuses one that is an output
 * too. */
bool plan_move_input(plan *work, const graph_value *input, void *data);

#endif
