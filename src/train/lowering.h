/* What the files that turn nodes into kernel calls share. */
#ifndef PARE_TRAIN_LOWERING_H
#define PARE_TRAIN_LOWERING_H

#include "graph/gradient_ops.h"
#include "train/device_plan.h"

/* Fills in a step, after any that must come first; or returns false, having changed nothing. */
typedef bool lowering(device_plan *self, const graph_node *node, plan_step *step);

lowering lower_map, lower_observe, lower_multiply, lower_concat, lower_slice, lower_enlarge,
    lower_pad, lower_blocks;

static inline int rank_of(const graph_value *value) {
    return value->tensor.shape.rank;
}

static inline plan_tensor read_activation(device_plan *self, const graph_value *value) {
    return value == NULL
               ? (plan_tensor){0}
               : device_plan_read(self, value, device_plan_activation_format(self, value));
}

static inline plan_tensor write_activation(device_plan *self, const graph_value *value) {
    return device_plan_write(self, value, device_plan_activation_format(self, value));
}

#endif
