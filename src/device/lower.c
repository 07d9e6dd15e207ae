/* From nodes to kernel calls. A fused group is lowered where its last node stands: that node looks
 * back at those which left their work to it. */
#include "device/lowering.h"

#include "graph/binarize.h"

#define IMAGE_AXES (1U << 2 | 1U << 3)

static bool has_channels(const graph_value *value) {
    return rank_of(value) == 2 || rank_of(value) == 4;
}

/* Which nodes fuse. */

static bool is_normalization(const graph_node *node) {
    return node != NULL && node->op == &op_batch_normalization && has_channels(node->inputs[0]);
}

static bool is_even_add(const graph_node *node) {
    return node != NULL && node->op == &op_add &&
           shape_equal(&op_input(node, 0)->shape, &op_input(node, 1)->shape);
}

static bool is_clamp(const graph_node *node) {
    float low;
    float high;
    return node != NULL && clamp_bounds(node, &low, &high);
}

/* Whether the node sums its input 1 for each channel. */
static bool is_channel_sum(const graph_node *node) {
    if (node->op != &op_batch_norm_parameter_gradient && node->op != &op_broadcast_gradient) {
        return false;
    }
    if (!has_channels(node->inputs[1])) {
        return false;
    }
    if (node->op == &op_batch_norm_parameter_gradient) {
        return true;
    }
    const shape source = broadcast_gradient_source(node);
    const int64_t channels = op_input(node, 1)->shape.dims[1];
    return source.dims[1] == channels && shape_count(&source) == channels;
}

/* Whether the node leaves its work to the first one that reads its output. */
static bool is_deferred(const graph_node *node) {
    if (node == NULL || node->outputs[0]->is_output || node->outputs[0]->consumer_count == 0) {
        return false;
    }
    const graph_value *output = node->outputs[0];
    const graph_node *reader = output->consumers[0];
    if (node->op == &op_clamp_gradient) {
        return is_channel_sum(reader) && reader->inputs[1] == output;
    }
    if (output->consumer_count != 1) {
        return false;
    }
    if (is_normalization(node) && is_even_add(reader)) {
        /* An add takes in one normalization: that of its first input, if it can. */
        const graph_value *first = reader->inputs[0];
        return first == output || !is_normalization(first->producer) ||
               value_sole_consumer(first) == NULL;
    }
    if (is_even_add(node) && reader->op == &op_clamp_gradient) {
        return reader->inputs[1] == output && !is_normalization(node->inputs[0]->producer) &&
               !is_normalization(node->inputs[1]->producer);
    }
    return (is_normalization(node) || is_even_add(node)) && is_clamp(reader) &&
           reader->inputs[0] == output;
}

/* The producer of a node's input, if that left its work to this node. */
static const graph_node *deferred_input(const graph_node *node, size_t index) {
    const graph_value *input = node->inputs[index];
    return is_deferred(input->producer) && input->consumers[0] == node ? input->producer : NULL;
}

/* The lowerings. A node that none takes is left to the host. */

/* Reads `count` inputs of a node, from `first` on, as plain operands with these roles. */
static void read_vectors(device_plan *self, const graph_node *node, size_t first,
                         const operand_role *roles, size_t count, plan_step *step) {
    for (size_t i = 0; i < count; i++) {
        step->tensors[roles[i]] = device_plan_read(self, node_input(node, first + i), FORMAT_PLAIN);
    }
    step->call.epsilon = node_float(node, "epsilon", 1e-5F);
}

static bool lower_statistics(device_plan *self, const graph_node *node, plan_step *step) {
    if (!has_channels(node->inputs[0])) {
        return false;
    }
    step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
    step->tensors[ROLE_MEAN] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    step->tensors[ROLE_VARIANCE] = device_plan_write(self, node->outputs[1], FORMAT_PLAIN);
    return true;
}

/* Any of BatchNormalization, Add and a clamp, in that order. */
static bool lower_normalize(device_plan *self, const graph_node *last, plan_step *step) {
    if (!is_clamp(last) && !is_even_add(last) && !is_normalization(last)) {
        return false;
    }
    const graph_node *node = last;
    const graph_value *x = NULL;
    const graph_value *addend = NULL;
    if (clamp_bounds(node, &step->call.low, &step->call.high)) {
        x = node->inputs[0];
        node = deferred_input(node, 0);
    }
    if (is_even_add(node)) {
        size_t side = deferred_input(node, 1) != NULL ? 1 : 0;
        x = node->inputs[side];
        addend = node->inputs[1 - side];
        node = deferred_input(node, side);
    }
    if (node != NULL) {
        static const operand_role roles[] = {ROLE_SCALE, ROLE_BIAS, ROLE_MEAN, ROLE_VARIANCE};
        x = node->inputs[0];
        read_vectors(self, node, 1, roles, ARRAY_COUNT(roles), step);
    } else if (!take_over_bias(self, x, step)) {
        take_over_bias(self, addend, step);
    }

    /* The gradients of filters that two layers share are added as they are. */
    device_format format = device_plan_activation_format(self, last->outputs[0]);
    device_format home = device_plan_home(self, x, format).format;
    format = node == NULL && home.layout == DEVICE_LAYOUT_FILTERS ? home : format;
    step->tensors[ROLE_X] = device_plan_read(self, x, format);
    step->tensors[ROLE_ADDEND] = device_plan_read(self, addend, format);
    step->tensors[ROLE_Y] = device_plan_write(self, last->outputs[0], format);
    step->in_place = step->tensors[ROLE_Y].slot;
    return true;
}

/* A clamp's gradient, and the sum of two terms that may come before it. */
static bool lower_gate(device_plan *self, const graph_node *node, plan_step *step) {
    const graph_node *add = deferred_input(node, 1);
    step->call.low = node_float(node, "low", -INFINITY);
    step->call.high = node_float(node, "high", INFINITY);
    step->tensors[ROLE_Y] = read_activation(self, node->inputs[0]);
    step->tensors[ROLE_DY] = read_activation(self, add == NULL ? node->inputs[1] : add->inputs[0]);
    step->tensors[ROLE_ADDEND] = read_activation(self, add == NULL ? NULL : add->inputs[1]);
    step->tensors[ROLE_DX] = write_activation(self, node->outputs[0]);
    step->in_place = step->tensors[ROLE_DX].slot;
    return true;
}

static bool lower_channel_sum(device_plan *self, const graph_node *node, plan_step *step) {
    if (!is_channel_sum(node)) {
        return false;
    }
    const graph_node *gate = deferred_input(node, 1);
    if (gate != NULL) {
        lower_gate(self, gate, step);
    } else {
        step->tensors[ROLE_DY] = read_activation(self, node->inputs[1]);
    }
    if (node->op == &op_batch_norm_parameter_gradient) {
        static const operand_role roles[] = {ROLE_MEAN, ROLE_VARIANCE};
        read_vectors(self, node, 2, roles, ARRAY_COUNT(roles), step);
        step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
        step->tensors[ROLE_DSCALE] = device_plan_write(self, node->outputs[0], FORMAT_PLAIN);
    }
    step->tensors[ROLE_DBIAS] =
        device_plan_write(self, node->outputs[node->output_count - 1], FORMAT_PLAIN);
    return true;
}

static bool lower_normalize_gradient(device_plan *self, const graph_node *node, plan_step *step) {
    static const operand_role statistics[] = {ROLE_SCALE, ROLE_MEAN, ROLE_VARIANCE};
    static const operand_role sums[] = {ROLE_DSCALE, ROLE_DBIAS};
    if (!has_channels(node->inputs[0])) {
        return false;
    }
    read_vectors(self, node, 1, statistics, ARRAY_COUNT(statistics), step);
    read_vectors(self, node, 5, sums, ARRAY_COUNT(sums), step);
    step->tensors[ROLE_DY] = read_activation(self, node->inputs[0]);
    step->tensors[ROLE_X] = read_activation(self, node_input(node, 4));
    step->tensors[ROLE_DX] = write_activation(self, node->outputs[0]);
    step->in_place = step->tensors[ROLE_DX].slot;
    return true;
}

static bool lower_pool(device_plan *self, const graph_node *node, plan_step *step) {
    const window frame = pool_gradient_window(node);
    const kernel_kind kind = step->call.kind;
    const bool is_max = kind == KERNEL_MAX_POOL || kind == KERNEL_MAX_POOL_GRADIENT;
    if (is_max && frame.y.kernel * frame.x.kernel > MAX_POOL_TAP_LIMIT) {
        return false;
    }
    step->call.window = frame;
    step->call.counts_padding = node_int(node, "count_include_pad", 0) != 0;
    const graph_value *output = node->outputs[0];
    if (kind == KERNEL_MAX_POOL || kind == KERNEL_AVERAGE_POOL) {
        step->tensors[ROLE_X] = read_activation(self, node->inputs[0]);
        step->tensors[ROLE_Y] = write_activation(self, output);
    } else {
        step->tensors[ROLE_DY] = read_activation(self, node->inputs[1]);
        step->tensors[ROLE_DX] = write_activation(self, output);
    }
    if (kind == KERNEL_MAX_POOL) {
        step->tensors[ROLE_TAPS] = self->places[output->index].taps =
            device_plan_temporary(self, output->tensor.shape,
                                  (device_format){DEVICE_LAYOUT_CHANNELS_LAST, PARE_UINT8, 0});
    } else if (kind == KERNEL_MAX_POOL_GRADIENT) {
        step->tensors[ROLE_TAPS] = self->places[node->inputs[2]->index].taps;
    }
    return true;
}

static window_axis whole_axis(int64_t size) {
    return (window_axis){
        .input = (int)size, .output = 1, .kernel = (int)size, .stride = 1, .dilation = 1};
}

/* A mean over the image is an average pooling with one window. */
static bool lower_mean(device_plan *self, const graph_node *node, plan_step *step) {
    const graph_value *x = node->inputs[0];
    unsigned axes = node->op == &op_reduce_mean ? reduce_axes(node)
                                                : (unsigned)node_int(node, "axis_mask", IMAGE_AXES);
    if (rank_of(x) != 4 || axes != IMAGE_AXES) {
        return false;
    }
    const int64_t *dims = x->tensor.shape.dims;
    const shape pooled = SHAPE(dims[0], dims[1], 1, 1);
    const device_format format = device_plan_activation_format(self, x);
    step->call.window = (window){whole_axis(dims[2]), whole_axis(dims[3])};
    if (step->call.kind == KERNEL_AVERAGE_POOL_GRADIENT) {
        plan_tensor dy = device_plan_home(self, node->inputs[1], FORMAT_PLAIN);
        step->tensors[ROLE_DY] = device_plan_convert(self, node, dy, pooled, format);
        step->tensors[ROLE_DX] = write_activation(self, node->outputs[0]);
    } else {
        step->tensors[ROLE_X] = read_activation(self, x);
        step->tensors[ROLE_Y] = device_plan_temporary(self, pooled, format);
        self->places[node->outputs[0]->index].home = step->tensors[ROLE_Y];
    }
    return true;
}

/* The gradient of a gate, which has one number for each channel of each image. */
static bool lower_pixel_sum(device_plan *self, const graph_node *node, plan_step *step) {
    const int64_t *dims = node->inputs[1]->tensor.shape.dims;
    if (rank_of(node->inputs[1]) != 4 ||
        !shape_equal(&op_output(node)->shape, &SHAPE(dims[0], dims[1], 1, 1))) {
        return false;
    }
    step->call.window = (window){whole_axis(dims[2]), whole_axis(dims[3])};
    step->call.is_sum = true;
    step->tensors[ROLE_X] = read_activation(self, node->inputs[1]);
    step->tensors[ROLE_Y] = write_activation(self, node->outputs[0]);
    return true;
}

static bool lower_average(device_plan *self, const graph_node *node, plan_step *step) {
    step->call.alpha = node_float(node, "keep", 1);
    step->call.beta = node_float(node, "take", 0);
    step->tensors[ROLE_MEAN] = device_plan_home(self, node->inputs[0], FORMAT_PLAIN);
    step->tensors[ROLE_X] = device_plan_read(self, node->inputs[1], FORMAT_PLAIN);
    return true;
}

static bool lower_update(device_plan *self, const graph_node *node, plan_step *step) {
    static const operand_role roles[] = {ROLE_WEIGHTS, ROLE_MOMENTUM, ROLE_SQUARES};
    const size_t count = MIN(node->output_count, ARRAY_COUNT(roles));
    const device_format format = device_plan_home(self, node->inputs[0], FORMAT_PLAIN).format;
    for (size_t i = 0; i < count; i++) {
        step->tensors[roles[i]] = device_plan_home(self, node->inputs[i], format);
    }
    step->tensors[ROLE_DWEIGHTS] = device_plan_read(self, node->inputs[count], format);
    step->tensors[ROLE_RATES] = device_plan_read(self, node->inputs[count + 1], FORMAT_PLAIN);
    if (node_input(node, count + 2) != NULL) {
        step->tensors[ROLE_PRUNED] = device_plan_home(self, node->inputs[count + 2], format);
    }
    step->call.is_regularized = node_int(node, "is_regularized", 0) != 0;
    step->call.rate_factor = node_float(node, "rate_factor", 1);
    return true;
}

/* Filters travel in the back end's own order, which is the same on every rank. */
static bool lower_send(device_plan *self, const graph_node *node, plan_step *step) {
    const device_format home = device_plan_home(self, node->inputs[0], FORMAT_PLAIN).format;
    const device_format format = home.layout == DEVICE_LAYOUT_FILTERS ? home : FORMAT_PLAIN;
    step->tensors[ROLE_X] = device_plan_read(self, node->inputs[0], format);
    step->exchange = EXCHANGE_SEND;
    step->exchange_offset = self->exchange_count;
    self->places[node->outputs[0]->index] =
        (value_place){.home.format = format, .exchange_offset = self->exchange_count};
    self->exchange_count += (size_t)shape_count(&op_output(node)->shape);
    return true;
}

static bool lower_receive(device_plan *self, const graph_node *node, plan_step *step) {
    const value_place *ticket = &self->places[node->inputs[0]->index];
    step->tensors[ROLE_X] = device_plan_write(self, node->outputs[0], ticket->home.format);
    step->exchange = EXCHANGE_RECEIVE;
    step->exchange_offset = ticket->exchange_offset;
    return true;
}

/* A node goes to the first row that takes it, of those whose kernel the back end has. */
static const struct {
    const op_def *op;
    kernel_kind kind;
    lowering *lower;
} lowerings[] = {
    {&op_conv, KERNEL_CONV, lower_conv},
    {&op_conv_input_gradient, KERNEL_CONV_INPUT_GRADIENT, lower_conv},
    {&op_conv_weight_gradient, KERNEL_CONV_WEIGHT_GRADIENT, lower_conv},
    {&op_conv_transpose, KERNEL_CONV_INPUT_GRADIENT, lower_conv_transpose},
    {&op_gemm, KERNEL_GEMM, lower_gemm},
    {&op_matmul, KERNEL_GEMM, lower_gemm},
    {&op_batch_statistics, KERNEL_STATISTICS, lower_statistics},
    {&op_batch_normalization, KERNEL_NORMALIZE, lower_normalize},
    {&op_add, KERNEL_NORMALIZE, lower_normalize},
    {&op_relu, KERNEL_NORMALIZE, lower_normalize},
    {&op_clip, KERNEL_NORMALIZE, lower_normalize},
    {&op_clamp_gradient, KERNEL_GATE_AND_SUM, lower_gate},
    {&op_broadcast_gradient, KERNEL_GATE_AND_SUM, lower_channel_sum},
    {&op_batch_norm_parameter_gradient, KERNEL_GATE_AND_SUM, lower_channel_sum},
    {&op_batch_norm_input_gradient, KERNEL_NORMALIZE_GRADIENT, lower_normalize_gradient},
    {&op_max_pool, KERNEL_MAX_POOL, lower_pool},
    {&op_max_pool_gradient, KERNEL_MAX_POOL_GRADIENT, lower_pool},
    {&op_average_pool, KERNEL_AVERAGE_POOL, lower_pool},
    {&op_average_pool_gradient, KERNEL_AVERAGE_POOL_GRADIENT, lower_pool},
    {&op_global_average_pool, KERNEL_AVERAGE_POOL, lower_mean},
    {&op_reduce_mean, KERNEL_AVERAGE_POOL, lower_mean},
    {&op_mean_gradient, KERNEL_AVERAGE_POOL_GRADIENT, lower_mean},
    {&op_broadcast_gradient, KERNEL_AVERAGE_POOL, lower_pixel_sum},
    {NULL, KERNEL_ACTIVATE, lower_map}, /* Any activation. */
    {&op_activation_gradient, KERNEL_ACTIVATE, lower_map},
    {&op_fake_quantize, KERNEL_FAKE_QUANTIZE, lower_map},
    {&op_fake_quantize_gradient, KERNEL_FAKE_QUANTIZE, lower_map},
    {&op_observe_range, KERNEL_OBSERVE_RANGE, lower_observe},
    {&op_mul, KERNEL_MULTIPLY, lower_multiply},
    {&op_concat, KERNEL_COPY_CHANNELS, lower_concat},
    {&op_slice, KERNEL_COPY_CHANNELS, lower_slice},
    {&op_pad, KERNEL_COPY_CHANNELS, lower_pad},
    {&op_space_to_depth, KERNEL_MOVE_BLOCKS, lower_blocks},
    {&op_depth_to_space, KERNEL_MOVE_BLOCKS, lower_blocks},
    {&op_resize, KERNEL_AVERAGE_POOL_GRADIENT, lower_enlarge},
    {&op_resize_gradient, KERNEL_AVERAGE_POOL, lower_enlarge},
    {&op_send_gradient, KERNEL_CONVERT, lower_send},
    {&op_receive_gradient, KERNEL_CONVERT, lower_receive},
    {&op_sgd_update, KERNEL_SGD, lower_update},
    {&op_adamw_update, KERNEL_ADAMW, lower_update},
    {&op_broadcast_gradient, KERNEL_GATE_AND_SUM, lower_row_sum},
    {&op_add, KERNEL_COMBINE, lower_arithmetic},
    {&op_sub, KERNEL_COMBINE, lower_arithmetic},
    {&op_mul, KERNEL_COMBINE, lower_arithmetic},
    {&op_div, KERNEL_COMBINE, lower_arithmetic},
    {&op_neg, KERNEL_COMBINE, lower_arithmetic},
    {&op_prelu, KERNEL_COMBINE, lower_arithmetic},
    {&op_transpose, KERNEL_COMBINE, lower_transpose},
    {&op_concat, KERNEL_COMBINE, lower_joint},
    {&op_split, KERNEL_COMBINE, lower_joint},
    {&op_slice, KERNEL_COMBINE, lower_region},
    {&op_slice_gradient, KERNEL_COMBINE, lower_region},
    {&op_pad, KERNEL_COMBINE, lower_any_pad},
    {&op_resize, KERNEL_RESAMPLE, lower_resample},
    {&op_resize_gradient, KERNEL_RESAMPLE, lower_resample},
    {&op_moving_average, KERNEL_MOVING_AVERAGE, lower_average},
    {&op_dropout_mask, KERNEL_DROPOUT_MASK, lower_dropout_mask},
    {&op_softmax, KERNEL_SOFTMAX, lower_along_axis},
    {&op_fake_quantize_filters, KERNEL_ROUND_FILTERS, lower_along_axis},
    {&op_binarize, KERNEL_BINARIZE, lower_along_axis},
    {&op_cross_entropy, KERNEL_CROSS_ENTROPY, lower_loss},
    {&op_cross_entropy_gradient, KERNEL_CROSS_ENTROPY, lower_loss},
    {&op_dense_cross_entropy, KERNEL_CROSS_ENTROPY, lower_loss},
    {&op_dense_cross_entropy_gradient, KERNEL_CROSS_ENTROPY, lower_loss},
    {&op_smooth_l1, KERNEL_SMOOTH_L1, lower_loss},
    {&op_smooth_l1_gradient, KERNEL_SMOOTH_L1, lower_loss},
    {&op_yolo_loss, KERNEL_YOLO_LOSS, lower_loss},
    {&op_yolo_loss_gradient, KERNEL_YOLO_LOSS, lower_loss},
    {&op_hard_negatives, KERNEL_HARD_NEGATIVES, lower_hard_negatives},
    {&op_layer_normalization, KERNEL_NORMALIZE_ROWS, lower_layer_norm},
    {&op_layer_norm_gradient, KERNEL_NORMALIZE_ROWS, lower_layer_norm},
    {&op_statistics, KERNEL_COLUMN_STATISTICS, lower_column_statistics},
    {&op_histogram, KERNEL_HISTOGRAM, lower_column_statistics},
};

static void lower_float_node(device_plan *self, const graph_node *node) {
    if (node->op->is_view) {
        self->places[node->outputs[0]->index].home =
            device_plan_home(self, node->inputs[0], FORMAT_PLAIN);
        return;
    }
    for (size_t i = 0; i < ARRAY_COUNT(lowerings); i++) {
        const op_def *op = node->op->activation == ACTIVATION_NONE ? node->op : NULL;
        if (lowerings[i].op != op || self->store->backend->kernels[lowerings[i].kind].run == NULL) {
            continue;
        }
        plan_step step = {.node = node,
                          .call = {.kind = lowerings[i].kind, .low = -INFINITY, .high = INFINITY}};
        if (lowerings[i].lower(self, node, &step)) {
            device_plan_append(self, &step);
            return;
        }
    }
    device_plan_append_host(self, node);
}

/* A view, or a mean that drops axes, leaves its output's home under another shape. */
static void settle_outputs(device_plan *self, const graph_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const shape *dims = &node->outputs[i]->tensor.shape;
        plan_tensor *home = &self->places[node->outputs[i]->index].home;
        if (op_is_update(node->op)) {
            *home = self->places[node->inputs[i]->index].home;
            if (home->slot != NULL && home->slot->constant != NULL) {
                home->slot->constant->is_updated = true;
                home->slot->constant->is_statistic =
                    node->op == &op_moving_average || node->op == &op_observe_range;
            }
        } else if (home->slot != NULL && !shape_equal(&home->shape, dims)) {
            *home = device_plan_convert(self, node, *home, *dims, FORMAT_PLAIN);
        }
    }
}

pare_status device_plan_lower(device_plan *self, pare_error *error) {
    const graph *network = self->network;
    self->places = arena_allocate(&self->memory, network->value_count, sizeof *self->places);
    for (size_t i = 0; i < network->node_count && !self->memory.failed; i++) {
        const graph_node *node = network->nodes[i];
        const tensor *output = op_output(node);
        if (output->type == PARE_FLOAT32 && !is_deferred(node)) {
            lower_float_node(self, node);
            settle_outputs(self, node);
        } else if (output->type != PARE_FLOAT32 &&
                   (output->data == NULL || node->op == &op_quantize_linear)) {
            /* All else that is no float is arithmetic on shapes, which inference has done. */
            return error_set(error, PARE_UNSUPPORTED,
                             "%s node '%s' gives %s, which only the CPU's engine computes; "
                             "training and GPUs need float32 throughout",
                             node->op->name, node->name, type_name(output->type));
        }
    }
    for (size_t i = 0; i < network->output_count && !self->memory.failed; i++) {
        device_plan_home(self, network->outputs[i], FORMAT_PLAIN).slot->last_step = SIZE_MAX;
    }
    if (self->memory.failed && self->store->failure.message[0] != '\0') {
        return error_set(error, PARE_OUT_OF_MEMORY, "%s", self->store->failure.message);
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
