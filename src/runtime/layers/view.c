/* Reshapes of elements that the kernels do not move: the output is the input's memory. */
#include "ops/op.h"
#include "runtime/layers/layers.h"

static bool view_match(graph_match *found) {
    found->inputs[0].value = found->last->inputs[0];
    return found->last->op->is_view && found->last->output_count == 1;
}

static void view_assign(schedule *order, planned_layer *self) {
    (void)order;
    self->is_view = true;
}

const layer_type view_layer = {"view", view_match, view_assign, NULL};
