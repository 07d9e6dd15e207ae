/* Kernel calls for convolutions and matrix products. */
#include "device/lowering.h"

static device_format filter_format(const graph_node *node) {
    return (device_format){DEVICE_LAYOUT_FILTERS, PARE_FLOAT32, (int)node_int(node, "group", 1)};
}

/* As a convolution reads them, and writes their gradient. */
static device_format working_filter_format(const device_plan *self, const graph_node *node) {
    device_format format = filter_format(node);
    format.type =
        self->store->backend->has_bare_convolutions ? self->store->activation_type : format.type;
    return format;
}

/* Appends the step, and puts in its place one that adds the node's bias to its output. */
static void add_bias_apart(device_plan *self, const graph_node *node, plan_tensor output,
                           plan_step *step) {
    if (node_input(node, 2) != NULL) {
        device_plan_append(self, step);
        *step = (plan_step){.node = node,
                            .call = {KERNEL_NORMALIZE, .low = -INFINITY, .high = INFINITY}};
        step->tensors[ROLE_BIAS] = device_plan_read(self, node->inputs[2], FORMAT_PLAIN);
        step->tensors[ROLE_X] = step->tensors[ROLE_Y] = output;
    }
}

bool take_over_bias(device_plan *self, const graph_value *value, plan_step *step) {
    const plan_step *last = self->step_count == 0 ? NULL : self->steps[self->step_count - 1];
    const bool takes = value != NULL && last != NULL && last->node == value->producer &&
                       last->node->op == &op_conv && last->call.kind == KERNEL_NORMALIZE &&
                       value_sole_consumer(value) != NULL;
    if (takes) {
        step->tensors[ROLE_BIAS] = last->tensors[ROLE_BIAS];
        self->step_count--;
    }
    return takes;
}

bool lower_conv(device_plan *self, const graph_node *node, plan_step *step) {
    plan_tensor *tensors = step->tensors;
    const device_format filters = working_filter_format(self, node);
    step->call.window = window_of(node);
    if (step->call.kind != KERNEL_CONV_INPUT_GRADIENT) {
        tensors[ROLE_X] = read_activation(self, node->inputs[0]);
    }
    if (step->call.kind != KERNEL_CONV_WEIGHT_GRADIENT) {
        tensors[ROLE_WEIGHTS] = device_plan_read(self, node->inputs[1], filters);
    }
    if (step->call.kind == KERNEL_CONV) {
        tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
        if (self->store->backend->has_bare_convolutions) {
            add_bias_apart(self, node, tensors[ROLE_Y], step);
        } else {
            tensors[ROLE_BIAS] = device_plan_read(self, node_input(node, 2), FORMAT_PLAIN);
        }
        return true;
    }
    tensors[ROLE_DY] = read_activation(self, node->inputs[2]);
    if (step->call.kind == KERNEL_CONV_INPUT_GRADIENT) {
        tensors[ROLE_DX] = write_activation(self, node->outputs[0]);
        return true;
    }
    const plan_tensor gradient = tensors[ROLE_DWEIGHTS] =
        device_plan_write(self, node->outputs[0], filters);
    if (filters.type != PARE_FLOAT32) {
        device_plan_append(self, step);
        *step = (plan_step){.node = node, .call.kind = KERNEL_CONVERT, .tensors[ROLE_X] = gradient};
        tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], filter_format(node));
    }
    return true;
}

/* It is the input gradient of the convolution that it transposes. */
bool lower_conv_transpose(device_plan *self, const graph_node *node, plan_step *step) {
    const window frame = step->call.window = window_of(node);
    if (!window_fits_convolution(&frame)) {
        return false;
    }
    step->tensors[ROLE_WEIGHTS] =
        device_plan_read(self, node->inputs[1], working_filter_format(self, node));
    step->tensors[ROLE_DY] = read_activation(self, node->inputs[0]);
    step->tensors[ROLE_DX] = write_activation(self, node->outputs[0]);
    add_bias_apart(self, node, step->tensors[ROLE_DX], step);
    return true;
}

bool lower_gemm(device_plan *self, const graph_node *node, plan_step *step) {
    const tensor *bias = op_input(node, 2);
    const shape *output = &op_output(node)->shape;
    if (rank_of(node->inputs[1]) != 2) {
        return false;
    }
    const int64_t columns = output->dims[output->rank - 1];
    if (bias != NULL && (bias->shape.rank == 0 || shape_count(&bias->shape) != columns ||
                         bias->shape.dims[bias->shape.rank - 1] != columns)) {
        return false;
    }
    step->call.transposes_x = node_int(node, "transA", 0) != 0;
    step->call.transposes_weights = node_int(node, "transB", 0) != 0;
    step->call.may_round = self->store->activation_type == PARE_BFLOAT16;
    step->call.alpha = node_float(node, "alpha", 1);
    step->call.beta = node_float(node, "beta", 1);
    plan_tensor *tensors = step->tensors;
    tensors[ROLE_X] = device_plan_read(self, node->inputs[0], FORMAT_PLAIN);
    tensors[ROLE_WEIGHTS] = device_plan_read(self, node->inputs[1], FORMAT_PLAIN);
    tensors[ROLE_BIAS] = device_plan_read(self, node_input(node, 2), FORMAT_PLAIN);
    tensors[ROLE_Y] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);

    /* For MatMul, all leading axes count as rows. */
    shape *matrices[] = {&tensors[ROLE_X].shape, &tensors[ROLE_Y].shape};
    for (size_t i = 0; i < 2; i++) {
        const int last = matrices[i]->rank - 1;
        *matrices[i] = SHAPE(shape_product(matrices[i], 0, last), matrices[i]->dims[last]);
    }
    return true;
}
