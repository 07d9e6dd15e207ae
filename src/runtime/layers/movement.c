/* Concat, Split, Slice, Pad, DepthToSpace and channel shuffles, as copies. The output has the
 * input's layout. */
#include "fuse/patterns.h"
#include "ops/op.h"
#include "runtime/layers/copy.h"

#include <string.h>

static bool has_channels_first(const graph_node *node) {
    return strcmp(node_text(node, "mode", "DCR"), "CRD") == 0;
}

static void add_concat(copy_list *list, const planned_layer *self) {
    const graph_node *node = self->match->last;
    int axis = op_axis(node, 0, op_output(node)->shape.rank);
    region target = port_region(&self->outputs[0]);
    for (size_t i = 0; i < node->input_count; i++) {
        const shape dims = port_shape(&self->inputs[i]);
        copy_list_add(list, &dims, port_region(&self->inputs[i]), target);
        target.first += dims.dims[axis] * target.steps.steps[axis];
    }
}

static void add_split(copy_list *list, const planned_layer *self) {
    const graph_node *node = self->match->last;
    int axis = op_axis(node, 0, op_output(node)->shape.rank);
    region source = port_region(&self->inputs[0]);
    for (size_t i = 0; i < node->output_count; i++) {
        const shape dims = port_shape(&self->outputs[i]);
        copy_list_add(list, &dims, source, port_region(&self->outputs[i]));
        source.first += dims.dims[axis] * source.steps.steps[axis];
    }
}

static void add_slice(copy_list *list, const planned_layer *self) {
    slice_region part;
    slice_read(self->match->last, &part, NULL);
    region source = port_region(&self->inputs[0]);
    for (int axis = 0; axis < part.sizes.rank; axis++) {
        source.first += part.starts[axis] * source.steps.steps[axis];
        source.steps.steps[axis] *= part.steps[axis];
    }
    copy_list_add(list, &part.sizes, source, port_region(&self->outputs[0]));
}

static bool pads_with_constant(const graph_node *node) {
    pad_amounts amounts;
    bool fits = strcmp(node_text(node, "mode", "constant"), "constant") == 0 &&
                pad_read(node, &amounts, NULL) == PARE_OK;
    for (int axis = 0; fits && axis < RANK_LIMIT; axis++) {
        fits = amounts.before[axis] >= 0 && amounts.after[axis] >= 0;
    }
    return fits;
}

/* Each axis in turn has its two margins filled, and is then narrowed to the input's length. */
static void add_pad(copy_list *list, const planned_layer *self) {
    const graph_node *node = self->match->last;
    pad_amounts amounts;
    pad_read(node, &amounts, NULL);
    region fill = {.memory = self->inputs[1].memory};
    if (fill.memory == NULL) {
        fill.memory = plan_constant(list->work, sizeof(float));
        if (fill.memory != NULL && op_input(node, 2) != NULL) {
            tensor_set(&(tensor){.type = list->type, .data = fill.memory->data}, 0,
                       tensor_get(op_input(node, 2), 0));
        }
    }
    region target = port_region(&self->outputs[0]);
    shape dims = op_output(node)->shape;
    for (int axis = 0; axis < dims.rank; axis++) {
        int64_t size = node->inputs[0]->tensor.shape.dims[axis];
        dims.dims[axis] = amounts.before[axis];
        copy_list_add(list, &dims, fill, target);
        target.first += amounts.before[axis] * target.steps.steps[axis];
        region after = target;
        after.first += size * target.steps.steps[axis];
        dims.dims[axis] = amounts.after[axis];
        copy_list_add(list, &dims, fill, after);
        dims.dims[axis] = size;
    }
    copy_list_add(list, &dims, port_region(&self->inputs[0]), target);
}

/* Over the axes [N, C, y, row in the block, x, column in the block]. */
static void add_blocks(copy_list *list, const planned_layer *self) {
    const graph_node *node = self->match->last;
    int64_t side = node_int(node, "blocksize", 1);
    bool to_space = node->op == &op_depth_to_space;
    region source = port_region(&self->inputs[0]);
    region target = port_region(&self->outputs[0]);
    region *deep = to_space ? &source : &target;
    region *wide = to_space ? &target : &source;
    const shape wide_shape = port_shape(to_space ? &self->outputs[0] : &self->inputs[0]);
    const int64_t *dims = wide_shape.dims;

    const int64_t *steps = wide->steps.steps;
    wide->steps =
        (strides){{steps[0], steps[1], steps[2] * side, steps[2], steps[3] * side, steps[3]}};
    steps = deep->steps.steps;
    int64_t channel_step = steps[1] * (has_channels_first(node) ? side * side : 1);
    int64_t block_step = steps[1] * (has_channels_first(node) ? 1 : dims[1]);
    deep->steps =
        (strides){{steps[0], channel_step, steps[2], side * block_step, steps[3], block_step}};
    copy_list_add(list, &SHAPE(dims[0], dims[1], dims[2] / side, side, dims[3] / side, side),
                  source, target);
}

/* The node is the last of its three. */
static void add_shuffle(copy_list *list, const planned_layer *self) {
    const int64_t *dims = op_output(self->match->last)->shape.dims;
    const int64_t groups = op_input(self->match->last, 0)->shape.dims[2];
    region source = port_region(&self->inputs[0]);
    region target = port_region(&self->outputs[0]);
    strides whole = source.steps;
    source.steps = (strides){{whole.steps[0], whole.steps[1] * (dims[1] / groups), whole.steps[1],
                              whole.steps[2], whole.steps[3]}};
    target.steps = (strides){
        {whole.steps[0], whole.steps[1], whole.steps[1] * groups, whole.steps[2], whole.steps[3]}};
    copy_list_add(list, &SHAPE(dims[0], groups, dims[1] / groups, dims[2], dims[3]), source,
                  target);
}

static const struct {
    const op_def *op;
    void (*add)(copy_list *list, const planned_layer *self);
} movers[] = {
    {&op_concat, add_concat},   {&op_depth_to_space, add_blocks}, {&op_pad, add_pad},
    {&op_slice, add_slice},     {&op_space_to_depth, add_blocks}, {&op_split, add_split},
    {&op_reshape, add_shuffle},
};

static size_t mover_row(const graph_node *node) {
    size_t row = 0;
    while (row < ARRAY_COUNT(movers) && movers[row].op != node->op) {
        row++;
    }
    return row;
}

/* Of the other inputs, a run reads only the value that a Pad fills with, if that is computed. */
static size_t moved_input_count(const graph_node *node) {
    return node->op == &op_concat ? node->input_count : 1;
}

static bool copy_match(graph_match *found) {
    const graph_node *node = found->last;
    for (size_t i = 0; i < moved_input_count(node); i++) {
        found->inputs[i].value = node->inputs[i];
    }
    if (node->op == &op_pad && op_input(node, 2) != NULL && op_input(node, 2)->data == NULL) {
        found->inputs[1].value = node->inputs[2];
    }
    return mover_row(node) < ARRAY_COUNT(movers) && type_is_movable(op_output(node)->type) &&
           (node->op != &op_pad || pads_with_constant(node)) &&
           (node->op != &op_reshape || match_shuffle(found));
}

/* Whether codes can be moved as they are packed: all are packed already, and no byte has to be
 * taken apart. */
static bool moves_packed(const schedule *order, const graph_node *node) {
    bool fits = op_output(node)->shape.rank == 4 && op_output(node)->type == PARE_UINT8 &&
                op_output(node)->shape.dims[1] % CODES_IN_BYTE == 0 &&
                (node->op == &op_space_to_depth || node->op == &op_concat ||
                 (node->op == &op_depth_to_space && !has_channels_first(node)));
    for (size_t i = 0; i < node->input_count && fits; i++) {
        fits = op_input(node, i)->shape.dims[1] % CODES_IN_BYTE == 0 &&
               schedule_has(order, node->inputs[i], LAYOUT_PACKED);
    }
    return fits;
}

/* Each input is read as it lies, and the outputs follow the first that is no constant. */
static void copy_assign(schedule *order, planned_layer *self) {
    const graph_node *node = self->match->last;
    if (moves_packed(order, node)) {
        assign_layout(self, LAYOUT_PACKED);
        return;
    }
    size_t leader = 0;
    while (leader + 1 < moved_input_count(node) && node->inputs[leader]->tensor.data != NULL) {
        leader++;
    }
    assign_layout(self, schedule_layout_at_hand(order, self->inputs[leader].value));
    for (size_t i = 0; i < moved_input_count(node); i++) {
        self->inputs[i].layout = schedule_layout_at_hand(order, self->inputs[i].value);
    }
}

static void copy_emit(plan *work, const planned_layer *self) {
    const graph_node *node = self->match->last;
    copy_list list = {.work = work, .type = op_output(node)->type};
    movers[mover_row(node)].add(&list, self);
    copy_list_emit(&list, node->name);
}

const layer_type copy_layer = {"copy", copy_match, copy_assign, copy_emit};
