/* Kernel calls for nodes that work along an axis of plain tensors: products, losses, LayerNorm. */
#include "device/lower.h"

/* As [outer, length, inner], where the length is that of axes first .. end - 1. */
static device_tensor read_along(listing *self, const graph_value *value, int first, int end) {
    device_tensor array = read_plain(self, value);
    const shape dims = array.shape;
    array.shape = SHAPE(shape_product(&dims, 0, first), shape_product(&dims, first, end),
                        shape_product(&dims, end, dims.rank));
    return array;
}

/* As a matrix, whose rows hold the axes from `first` on. */
static device_tensor as_rows(device_tensor array, int first) {
    const shape dims = array.shape;
    array.shape = SHAPE(shape_product(&dims, 0, first), shape_product(&dims, first, dims.rank));
    return array;
}

/* For MatMul, all leading axes count as rows. */
bool lower_gemm(listing *self, const graph_node *node, kernel_kind kind) {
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
    const gemm_attributes given = gemm_attributes_of(node);
    gemm_params gemm = {.columns = columns,
                        .alpha = given.alpha,
                        .beta = bias == NULL ? 0 : given.beta,
                        .transposes_x = given.transposes_a,
                        .transposes_weights = given.transposes_b,
                        .may_round = self->store->activation_type == PARE_BFLOAT16};
    gemm.x = as_rows(read_plain(self, node->inputs[0]), rank_of(node->inputs[0]) - 1);
    gemm.weights = read_plain(self, node->inputs[1]);
    gemm.bias = read_plain(self, node_input(node, 2));
    gemm.y = as_rows(write_plain(self, node->outputs[0]), output->rank - 1);
    gemm.rows = gemm.y.shape.dims[0];
    gemm.depth = gemm.x.shape.dims[gemm.transposes_x ? 0 : 1];
    APPEND_CALL(self, kind, gemm);
    return true;
}

bool lower_along_axis(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *x = node->inputs[0];
    const int axis = op_axis(node, kind == KERNEL_SOFTMAX ? -1 : 0, rank_of(x));
    const bool is_one_filter = kind == KERNEL_BINARIZE && node_attribute(node, "axis") == NULL;
    axis_params along = {.x = read_along(self, x, axis, is_one_filter ? axis : axis + 1)};
    along.y = write_plain(self, node->outputs[0]);
    APPEND_CALL(self, kind, along);
    return true;
}

bool lower_loss(listing *self, const graph_node *node, kernel_kind kind) {
    const bool is_gradient = rank_of(node->outputs[0]) > 0;
    const bool is_mean = rank_of(node->inputs[0]) == 2 || kind == KERNEL_YOLO_LOSS;
    const int64_t divisor = is_mean ? op_input(node, 0)->shape.dims[0] : 1;
    loss_params loss = {.weight = node_float(node, "weight", 1) / (float)divisor,
                        .temperature = node_float(node, "temperature", 1),
                        .is_relative = node_int(node, "is_relative", 0) != 0};
    loss.x = read_along(self, node->inputs[0], 1, 2);
    loss.targets = read_plain(self, node->inputs[1]);
    if (kind == KERNEL_SMOOTH_L1) {
        loss.place_weights = read_plain(self, node->inputs[2]);
    } else if (kind == KERNEL_YOLO_LOSS) {
        loss.anchors = read_plain(self, node->inputs[2]);
        loss.prior_weight = read_plain(self, node->inputs[3]);
    }
    loss.dloss = read_plain(self, is_gradient ? node->inputs[node->input_count - 1] : NULL);
    loss.output = write_plain(self, node->outputs[0]);
    APPEND_CALL(self, kind, loss);
    return true;
}

bool lower_hard_negatives(listing *self, const graph_node *node, kernel_kind kind) {
    hard_negatives_params mining = {.smoothing = node_float(node, "smoothing", 0)};
    mining.logits = read_along(self, node->inputs[0], 1, 2);
    mining.labels = read_plain(self, node->inputs[1]);
    mining.targets = write_plain(self, node->outputs[0]);
    APPEND_CALL(self, kind, mining);
    return true;
}

bool lower_layer_norm(listing *self, const graph_node *node, kernel_kind kind) {
    const shape *dims = &op_output(node)->shape;
    const int axis = op_axis(node, -1, dims->rank);
    bool fits = shape_count(dims) > 0 && node->output_count == 1;
    for (size_t i = 1; i < node->input_count; i++) {
        fits &= node->inputs[i] == NULL ||
                shape_count(&op_input(node, i)->shape) == shape_product(dims, axis, dims->rank);
    }
    if (fits) {
        layer_norm_params norm = {.epsilon = normalization_epsilon(node)};
        norm.x = as_rows(read_plain(self, node->inputs[0]), axis);
        norm.scale = read_plain(self, node->inputs[1]);
        norm.bias = read_plain(self, node_input(node, 2));
        norm.y = write_plain(self, node->outputs[0]);
        APPEND_CALL(self, kind, norm);
    }
    return fits;
}

bool lower_layer_norm_gradient(listing *self, const graph_node *node, kernel_kind kind) {
    const shape *dims = &op_output(node)->shape;
    if (shape_count(dims) == 0) {
        return false;
    }
    layer_norm_gradient_params norm = {.epsilon = normalization_epsilon(node)};
    norm.x = as_rows(read_plain(self, node->inputs[0]), op_axis(node, -1, dims->rank));
    norm.scale = read_plain(self, node->inputs[1]);
    norm.dy = read_plain(self, node->inputs[2]);
    norm.dx = write_plain(self, node->outputs[0]);
    norm.dscale_terms = listing_temporary(self, norm.x.shape, FORMAT_PLAIN);
    APPEND_CALL(self, kind, norm);
    append_row_sum(self, norm.dscale_terms, norm.x.shape.dims[1], node->outputs[1]);
    append_row_sum(self, norm.dy, norm.x.shape.dims[1], node->outputs[2]);
    return true;
}

/* An image keeps its layout if the figures are by channel, or if the order means nothing. */
bool lower_figures(listing *self, const graph_node *node, kernel_kind kind) {
    const graph_value *x = node->inputs[0];
    const shape view = statistics_view(node);
    const bool is_last = is_image(self, x) && view.dims[0] == x->tensor.shape.dims[0] &&
                         (kind == KERNEL_HISTOGRAM || node_int(node, "axis", -1) == 1);
    const device_layout layout = is_last ? DEVICE_LAYOUT_CHANNELS_LAST : DEVICE_LAYOUT_PLAIN;
    figures_params measure = {.bins_per_unit = node_float(node, "factor", 1)};
    measure.x = listing_read(self, x, (device_format){layout, PARE_FLOAT32, 0});
    measure.x.shape = is_last ? SHAPE(view.dims[0], view.dims[3], view.dims[2], 1) : view;
    measure.figures = write_plain(self, node->outputs[0]);
    APPEND_CALL(self, kind, measure);
    return true;
}
