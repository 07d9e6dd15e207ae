/* Kernel calls for nodes that work along one axis of plain tensors: losses, above all. */
#include "device/lowering.h"

#include "graph/binarize.h"

/* As [outer, length, inner], where the length is that of axes first .. end - 1. */
static plan_tensor read_along(device_plan *self, const graph_value *value, int first, int end) {
    plan_tensor array = device_plan_read(self, value, FORMAT_PLAIN);
    const shape dims = array.shape;
    array.shape = SHAPE(shape_product(&dims, 0, first), shape_product(&dims, first, end),
                        shape_product(&dims, end, dims.rank));
    return array;
}

static plan_tensor as_rows(plan_tensor array, int64_t length) {
    array.shape = SHAPE(shape_count(&array.shape) / length, length);
    return array;
}

/* Makes the step one that adds up a matrix's rows. */
static void sum_rows(device_plan *self, plan_tensor rows, const graph_value *sum, plan_step *step) {
    *step = (plan_step){.node = step->node, .call.kind = KERNEL_GATE_AND_SUM};
    step->tensors[ROLE_DY] = rows;
    step->tensors[ROLE_DBIAS] = device_plan_write(self, sum, FORMAT_PLAIN);
}

/* The gradient of what was broadcast over leading axes alone. */
bool lower_row_sum(device_plan *self, const graph_node *node, plan_step *step) {
    const shape source = broadcast_gradient_source(node);
    const shape *dims = &op_input(node, 1)->shape;
    int first = 0;
    while (first < source.rank && source.dims[first] == 1) {
        first++;
    }
    const int64_t length = shape_count(&source);
    if (length == 0 || shape_count(dims) == 0 || length != shape_product(dims, first, dims->rank)) {
        return false;
    }
    sum_rows(self, as_rows(device_plan_read(self, node->inputs[1], FORMAT_PLAIN), length),
             node->outputs[0], step);
    return true;
}

bool lower_along_axis(device_plan *self, const graph_node *node, plan_step *step) {
    const graph_value *x = node->inputs[0];
    const int axis = op_axis(node, node->op == &op_softmax ? -1 : 0, rank_of(x));
    const bool is_one_filter = node->op == &op_binarize && node_attribute(node, "axis") == NULL;
    step->tensors[ROLE_X] = read_along(self, x, axis, is_one_filter ? axis : axis + 1);
    step->tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    return true;
}

bool lower_loss(device_plan *self, const graph_node *node, plan_step *step) {
    static const operand_role roles[] = {ROLE_TARGETS, ROLE_WEIGHTS, ROLE_SCALE};
    const bool is_gradient = rank_of(node->outputs[0]) > 0;
    const bool is_mean = rank_of(node->inputs[0]) == 2 || step->call.kind == KERNEL_YOLO_LOSS;
    step->call.alpha =
        node_float(node, "weight", 1) / (float)(is_mean ? op_input(node, 0)->shape.dims[0] : 1);
    step->call.beta = node_float(node, "temperature", 1);
    step->call.is_relative = node_int(node, "is_relative", 0) != 0;
    step->tensors[ROLE_X] = read_along(self, node->inputs[0], 1, 2);
    for (size_t i = 1; i < node->input_count; i++) {
        const bool is_dy = is_gradient && i + 1 == node->input_count;
        step->tensors[is_dy ? ROLE_DY : roles[MIN(i, ARRAY_COUNT(roles)) - 1]] =
            device_plan_read(self, node->inputs[i], FORMAT_PLAIN);
    }
    step->tensors[is_gradient ? ROLE_DX : ROLE_Y] =
        device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    return true;
}

bool lower_hard_negatives(device_plan *self, const graph_node *node, plan_step *step) {
    step->call.beta = node_float(node, "smoothing", 0);
    step->tensors[ROLE_X] = read_along(self, node->inputs[0], 1, 2);
    step->tensors[ROLE_TARGETS] = device_plan_read(self, node->inputs[1], FORMAT_PLAIN);
    step->tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    return true;
}

/* LayerNormalization, or its gradients. */
bool lower_layer_norm(device_plan *self, const graph_node *node, plan_step *step) {
    const bool is_forward = node->op == &op_layer_normalization;
    const shape *dims = &op_output(node)->shape;
    const int64_t length = shape_product(dims, op_axis(node, -1, dims->rank), dims->rank);
    bool fits = shape_count(dims) > 0 && (!is_forward || node->output_count == 1);
    for (size_t i = 1; i < node->input_count && is_forward; i++) {
        fits &= node->inputs[i] == NULL || shape_count(&op_input(node, i)->shape) == length;
    }
    if (!fits) {
        return false;
    }
    plan_tensor *tensors = step->tensors;
    step->call.epsilon = node_float(node, "epsilon", 1e-5F);
    tensors[ROLE_X] = as_rows(device_plan_read(self, node->inputs[0], FORMAT_PLAIN), length);
    tensors[ROLE_SCALE] = device_plan_read(self, node->inputs[1], FORMAT_PLAIN);
    tensors[is_forward ? ROLE_BIAS : ROLE_DY] =
        device_plan_read(self, node_input(node, 2), FORMAT_PLAIN);
    tensors[is_forward ? ROLE_Y : ROLE_DX] =
        device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    if (!is_forward) {
        tensors[ROLE_Y] = device_plan_temporary(self, tensors[ROLE_X].shape, FORMAT_PLAIN);
        const plan_tensor terms[] = {tensors[ROLE_Y], as_rows(tensors[ROLE_DY], length)};
        for (size_t i = 0; i < ARRAY_COUNT(terms); i++) {
            device_plan_append(self, step);
            sum_rows(self, terms[i], node->outputs[1 + i], step);
        }
    }
    return true;
}

/* An image need not leave its layout if its statistics are by channel, or the order means nothing.
 */
bool lower_column_statistics(device_plan *self, const graph_node *node, plan_step *step) {
    const graph_value *x = node->inputs[0];
    const shape view = statistics_view(node);
    const bool is_last = rank_of(x) == 4 && view.dims[0] == x->tensor.shape.dims[0] &&
                         (node->op == &op_histogram || node_int(node, "axis", -1) == 1);
    step->call.alpha = node_float(node, "factor", 1);
    step->tensors[ROLE_X] = device_plan_read(
        self, x,
        is_last ? (device_format){DEVICE_LAYOUT_CHANNELS_LAST, PARE_FLOAT32, 0} : FORMAT_PLAIN);
    step->tensors[ROLE_X].shape =
        is_last ? SHAPE(view.dims[0], view.dims[3], view.dims[2], 1) : view;
    step->tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    return true;
}
