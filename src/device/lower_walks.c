/* Kernel calls for nodes that walk one tensor in the order of another: copies and broadcasting.
 *
 * KERNEL_COMBINE takes any such node. KERNEL_COPY, which every back end has, takes those that move
 * runs of an image's channels. */
#include "device/lower.h"

#define CHANNEL_AXIS 1

static element_path path_of(device_tensor array) {
    return element_path_of(&array.shape, array.format.layout);
}

/* KERNEL_COMBINE reads a value as it lies, unless that is in a back end's own order. */
static device_tensor read_walkable(listing *self, const graph_value *value, kernel_kind kind) {
    if (kind == KERNEL_COPY) {
        return read_image(self, value);
    }
    const device_tensor home = listing_home(self, value, FORMAT_PLAIN);
    return home.format.layout == DEVICE_LAYOUT_FILTERS ? read_plain(self, value) : home;
}

/* An image stays channels last. */
static device_tensor write_like(listing *self, const graph_value *value, device_tensor source) {
    return source.format.layout == DEVICE_LAYOUT_CHANNELS_LAST && is_image(self, value)
               ? write_image(self, value)
               : write_plain(self, value);
}

/* Until its walk or its paths are changed, this copies x to y. */
static walk_params copy_between(device_tensor x, device_tensor y) {
    return (walk_params){
        .x = x, .y = y, .walk = y.shape, .x_path = path_of(x), .y_path = path_of(y), .factor = 1};
}

static walk_params start_copy(listing *self, const graph_value *x, const graph_value *y,
                              kernel_kind kind) {
    const device_tensor source = read_walkable(self, x, kind);
    return copy_between(source, write_like(self, y, source));
}

/* For KERNEL_COPY, a walk over some channels of all pixels becomes one over [pixels, 1, 1, run]. */
static void append_copy(listing *self, kernel_kind kind, walk_params copy) {
    if (kind == KERNEL_COPY) {
        const int64_t *dims = copy.walk.dims;
        copy.walk = SHAPE(dims[0] * dims[2] * dims[3], 1, 1, dims[CHANNEL_AXIS]);
        copy.x_path = (element_path){copy.x_path.first, {copy.x.shape.dims[CHANNEL_AXIS], 0, 0, 1}};
        copy.y_path = (element_path){copy.y_path.first, {copy.y.shape.dims[CHANNEL_AXIS], 0, 0, 1}};
    }
    APPEND_CALL(self, kind, copy);
}

static element_path broadcast_path(device_tensor array, const shape *walk) {
    const element_path dense = path_of(array);
    element_path path = {0};
    for (int own = 0; own < array.shape.rank; own++) {
        path.steps[walk->rank - array.shape.rank + own] =
            array.shape.dims[own] > 1 ? dense.steps[own] : 0;
    }
    return path;
}

bool lower_arithmetic(listing *self, const graph_node *node, kernel_kind kind) {
    static const struct {
        const op_def *op;
        combination combination;
    } binaries[] = {{&op_add, COMBINE_ADD},
                    {&op_sub, COMBINE_SUBTRACT},
                    {&op_mul, COMBINE_MULTIPLY},
                    {&op_div, COMBINE_DIVIDE},
                    {&op_prelu, COMBINE_SLOPE}};
    walk_params combine = start_copy(self, node->inputs[0], node->outputs[0], kind);
    combine.factor = node->op == &op_neg ? -1 : 1;
    for (size_t i = 0; i < ARRAY_COUNT(binaries); i++) {
        if (binaries[i].op == node->op) {
            combine.combination = binaries[i].combination;
            combine.other = read_walkable(self, node->inputs[1], kind);
            combine.x_path = broadcast_path(combine.x, &combine.walk);
            combine.other_path = broadcast_path(combine.other, &combine.walk);
        }
    }
    APPEND_CALL(self, kind, combine);
    return true;
}

/* What it gives is seldom an image, whatever its rank. */
bool lower_transpose(listing *self, const graph_node *node, kernel_kind kind) {
    const device_tensor x = read_walkable(self, node->inputs[0], kind);
    walk_params copy = copy_between(x, write_plain(self, node->outputs[0]));
    const element_path dense = copy.x_path;
    for (int axis = 0; axis < copy.walk.rank; axis++) {
        copy.x_path.steps[axis] = dense.steps[transpose_source_axis(node, axis)];
    }
    APPEND_CALL(self, kind, copy);
    return true;
}

/* A Concat or a Split, with a call for each part. */
bool lower_joint(listing *self, const graph_node *node, kernel_kind kind) {
    const bool joins = node->op == &op_concat;
    const int axis = op_axis(node, 0, rank_of(node->inputs[0]));
    if (kind == KERNEL_COPY && (!is_image(self, node->outputs[0]) || axis != CHANNEL_AXIS)) {
        return false;
    }
    walk_params copy = start_copy(self, node->inputs[0], node->outputs[0], kind);
    int64_t start = 0;
    for (size_t i = 0; i < (joins ? node->input_count : node->output_count); i++) {
        if (i > 0) {
            copy = joins ? copy_between(read_walkable(self, node->inputs[i], kind), copy.y)
                         : copy_between(copy.x, write_like(self, node->outputs[i], copy.x));
        }
        element_path *whole = joins ? &copy.y_path : &copy.x_path;
        whole->first = start * whole->steps[axis];
        copy.walk = joins ? copy.x.shape : copy.y.shape;
        start += copy.walk.dims[axis];
        append_copy(self, kind, copy);
    }
    return true;
}

/* A Slice, or its gradient. */
bool lower_slice(listing *self, const graph_node *node, kernel_kind kind) {
    const bool is_forward = node->op == &op_slice;
    graph_node slice = *node;
    slice.input_count = MIN(node->input_count, GRADIENT_INPUT);
    slice_region region;
    if (slice_read(&slice, &region, NULL) != PARE_OK) {
        return false;
    }
    bool takes_channels = is_image(self, node->outputs[0]);
    for (int axis = 0; axis < region.sizes.rank; axis++) {
        takes_channels &= region.steps[axis] == 1 &&
                          (axis == CHANNEL_AXIS ||
                           region.sizes.dims[axis] == op_input(node, 0)->shape.dims[axis]);
    }
    if (kind == KERNEL_COPY && !takes_channels) {
        return false;
    }
    walk_params copy =
        start_copy(self, node->inputs[is_forward ? 0 : GRADIENT_INPUT], node->outputs[0], kind);
    copy.walk = region.sizes;
    copy.clears_others = !is_forward;
    element_path *whole = is_forward ? &copy.x_path : &copy.y_path;
    for (int axis = 0; axis < region.sizes.rank; axis++) {
        whole->first += region.starts[axis] * whole->steps[axis];
        whole->steps[axis] *= region.sizes.dims[axis] > 1 ? region.steps[axis] : 1;
    }
    append_copy(self, kind, copy);
    return true;
}

/* Padding with zeros. A negative amount, as in its gradient, takes elements off. */
bool lower_pad(listing *self, const graph_node *node, kernel_kind kind) {
    const tensor *fill = op_input(node, 2);
    pad_amounts amounts;
    if (pad_read(node, &amounts, NULL) != PARE_OK ||
        strcmp(node_text(node, "mode", "constant"), "constant") != 0 ||
        (fill != NULL && (fill->data == NULL || tensor_get(fill, 0) != 0))) {
        return false;
    }
    bool pads_channels = is_image(self, node->outputs[0]);
    for (int axis = 0; axis < rank_of(node->inputs[0]); axis++) {
        pads_channels &=
            axis == CHANNEL_AXIS || (amounts.before[axis] == 0 && amounts.after[axis] == 0);
    }
    if (kind == KERNEL_COPY && !pads_channels) {
        return false;
    }
    walk_params copy = start_copy(self, node->inputs[0], node->outputs[0], kind);
    copy.clears_others = true;
    for (int axis = 0; axis < copy.walk.rank; axis++) {
        const int64_t before = amounts.before[axis];
        element_path *longer = before > 0 ? &copy.y_path : &copy.x_path;
        longer->first += MAX(before, -before) * longer->steps[axis];
        copy.walk.dims[axis] =
            MAX(copy.x.shape.dims[axis] + MIN(before, 0) + MIN(amounts.after[axis], 0), 0);
    }
    append_copy(self, kind, copy);
    return true;
}

/* SpaceToDepth or DepthToSpace, with the blocks first. The deep tensor lies in memory as
 * [rows of blocks, blocks in a row, rows of a block, the elements of one of those], and the wide
 * one has the middle two axes swapped. */
bool lower_blocks(listing *self, const graph_node *node, kernel_kind kind) {
    if (strcmp(node_text(node, "mode", "DCR"), "DCR") != 0 ||
        shape_count(&op_output(node)->shape) == 0) {
        return false;
    }
    const device_tensor x = read_image(self, node->inputs[0]);
    walk_params copy = copy_between(x, write_image(self, node->outputs[0]));
    const bool deepens = node->op == &op_space_to_depth;
    const int64_t *wide = deepens ? copy.x.shape.dims : copy.y.shape.dims;
    const int64_t *deep = deepens ? copy.y.shape.dims : copy.x.shape.dims;
    const int64_t side = wide[2] / deep[2];
    copy.walk = SHAPE(deep[0] * deep[2], deep[3], side, side * wide[CHANNEL_AXIS]);
    copy.x_path = copy.y_path = element_path_of(&copy.walk, DEVICE_LAYOUT_PLAIN);
    int64_t *wide_steps = deepens ? copy.x_path.steps : copy.y_path.steps;
    wide_steps[1] = side * wide[CHANNEL_AXIS];
    wide_steps[2] = wide[3] * wide[CHANNEL_AXIS];
    APPEND_CALL(self, kind, copy);
    return true;
}
