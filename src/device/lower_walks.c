/* Kernel calls for nodes that walk one tensor in the order of another. */
#include "device/lowering.h"

#include "ops/resize.h"

static void set_operand(plan_step *step, operand_role role, plan_tensor array) {
    step->tensors[role] = array;
    step->call.paths[role] = element_path_of(&array.shape, array.format.layout);
}

/* As it lies, unless that is in a back end's own order. */
static plan_tensor read_walkable(device_plan *self, const graph_value *value) {
    const plan_tensor home = device_plan_home(self, value, FORMAT_PLAIN);
    return home.format.layout == DEVICE_LAYOUT_FILTERS ? device_plan_read(self, value, FORMAT_PLAIN)
                                                       : home;
}

/* An image stays channels last. */
static plan_tensor write_like(device_plan *self, const graph_value *value, plan_tensor source) {
    return source.format.layout == DEVICE_LAYOUT_CHANNELS_LAST && rank_of(value) == 4
               ? write_activation(self, value)
               : device_plan_write(self, value, FORMAT_PLAIN);
}

/* Until its paths are changed, the step copies x to the output. */
static void start_copy(device_plan *self, const graph_value *x, const graph_value *output,
                       plan_step *step) {
    step->call.alpha = 1;
    step->call.walk = output->tensor.shape;
    set_operand(step, ROLE_X, read_walkable(self, x));
    set_operand(step, ROLE_Y, write_like(self, output, step->tensors[ROLE_X]));
}

static void broadcast_operand(plan_step *step, operand_role role) {
    const shape *own = &step->tensors[role].shape;
    const strides dense = step->call.paths[role].layout;
    for (int axis = 0; axis < step->call.walk.rank; axis++) {
        const int source = axis - (step->call.walk.rank - own->rank);
        step->call.paths[role].layout.steps[axis] =
            source >= 0 && own->dims[source] > 1 ? dense.steps[source] : 0;
    }
}

bool lower_arithmetic(device_plan *self, const graph_node *node, plan_step *step) {
    start_copy(self, node->inputs[0], node->outputs[0], step);
    if (node->op == &op_neg) {
        step->call.alpha = -1;
        return true;
    }
    step->call.combination = node->op == &op_add   ? COMBINE_ADD
                             : node->op == &op_sub ? COMBINE_SUBTRACT
                             : node->op == &op_mul ? COMBINE_MULTIPLY
                             : node->op == &op_div ? COMBINE_DIVIDE
                                                   : COMBINE_SLOPE;
    set_operand(step, ROLE_ADDEND, read_walkable(self, node->inputs[1]));
    broadcast_operand(step, ROLE_X);
    broadcast_operand(step, ROLE_ADDEND);
    return true;
}

/* What it gives is seldom an image, whatever its rank. */
bool lower_transpose(device_plan *self, const graph_node *node, plan_step *step) {
    step->call.alpha = 1;
    step->call.walk = op_output(node)->shape;
    set_operand(step, ROLE_X, read_walkable(self, node->inputs[0]));
    set_operand(step, ROLE_Y, device_plan_write(self, node->outputs[0], FORMAT_PLAIN));
    const strides dense = step->call.paths[ROLE_X].layout;
    for (int axis = 0; axis < step->call.walk.rank; axis++) {
        step->call.paths[ROLE_X].layout.steps[axis] =
            dense.steps[transpose_source_axis(node, axis)];
    }
    return true;
}

/* A Concat or a Split, with a step for each part. */
bool lower_joint(device_plan *self, const graph_node *node, plan_step *step) {
    const bool joins = node->op == &op_concat;
    const int axis = op_axis(node, 0, rank_of(node->inputs[0]));
    element_path *whole = &step->call.paths[joins ? ROLE_Y : ROLE_X];
    start_copy(self, node->inputs[0], node->outputs[0], step);
    step->call.walk = step->tensors[joins ? ROLE_X : ROLE_Y].shape;
    for (size_t i = 1; i < MAX(node->input_count * joins, node->output_count); i++) {
        device_plan_append(self, step);
        whole->first += step->call.walk.dims[axis] * whole->layout.steps[axis];
        const plan_tensor part = joins ? read_walkable(self, node->inputs[i])
                                       : write_like(self, node->outputs[i], step->tensors[ROLE_X]);
        set_operand(step, joins ? ROLE_X : ROLE_Y, part);
        step->call.walk = part.shape;
    }
    return true;
}

/* A Slice, or its gradient. */
bool lower_region(device_plan *self, const graph_node *node, plan_step *step) {
    const bool is_forward = node->op == &op_slice;
    graph_node slice = *node;
    slice.input_count = MIN(node->input_count, GRADIENT_INPUT);
    slice_region region;
    if (slice_read(&slice, &region, NULL) != PARE_OK) {
        return false;
    }
    start_copy(self, node->inputs[is_forward ? 0 : GRADIENT_INPUT], node->outputs[0], step);
    step->call.walk = region.sizes;
    step->call.clears_others = !is_forward;
    element_path *whole = &step->call.paths[is_forward ? ROLE_X : ROLE_Y];
    for (int axis = 0; axis < region.sizes.rank; axis++) {
        whole->first += region.starts[axis] * whole->layout.steps[axis];
        whole->layout.steps[axis] *= region.sizes.dims[axis] > 1 ? region.steps[axis] : 1;
    }
    return true;
}

/* A negative amount takes elements off. */
bool lower_any_pad(device_plan *self, const graph_node *node, plan_step *step) {
    pad_amounts amounts;
    if (!pads_with_zeros(node, &amounts)) {
        return false;
    }
    start_copy(self, node->inputs[0], node->outputs[0], step);
    step->call.clears_others = true;
    for (int axis = 0; axis < step->call.walk.rank; axis++) {
        const int64_t before = amounts.before[axis];
        element_path *longer = &step->call.paths[before > 0 ? ROLE_Y : ROLE_X];
        longer->first += MAX(before, -before) * longer->layout.steps[axis];
        step->call.walk.dims[axis] = MAX(
            op_input(node, 0)->shape.dims[axis] + MIN(before, 0) + MIN(amounts.after[axis], 0), 0);
    }
    return true;
}

/* Enters each tap along an axis into a table for KERNEL_RESAMPLE, in ascending order. While that
 * has no data, this only widens it. `firsts` has room for each of its rows. */
static void enter_taps(const resize_mapping *mapping, int axis, bool is_forward, int64_t *firsts,
                       tensor *table) {
    memset(firsts, -1, (size_t)table->shape.dims[0] * sizeof *firsts);
    for (int64_t i = 0; i < 2 * mapping->output.dims[axis]; i++) {
        const resize_taps taps = resize_taps_of(mapping, axis, i / 2);
        const float weight = i % 2 == 0 ? 1 - taps.weight : taps.weight;
        const int64_t source = i % 2 == 0 ? taps.first : taps.second;
        const int64_t row = is_forward ? i / 2 : source;
        const int64_t read = is_forward ? source : i / 2;
        if (weight == 0) {
            continue;
        }
        firsts[row] = firsts[row] < 0 ? read : firsts[row];
        table->shape.dims[1] = MAX(table->shape.dims[1], 2 + read - firsts[row]);
        if (table->data != NULL) {
            float *entries = (float *)table->data + row * table->shape.dims[1];
            entries[0] = (float)firsts[row];
            entries[1 + read - firsts[row]] += weight;
        }
    }
}

static plan_tensor tap_table(device_plan *self, const graph_node *node,
                             const resize_mapping *mapping, int axis) {
    const int64_t size = op_output(node)->shape.dims[axis];
    tensor table = {.type = PARE_FLOAT32, .shape = SHAPE(size, 1)};
    const char *name = arena_format(&self->memory, "%s.taps.%d.%s", node->outputs[0]->name, axis,
                                    shape_text(&op_output(node)->shape).text);
    int64_t *firsts = arena_allocate(&self->memory, (size_t)size, sizeof *firsts);
    if (name != NULL && firsts != NULL) {
        enter_taps(mapping, axis, node->op == &op_resize, firsts, &table);
        table.data = arena_allocate(&self->store->memory, tensor_bytes(&table), 1);
    }
    if (table.data == NULL) {
        self->memory.failed = true;
        return (plan_tensor){0};
    }
    enter_taps(mapping, axis, node->op == &op_resize, firsts, &table);
    return device_plan_constant(self, name, &table, FORMAT_PLAIN);
}

bool lower_resample(device_plan *self, const graph_node *node, plan_step *step) {
    const resize_mapping mapping = resize_mapping_of(node);
    if (mapping.input.rank != 4 || mapping.scales[0] != 1 || mapping.scales[1] != 1 ||
        shape_count(&mapping.input) == 0 || shape_count(&mapping.output) == 0) {
        return false;
    }
    step->tensors[ROLE_WEIGHTS] = tap_table(self, node, &mapping, 2);
    step->tensors[ROLE_SCALE] = tap_table(self, node, &mapping, 3);
    step->tensors[ROLE_X] =
        read_activation(self, node->inputs[node->op == &op_resize ? 0 : GRADIENT_INPUT]);
    step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    return true;
}
