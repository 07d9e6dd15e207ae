/* Reshapes cost nothing: the output is the input's memory. Nor does a transposition that only turns
 * one layout into the other, which is all that those of an NHWC model do. */
#include "ops/op.h"
#include "runtime/layers/copy.h"

#include <string.h>

static bool view_match(graph_match *found) {
    const graph_node *node = found->last;
    found->inputs[0].value = node->inputs[0];
    return (node->op->is_view && node->output_count == 1) ||
           (node->op == &op_transpose && type_is_movable(op_output(node)->type));
}

/* Whether channels-last order is the same for both shapes. */
static bool keeps_channels(const shape *from, const shape *to) {
    return from->rank == 4 && to->rank == 4 && from->dims[0] == to->dims[0] &&
           from->dims[1] == to->dims[1];
}

static strides transposed_strides(const graph_node *node, layout source) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    strides own = layout_strides(dims, source);
    strides moved = {{0}};
    for (int axis = 0; axis < dims->rank; axis++) {
        moved.steps[axis] = own.steps[transpose_source_axis(node, axis)];
    }
    return moved;
}

/* Looks for two layouts in which the input and the output are the same bytes. */
static void assign_transpose(const schedule *order, planned_layer *self) {
    layer_port *input = &self->inputs[0];
    layer_port *output = &self->outputs[0];
    for (layout from = 0; from <= LAYOUT_CHANNELS_LAST; from++) {
        strides steps = transposed_strides(self->match->last, from);
        for (layout to = 0; to <= LAYOUT_CHANNELS_LAST && schedule_has(order, input->value, from);
             to++) {
            strides wanted = layout_strides(&output->value->tensor.shape, to);
            if (memcmp(&steps, &wanted, sizeof steps) == 0) {
                input->layout = from;
                output->layout = to;
                self->is_view = true;
                return;
            }
        }
    }
    input->layout = schedule_layout_at_hand(order, input->value);
}

static void view_assign(schedule *order, planned_layer *self) {
    const graph_node *node = self->match->last;
    if (node->op == &op_transpose) {
        assign_transpose(order, self);
        return;
    }
    self->is_view = true;
    if (keeps_channels(&op_input(node, 0)->shape, &op_output(node)->shape)) {
        assign_layout_at_hand(order, self);
    }
}

/* For a transposition that is no view. */
static void transpose_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    region source = {self->inputs[0].memory, 0, transposed_strides(node, self->inputs[0].layout)};
    copy_list list = {.work = work, .type = op_output(node)->type};
    copy_list_add(&list, &op_output(node)->shape, source, port_region(&self->outputs[0]));
    copy_list_emit(&list, node->name);
}

const layer_type view_layer = {"view", view_match, view_assign, transpose_emit};
