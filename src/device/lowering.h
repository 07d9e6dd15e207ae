/* What the files that turn nodes into kernel calls share. */
#ifndef PARE_DEVICE_LOWERING_H
#define PARE_DEVICE_LOWERING_H

#include "device/device_plan.h"
#include "graph/gradient_ops.h"

/* Fills in a step, after any that must come first; or returns false, having changed nothing. */
typedef bool lowering(device_plan *self, const graph_node *node, plan_step *step);

/* lower_products.c */
lowering lower_conv, lower_conv_transpose, lower_gemm;

/* If the last step only adds a convolution's bias to the value, and nothing else reads that, this
 * takes that step back and gives the bias to `step`. Accepts NULL. */
bool take_over_bias(device_plan *self, const graph_value *value, plan_step *step);

/* lower_elements.c */
lowering lower_map, lower_observe, lower_multiply, lower_concat, lower_slice, lower_enlarge,
    lower_pad, lower_blocks, lower_dropout_mask;

/* Whether an inferred Pad node pads with zeros. */
bool pads_with_zeros(const graph_node *node, pad_amounts *amounts);

/* lower_walks.c */
lowering lower_arithmetic, lower_transpose, lower_joint, lower_region, lower_any_pad,
    lower_resample;

/* lower_rows.c */
lowering lower_row_sum, lower_along_axis, lower_loss, lower_hard_negatives, lower_layer_norm,
    lower_column_statistics;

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
