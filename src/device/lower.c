/* The table of lowerings, and the two passes over a graph: formats for its values, and then
 * instructions for its nodes. */
#include "device/lower.h"

#include "graph/binarize.h"

#define ROW_OPERATOR_LIMIT 6

/* A node goes to the first row that takes it, of those whose kernel the back end has. A row without
 * operators is offered every node. */
static const struct {
    kernel_kind kind;
    lowering *lower;
    const op_def *ops[ROW_OPERATOR_LIMIT];
} float_lowerings[] = {
    {KERNEL_CONV, lower_conv, {&op_conv}},
    {KERNEL_CONV_INPUT_GRADIENT, lower_conv, {&op_conv_input_gradient}},
    {KERNEL_CONV_WEIGHT_GRADIENT, lower_conv, {&op_conv_weight_gradient}},
    {KERNEL_CONV_INPUT_GRADIENT, lower_conv_transpose, {&op_conv_transpose}},
    {KERNEL_GEMM, lower_gemm, {&op_gemm, &op_matmul}},

    {KERNEL_STATISTICS, lower_statistics, {&op_batch_statistics}},
    {KERNEL_NORMALIZE, lower_normalize, {&op_batch_normalization, &op_add, &op_relu, &op_clip}},
    {KERNEL_GATE_AND_SUM, lower_gate, {&op_clamp_gradient}},
    {KERNEL_GATE_AND_SUM, lower_channel_sum, {&op_batch_norm_parameter_gradient}},
    {KERNEL_GATE_AND_SUM, lower_channel_sum, {&op_broadcast_gradient}},
    {KERNEL_AVERAGE_POOL, lower_pixel_sum, {&op_broadcast_gradient}},
    {KERNEL_GATE_AND_SUM, lower_row_sum, {&op_broadcast_gradient}},
    {KERNEL_NORMALIZE_GRADIENT, lower_normalize_gradient, {&op_batch_norm_input_gradient}},

    {KERNEL_MAX_POOL, lower_pool, {&op_max_pool}},
    {KERNEL_MAX_POOL_GRADIENT, lower_pool, {&op_max_pool_gradient}},
    {KERNEL_AVERAGE_POOL, lower_pool, {&op_average_pool}},
    {KERNEL_AVERAGE_POOL_GRADIENT, lower_pool, {&op_average_pool_gradient}},
    {KERNEL_AVERAGE_POOL, lower_mean, {&op_global_average_pool, &op_reduce_mean}},
    {KERNEL_AVERAGE_POOL_GRADIENT, lower_mean, {&op_mean_gradient}},
    {KERNEL_AVERAGE_POOL_GRADIENT, lower_enlarge, {&op_resize}},
    {KERNEL_AVERAGE_POOL, lower_enlarge, {&op_resize_gradient}},
    {KERNEL_RESAMPLE, lower_resample, {&op_resize, &op_resize_gradient}},

    {KERNEL_ACTIVATE, lower_map, {NULL}},
    {KERNEL_FAKE_QUANTIZE, lower_map, {&op_fake_quantize, &op_fake_quantize_gradient}},
    {KERNEL_OBSERVE_RANGE, lower_observe, {&op_observe_range}},
    {KERNEL_MULTIPLY, lower_multiply, {&op_mul}},
    {KERNEL_DROPOUT_MASK, lower_dropout_mask, {&op_dropout_mask}},
    {KERNEL_MOVING_AVERAGE, lower_moving_average, {&op_moving_average}},
    {KERNEL_SGD, lower_update, {&op_sgd_update}},
    {KERNEL_ADAMW, lower_update, {&op_adamw_update}},

    {KERNEL_COPY, lower_joint, {&op_concat}},
    {KERNEL_COPY, lower_slice, {&op_slice}},
    {KERNEL_COPY, lower_pad, {&op_pad}},
    {KERNEL_COPY, lower_blocks, {&op_space_to_depth, &op_depth_to_space}},
    {KERNEL_COMBINE, lower_arithmetic, {&op_add, &op_sub, &op_mul, &op_div, &op_neg, &op_prelu}},
    {KERNEL_COMBINE, lower_transpose, {&op_transpose}},
    {KERNEL_COMBINE, lower_joint, {&op_concat, &op_split}},
    {KERNEL_COMBINE, lower_slice, {&op_slice, &op_slice_gradient}},
    {KERNEL_COMBINE, lower_pad, {&op_pad}},

    {KERNEL_SOFTMAX, lower_along_axis, {&op_softmax}},
    {KERNEL_ROUND_FILTERS, lower_along_axis, {&op_fake_quantize_filters}},
    {KERNEL_BINARIZE, lower_along_axis, {&op_binarize}},
    {KERNEL_CROSS_ENTROPY, lower_loss, {&op_cross_entropy, &op_cross_entropy_gradient}},
    {KERNEL_CROSS_ENTROPY, lower_loss, {&op_dense_cross_entropy, &op_dense_cross_entropy_gradient}},
    {KERNEL_SMOOTH_L1, lower_loss, {&op_smooth_l1, &op_smooth_l1_gradient}},
    {KERNEL_YOLO_LOSS, lower_loss, {&op_yolo_loss, &op_yolo_loss_gradient}},
    {KERNEL_HARD_NEGATIVES, lower_hard_negatives, {&op_hard_negatives}},
    {KERNEL_LAYER_NORM, lower_layer_norm, {&op_layer_normalization}},
    {KERNEL_LAYER_NORM_GRADIENT, lower_layer_norm_gradient, {&op_layer_norm_gradient}},
    {KERNEL_COLUMN_STATISTICS, lower_figures, {&op_statistics}},
    {KERNEL_HISTOGRAM, lower_figures, {&op_histogram}},

    /* These call no kernel but to convert their gradient. */
    {KERNEL_CONVERT, lower_send, {&op_send_gradient}},
    {KERNEL_CONVERT, lower_receive, {&op_receive_gradient}},
};

static bool is_offered(const op_def *const *ops, const op_def *op) {
    bool is_listed = ops[0] == NULL;
    for (size_t i = 0; i < ROW_OPERATOR_LIMIT; i++) {
        is_listed |= ops[i] == op;
    }
    return is_listed;
}

/* False when no kernel serves the node. */
static bool lower_float_node(listing *self, const graph_node *node) {
    if (node->op->is_view) {
        self->places[node->outputs[0]->index].home =
            listing_home(self, node->inputs[0], FORMAT_PLAIN);
        return true;
    }
    bool is_done = is_deferred(self, node);
    for (size_t i = 0; i < ARRAY_COUNT(float_lowerings) && !is_done; i++) {
        const kernel_kind kind = float_lowerings[i].kind;
        is_done = is_offered(float_lowerings[i].ops, node->op) &&
                  self->store->backend->kernels[kind].run != NULL &&
                  float_lowerings[i].lower(self, node, kind);
    }
    return is_done;
}

/* An update leaves its outputs where its inputs are. A view, or a mean that drops axes, leaves its
 * output's home under another shape. */
static void settle_outputs(listing *self, const graph_node *node) {
    for (size_t i = 0; i < node->output_count; i++) {
        const shape *dims = &node->outputs[i]->tensor.shape;
        device_tensor *home = &self->places[node->outputs[i]->index].home;
        if (node->op->is_update) {
            *home = self->places[node->inputs[i]->index].home;
            stored_constant *updated = home->region == NULL ? NULL : slot_of(*home)->constant;
            if (updated != NULL) {
                updated->is_updated = true;
                updated->is_statistic =
                    node->op == &op_moving_average || node->op == &op_observe_range;
            }
        } else if (home->region != NULL && !shape_equal(&home->shape, dims)) {
            *home = listing_convert(self, *home, *dims, FORMAT_PLAIN);
        }
    }
}

/* Inference has already done the arithmetic on shapes and indices. */
static bool is_worked_out(const graph_node *node) {
    const tensor *output = op_output(node);
    return output->type != PARE_FLOAT32 && output->data != NULL && node->op != &op_quantize_linear;
}

static pare_status lower_node(listing *self, const graph_node *node, pare_error *error) {
    self->node = node;
    const bool has_kernel = op_output(node)->type == PARE_FLOAT32 && lower_float_node(self, node);
    if (!has_kernel) {
        TRY(listing_append_host(self, error));
    }
    settle_outputs(self, node);
    return PARE_OK;
}

/* This alone decides which values are images: the lowerings ask the format, not the rank. Floats of
 * four axes nearly always come from a convolution or go to one, so they stay in its format. */
static device_format choose_format(const listing *self, const graph_value *value) {
    return value->tensor.type == PARE_FLOAT32 && rank_of(value) == 4
               ? image_format(self)
               : (device_format){DEVICE_LAYOUT_PLAIN, value->tensor.type, 0};
}

pare_status listing_lower(listing *self, pare_error *error) {
    const graph *network = self->network;
    self->places = arena_allocate(&self->memory, network->value_count, sizeof *self->places);
    for (size_t i = 0; i < network->value_count && !self->memory.failed; i++) {
        self->places[i].format = choose_format(self, network->values[i]);
    }
    for (size_t i = 0; i < network->node_count && !self->memory.failed; i++) {
        if (!is_worked_out(network->nodes[i])) {
            TRY(lower_node(self, network->nodes[i], error));
        }
    }
    for (size_t i = 0; i < network->output_count && !self->memory.failed; i++) {
        slot_of(listing_home(self, network->outputs[i], FORMAT_PLAIN))->life.last_use = SIZE_MAX;
    }
    if (self->memory.failed && self->store->failure.message[0] != '\0') {
        return error_set(error, PARE_OUT_OF_MEMORY, "%s", self->store->failure.message);
    }
    return self->memory.failed ? error_out_of_memory(error) : PARE_OK;
}
