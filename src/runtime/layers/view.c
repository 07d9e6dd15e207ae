/* Reshapes cost nothing: the output is the input's memory. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

static bool view_match(layer_match *found) {
    found->inputs[0].value = node_input(found->last, 0);
    return found->last->op->is_view;
}

/* Whether channels-last order is the same for both shapes. */
static bool keeps_channels(const shape *from, const shape *to) {
    image_sizes a = image_sizes_of(from);
    image_sizes b = image_sizes_of(to);
    bool both_plain = (a.channels == 1 || a.pixels == 1) && (b.channels == 1 || b.pixels == 1);
    return both_plain || (a.channels == b.channels && a.pixels == b.pixels);
}

static void view_plan(plan *work, const layer_match *found) {
    const graph_value *input = found->inputs[0].value;
    const graph_value *output = found->last->outputs[0];
    if (keeps_channels(&input->tensor.shape, &output->tensor.shape) &&
        plan_alias(work, output, input, LAYOUT_CHANNELS_LAST)) {
        return;
    }
    plan_read(work, input, LAYOUT_PLAIN);
    plan_alias(work, output, input, LAYOUT_PLAIN);
}

const layer_type view_layer = {view_match, view_plan};
