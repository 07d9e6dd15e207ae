/* Reshapes cost nothing: the output is the input's memory. Nor does a transposition that only turns
 * one layout into the other, which is all that those of an NHWC model do. */
#include "ops/op.h"
#include "runtime/layers/copy.h"

#include <string.h>

static bool view_match(layer_match *found) {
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

static void plan_transpose(plan *work, const graph_node *node) {
    const graph_value *input = node->inputs[0];
    const graph_value *output = node->outputs[0];
    for (layout from = 0; from <= LAYOUT_CHANNELS_LAST; from++) {
        strides steps = transposed_strides(node, from);
        for (layout to = 0; to <= LAYOUT_CHANNELS_LAST && plan_has(work, input, from); to++) {
            strides wanted = layout_strides(&output->tensor.shape, to);
            if (memcmp(&steps, &wanted, sizeof steps) == 0) {
                plan_alias(work, output, to, input, from);
                return;
            }
        }
    }
    layout from = plan_layout_of(work, input);
    region source = {plan_read(work, input, from), 0, transposed_strides(node, from)};
    copy_list list = {.work = work, .type = output->tensor.type};
    copy_list_add(&list, &output->tensor.shape, source,
                  region_to_write(work, output, LAYOUT_PLAIN));
    copy_list_plan(&list, node->name);
}

static void view_plan(plan *work, const layer_match *found) {
    const graph_value *input = found->inputs[0].value;
    const graph_value *output = found->last->outputs[0];
    if (found->last->op == &op_transpose) {
        plan_transpose(work, found->last);
        return;
    }
    layout shared = keeps_channels(&input->tensor.shape, &output->tensor.shape)
                        ? plan_layout_of(work, input)
                        : LAYOUT_PLAIN;
    plan_alias(work, output, shared, input, shared);
}

const layer_type view_layer = {"view", view_match, view_plan};
