/* Concat, Split, Slice, Pad, DepthToSpace and channel shuffles, as copies. The output has the
 * input's layout. */
#include "ops/op.h"
#include "runtime/layers/copy.h"

#include <string.h>

static bool has_channels_first(const graph_node *node) {
    return strcmp(node_text(node, "mode", "DCR"), "CRD") == 0;
}

static layout layout_of_inputs(const plan *work, const graph_node *node) {
    size_t first = 0;
    while (first + 1 < node->input_count && node->inputs[first]->tensor.data != NULL) {
        first++;
    }
    return plan_layout_of(work, node->inputs[first]);
}

/* Whether codes can be moved as they are packed: all are packed already, and no byte has to be
 * taken apart. */
static bool moves_packed(const plan *work, const graph_node *node) {
    bool fits = op_output(node)->shape.rank == 4 && op_output(node)->type == PARE_UINT8 &&
                op_output(node)->shape.dims[1] % CODES_IN_BYTE == 0 &&
                (node->op == &op_space_to_depth || node->op == &op_concat ||
                 (node->op == &op_depth_to_space && !has_channels_first(node)));
    for (size_t i = 0; i < node->input_count && fits; i++) {
        fits = op_input(node, i)->shape.dims[1] % CODES_IN_BYTE == 0 &&
               plan_has(work, node->inputs[i], LAYOUT_PACKED);
    }
    return fits;
}

/* A value as a copy that may be one of packed codes sees it. */
static shape moved_shape(const copy_list *list, const graph_value *value) {
    return list->is_packed ? shape_when_packed(&value->tensor.shape) : value->tensor.shape;
}

static region moved_source(const copy_list *list, const graph_value *value) {
    const shape dims = moved_shape(list, value);
    return list->is_packed ? (region){plan_read(list->work, value, LAYOUT_PACKED), 0,
                                      layout_strides(&dims, LAYOUT_PACKED)}
                           : region_to_read(list->work, value);
}

static region moved_target(const copy_list *list, const graph_node *node) {
    const shape dims = moved_shape(list, node->outputs[0]);
    const layout chosen = list->is_packed ? LAYOUT_PACKED : layout_of_inputs(list->work, node);
    return (region){plan_write(list->work, node->outputs[0], chosen), 0,
                    layout_strides(&dims, chosen)};
}

static void add_concat(copy_list *list, const graph_node *node) {
    int axis = op_axis(node, 0, op_output(node)->shape.rank);
    region target = moved_target(list, node);
    for (size_t i = 0; i < node->input_count; i++) {
        const shape dims = moved_shape(list, node->inputs[i]);
        copy_list_add(list, &dims, moved_source(list, node->inputs[i]), target);
        target.first += dims.dims[axis] * target.steps.steps[axis];
    }
}

static void add_split(copy_list *list, const graph_node *node) {
    int axis = op_axis(node, 0, op_output(node)->shape.rank);
    layout chosen = plan_layout_of(list->work, node->inputs[0]);
    region source = region_to_read(list->work, node->inputs[0]);
    for (size_t i = 0; i < node->output_count; i++) {
        const shape *dims = &node->outputs[i]->tensor.shape;
        copy_list_add(list, dims, source, region_to_write(list->work, node->outputs[i], chosen));
        source.first += dims->dims[axis] * source.steps.steps[axis];
    }
}

static void add_slice(copy_list *list, const graph_node *node) {
    slice_region part;
    slice_read(node, &part, NULL);
    layout chosen = plan_layout_of(list->work, node->inputs[0]);
    region source = region_to_read(list->work, node->inputs[0]);
    for (int axis = 0; axis < part.sizes.rank; axis++) {
        source.first += part.starts[axis] * source.steps.steps[axis];
        source.steps.steps[axis] *= part.steps[axis];
    }
    copy_list_add(list, &part.sizes, source, region_to_write(list->work, node->outputs[0], chosen));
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
static void add_pad(copy_list *list, const graph_node *node) {
    pad_amounts amounts;
    pad_read(node, &amounts, NULL);
    region fill = {.memory = plan_constant(list->work, sizeof(float))};
    if (op_input(node, 2) != NULL && op_input(node, 2)->data == NULL) {
        fill.memory = plan_read(list->work, node->inputs[2], LAYOUT_PLAIN);
    } else if (fill.memory != NULL && op_input(node, 2) != NULL) {
        tensor_set(&(tensor){.type = list->type, .data = fill.memory->data}, 0,
                   tensor_get(op_input(node, 2), 0));
    }
    layout chosen = plan_layout_of(list->work, node->inputs[0]);
    region source = region_to_read(list->work, node->inputs[0]);
    region target = region_to_write(list->work, node->outputs[0], chosen);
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
    copy_list_add(list, &dims, source, target);
}

/* Over the axes [N, C, y, row in the block, x, column in the block]. */
static void add_blocks(copy_list *list, const graph_node *node) {
    int64_t side = node_int(node, "blocksize", 1);
    bool to_space = node->op == &op_depth_to_space;
    region source = moved_source(list, node->inputs[0]);
    region target = moved_target(list, node);
    region *deep = to_space ? &source : &target;
    region *wide = to_space ? &target : &source;
    const shape wide_shape = moved_shape(list, to_space ? node->outputs[0] : node->inputs[0]);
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

static const struct {
    const op_def *op;
    void (*add)(copy_list *list, const graph_node *node);
} movers[] = {
    {&op_concat, add_concat}, {&op_depth_to_space, add_blocks}, {&op_pad, add_pad},
    {&op_slice, add_slice},   {&op_space_to_depth, add_blocks}, {&op_split, add_split},
};

static size_t mover_row(const graph_node *node) {
    size_t row = 0;
    while (row < ARRAY_COUNT(movers) && movers[row].op != node->op) {
        row++;
    }
    return row;
}

static bool copy_match(layer_match *found) {
    const graph_node *node = found->last;
    return mover_row(node) < ARRAY_COUNT(movers) && type_is_movable(op_output(node)->type) &&
           (node->op != &op_pad || pads_with_constant(node));
}

static void copy_plan(plan *work, const layer_match *found) {
    copy_list list = {.work = work,
                      .type = op_output(found->last)->type,
                      .is_packed = moves_packed(work, found->last)};
    movers[mover_row(found->last)].add(&list, found->last);
    copy_list_plan(&list, found->last->name);
}

const layer_type copy_layer = {"copy", copy_match, copy_plan};

/* [N, C, H, W] as [N, groups, C / groups, H, W], with those two axes swapped, and back. */
static bool shuffle_match(layer_match *found) {
    const graph_node *swap =
        found->last->op == &op_reshape ? private_producer(found->last->inputs[0]) : NULL;
    const graph_node *cut =
        swap != NULL && swap->op == &op_transpose ? private_producer(swap->inputs[0]) : NULL;
    if (cut == NULL || cut->op != &op_reshape || !type_is_movable(op_output(cut)->type)) {
        return false;
    }
    found->inputs[0].value = cut->inputs[0];
    const shape *dims = &cut->inputs[0]->tensor.shape;
    const shape *parts = &op_output(cut)->shape;
    bool fits = dims->rank == 4 && shape_equal(dims, &op_output(found->last)->shape) &&
                parts->rank > 3 && parts->dims[0] == dims->dims[0] &&
                shape_product(parts, 1, 3) == dims->dims[1];
    for (int axis = 0; fits && axis < parts->rank; axis++) {
        fits = transpose_source_axis(swap, axis) == (axis == 1 || axis == 2 ? 3 - axis : axis);
    }
    return fits;
}

static void shuffle_plan(plan *work, const layer_match *found) {
    const tensor *output = op_output(found->last);
    const int64_t *dims = output->shape.dims;
    int64_t groups = found->last->inputs[0]->tensor.shape.dims[2];
    layout chosen = plan_layout_of(work, found->inputs[0].value);
    region source = region_to_read(work, found->inputs[0].value);
    region target = region_to_write(work, found->last->outputs[0], chosen);
    strides whole = source.steps;
    source.steps = (strides){{whole.steps[0], whole.steps[1] * (dims[1] / groups), whole.steps[1],
                              whole.steps[2], whole.steps[3]}};
    target.steps = (strides){
        {whole.steps[0], whole.steps[1], whole.steps[1] * groups, whole.steps[2], whole.steps[3]}};
    copy_list list = {.work = work, .type = output->type};
    copy_list_add(&list, &SHAPE(dims[0], groups, dims[1] / groups, dims[2], dims[3]), source,
                  target);
    copy_list_plan(&list, found->last->name);
}

const layer_type shuffle_layer = {"shuffle", shuffle_match, shuffle_plan};
