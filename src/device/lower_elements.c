/* Kernel calls for nodes that work element by element, or only copy. */
#include "device/lowering.h"

#include "ops/resize.h"

/* The format that a value has already, for kernels that take any. */
static device_format format_of(device_plan *self, const graph_value *value) {
    return device_plan_home(self, value, device_plan_activation_format(self, value)).format;
}

bool lower_map(device_plan *self, const graph_node *node, plan_step *step) {
    const bool rounds = step->call.kind == KERNEL_FAKE_QUANTIZE;
    const graph_value *dy = node_input(node, rounds ? 2 : 1);
    const device_format format = format_of(self, node->inputs[0]);
    const operand_role output = dy == NULL ? ROLE_Y : ROLE_DX;
    step->call.activation = dy == NULL ? activation_of(node) : activation_of_gradient(node);
    step->tensors[ROLE_X] = device_plan_read(self, node->inputs[0], format);
    step->tensors[ROLE_RANGE] =
        device_plan_read(self, rounds ? node->inputs[1] : NULL, FORMAT_PLAIN);
    step->tensors[ROLE_DY] = device_plan_read(self, dy, format);
    step->tensors[output] = device_plan_write(self, node->outputs[0], format);
    step->in_place = step->tensors[output].slot;
    return true;
}

bool lower_observe(device_plan *self, const graph_node *node, plan_step *step) {
    step->call.is_symmetric = node_int(node, "is_symmetric", 0) != 0;
    step->tensors[ROLE_RANGE] = device_plan_home(self, node->inputs[0], FORMAT_PLAIN);
    step->tensors[ROLE_X] =
        device_plan_read(self, node->inputs[1], format_of(self, node->inputs[1]));
    return true;
}

bool lower_multiply(device_plan *self, const graph_node *node, plan_step *step) {
    const shape *dims = &op_output(node)->shape;
    const size_t side = shape_equal(&op_input(node, 0)->shape, dims) ? 0 : 1;
    const graph_value *x = node->inputs[side];
    const graph_value *factors = node->inputs[1 - side];
    const bool is_gate = dims->rank == 4 && shape_equal(&factors->tensor.shape,
                                                        &SHAPE(dims->dims[0], dims->dims[1], 1, 1));
    if (dims->rank < 2 || shape_count(dims) == 0 || !shape_equal(&x->tensor.shape, dims) ||
        !(is_gate || shape_equal(&factors->tensor.shape, dims))) {
        return false;
    }
    step->tensors[ROLE_X] = read_activation(self, x);
    step->tensors[ROLE_ADDEND] = read_activation(self, factors);
    step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    step->in_place = step->tensors[ROLE_Y].slot;
    return true;
}

bool lower_concat(device_plan *self, const graph_node *node, plan_step *step) {
    if (rank_of(node->outputs[0]) != 4 || op_axis(node, 0, 4) != 1) {
        return false;
    }
    step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    for (size_t i = 0; i < node->input_count; i++) {
        if (i > 0) {
            device_plan_append(self, step);
        }
        step->tensors[ROLE_X] = read_activation(self, node->inputs[i]);
        step->call.y_channel += step->call.channel_count;
        step->call.channel_count = op_input(node, i)->shape.dims[1];
    }
    return true;
}

bool lower_slice(device_plan *self, const graph_node *node, plan_step *step) {
    slice_region region;
    bool takes_channels =
        rank_of(node->inputs[0]) == 4 && slice_read(node, &region, NULL) == PARE_OK;
    for (int axis = 0; axis < 4 && takes_channels; axis++) {
        takes_channels =
            region.steps[axis] == 1 &&
            (axis == 1 || region.sizes.dims[axis] == op_input(node, 0)->shape.dims[axis]);
    }
    if (takes_channels) {
        step->call.x_channel = region.starts[1];
        step->call.channel_count = region.sizes.dims[1];
        step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
        step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    }
    return takes_channels;
}

/* Repeating each pixel over a block is the gradient of summing blocks, and the other way round. */
bool lower_enlarge(device_plan *self, const graph_node *node, plan_step *step) {
    const resize_mapping mapping = resize_mapping_of(node);
    bool repeats = mapping.input.rank == 4 && !mapping.is_linear &&
                   shape_count(&mapping.input) > 0 && mapping.scales[0] == 1 &&
                   mapping.scales[1] == 1;
    window_axis axes[2] = {{0}};
    for (int axis = 2; axis < 4 && repeats; axis++) {
        const int small = (int)mapping.input.dims[axis];
        const int large = (int)mapping.output.dims[axis];
        const int factor = large / small;
        axes[axis - 2] = (window_axis){
            .input = large, .output = small, .kernel = factor, .stride = factor, .dilation = 1};
        repeats = factor > 0 && large == factor * small;
        for (int i = 0; i < large && repeats; i++) {
            repeats = resize_taps_of(&mapping, axis, i).first == i / factor;
        }
    }
    if (repeats) {
        const bool is_forward = node->op == &op_resize;
        step->call.window = (window){axes[0], axes[1]};
        step->call.is_sum = true;
        step->tensors[is_forward ? ROLE_DY : ROLE_X] =
            read_activation(self, node->inputs[is_forward ? 0 : GRADIENT_INPUT]);
        step->tensors[is_forward ? ROLE_DX : ROLE_Y] = write_activation(self, node->outputs[0]);
    }
    return repeats;
}

bool pads_with_zeros(const graph_node *node, pad_amounts *amounts) {
    const tensor *fill = op_input(node, 2);
    return pad_read(node, amounts, NULL) == PARE_OK &&
           strcmp(node_text(node, "mode", "constant"), "constant") == 0 &&
           (fill == NULL || (fill->data != NULL && tensor_get(fill, 0) == 0));
}

/* Zeros before and after the channels; or, as its gradient has it, those taken off again. */
bool lower_pad(device_plan *self, const graph_node *node, plan_step *step) {
    pad_amounts amounts;
    bool fits = rank_of(node->inputs[0]) == 4 && pads_with_zeros(node, &amounts);
    for (int axis = 0; axis < 4 && fits; axis++) {
        fits = axis == 1 || (amounts.before[axis] == 0 && amounts.after[axis] == 0);
    }
    if (fits) {
        step->call.x_channel = MAX(-amounts.before[1], 0);
        step->call.y_channel = MAX(amounts.before[1], 0);
        step->call.channel_count = MAX(
            op_input(node, 0)->shape.dims[1] - step->call.x_channel + MIN(amounts.after[1], 0), 0);
        step->call.clears_others = true;
        step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
        step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    }
    return fits;
}

bool lower_blocks(device_plan *self, const graph_node *node, plan_step *step) {
    if (strcmp(node_text(node, "mode", "DCR"), "DCR") != 0 ||
        shape_count(&op_output(node)->shape) == 0) {
        return false;
    }
    step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
    step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    return true;
}

bool lower_dropout_mask(device_plan *self, const graph_node *node, plan_step *step) {
    step->call.alpha = node_float(node, "ratio", 0);
    step->call.random = random_begin((uint64_t)node_int(node, "seed", 0), node->name);
    step->tensors[ROLE_RATES] = device_plan_read(self, node->inputs[0], FORMAT_PLAIN);
    step->tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    return true;
}
