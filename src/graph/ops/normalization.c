/* Batch norm, LayerNorm and Softmax: batch statistics, gradient operators and rules. */
#include "graph/gradient.h"

#include <math.h>

static int64_t channel_size(const shape *dims) {
    return shape_count(dims) / dims->dims[1];
}

/* Where element i of a channel lies. */
static int64_t channel_element(const shape *dims, int64_t channel, int64_t i) {
    int64_t pixels = shape_product(dims, 2, dims->rank);
    return (i / pixels * dims->dims[1] + channel) * pixels + i % pixels;
}

static double inverse_deviation(const graph_node *node, int64_t channel) {
    return 1 / sqrt((double)op_floats(node, 3)[channel] + normalization_epsilon(node));
}

static pare_status infer_two_vectors(const graph_node *node, pare_error *error) {
    (void)error;
    for (size_t i = 0; i < node->output_count; i++) {
        node->outputs[i]->tensor.type = PARE_FLOAT32;
        node->outputs[i]->tensor.shape = SHAPE(node->inputs[0]->tensor.shape.dims[1]);
    }
    return PARE_OK;
}

static bool statistics_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const float *x = op_floats(node, 0);
    const int64_t size = channel_size(dims);
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double mean = 0;
        double variance = 0;
        for (int64_t i = 0; i < size; i++) {
            mean += x[channel_element(dims, c, i)] / (double)size;
        }
        for (int64_t i = 0; i < size; i++) {
            double deviation = x[channel_element(dims, c, i)] - mean;
            variance += deviation * deviation / (double)size;
        }
        tensor_set(&node->outputs[0]->tensor, c, mean);
        tensor_set(&node->outputs[1]->tensor, c, variance);
    }
    return true;
}

const op_def op_batch_statistics = {
    .name = "BatchStatistics",
    .input_count = {.min = 1, .max = 1},
    .output_limit = 2,
    .infer = infer_two_vectors,
    .forward = statistics_forward,
};

static bool parameter_gradient_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double dscale = 0;
        double dbias = 0;
        for (int64_t i = 0; i < channel_size(dims); i++) {
            int64_t at = channel_element(dims, c, i);
            double dy = op_floats(node, 1)[at];
            dscale += dy * ((double)op_floats(node, 0)[at] - op_floats(node, 2)[c]);
            dbias += dy;
        }
        tensor_set(&node->outputs[0]->tensor, c, dscale * inverse_deviation(node, c));
        tensor_set(&node->outputs[1]->tensor, c, dbias);
    }
    return true;
}

const op_def op_batch_norm_parameter_gradient = {
    .name = "BatchNormParameterGradient",
    .input_count = {.min = 4, .max = 4},
    .output_limit = 2,
    .infer = infer_two_vectors,
    .forward = parameter_gradient_forward,
};

static bool input_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const int64_t size = channel_size(dims);
    for (int64_t c = 0; c < dims->dims[1]; c++) {
        double inverse = inverse_deviation(node, c);
        for (int64_t i = 0; i < size; i++) {
            int64_t at = channel_element(dims, c, i);
            double dy = op_floats(node, 0)[at];
            if (node_input(node, 4) != NULL) {
                double standard = (op_floats(node, 4)[at] - op_floats(node, 2)[c]) * inverse;
                dy -= (standard * op_floats(node, 5)[c] + op_floats(node, 6)[c]) / (double)size;
            }
            tensor_set(op_output(node), at, dy * op_floats(node, 1)[c] * inverse);
        }
    }
    return true;
}

const op_def op_batch_norm_input_gradient = {
    .name = "BatchNormInputGradient",
    .input_count = {.min = 4, .max = 7},
    .infer = op_infer_like_input,
    .forward = input_gradient_forward,
};

/* With the batch's own statistics, the input's gradient takes in the path through them too. */
static void batch_normalization_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph *network = builder->network;
    graph_value *x = node->inputs[0];
    graph_value *scale = node->inputs[1];
    graph_value *bias = node->inputs[2];
    graph_value *mean = node->inputs[3];
    graph_value *variance = node->inputs[4];
    bool is_training = mean->producer != NULL && mean->producer->op == &op_batch_statistics;

    graph_value *dscale = NULL;
    graph_value *dbias = NULL;
    if (is_training || gradient_is_wanted(builder, scale) || gradient_is_wanted(builder, bias)) {
        dscale = gradient_apply(builder, scale, &op_batch_norm_parameter_gradient,
                                INPUTS(x, builder->dy, mean, variance));
        dbias = graph_add_value(network, arena_format(&network->memory, "%s.gradient", bias->name));
        node_add_output(network, value_producer(dscale), dbias);
        node_copy_attributes(network, value_producer(dscale), node);
    }
    graph_value *inputs[] = {builder->dy, scale, mean, variance, x, dscale, dbias};
    node_copy_attributes(
        network,
        gradient_add_node(builder, x, &op_batch_norm_input_gradient, inputs, is_training ? 7 : 4),
        node);
    gradient_add(builder, scale, dscale);
    gradient_add(builder, bias, dbias);
}

static void batch_normalization_link_channels(channel_links *links, const graph_node *node) {
    channels_pass_through(links, node);
    for (size_t i = 1; i < node->input_count; i++) {
        channels_tie(links, node->inputs[i], 0, node->outputs[0], 1);
    }
}

static pare_status layer_gradient_infer(const graph_node *node, pare_error *error) {
    for (size_t i = 1; i < node->output_count; i++) {
        node->outputs[i]->tensor =
            (tensor){.type = PARE_FLOAT32, .shape = op_input(node, 1)->shape};
    }
    return op_infer_like_input(node, error);
}

/* With z the standardized x, and g = dy scale: dx = (g - mean(g) - z mean(g z)) / deviation. */
static void differentiate_row(const graph_node *node, int64_t start, int64_t length) {
    const float *x = op_floats(node, 0) + start;
    const float *scale = op_floats(node, 1);
    const float *dy = op_floats(node, 2) + start;
    const double share = 1 / (double)length;
    double mean = 0;
    for (int64_t i = 0; i < length; i++) {
        mean += x[i] * share;
    }
    double variance = normalization_epsilon(node);
    double along_ones = 0;
    double along_x = 0;
    for (int64_t i = 0; i < length; i++) {
        variance += (x[i] - mean) * (x[i] - mean) * share;
        along_ones += dy[i] * scale[i] * share;
        along_x += dy[i] * scale[i] * (x[i] - mean) * share;
    }
    const double inverse = 1 / sqrt(variance);
    float *dx = (float *)op_output(node)->data + start;
    float *dscale = node->outputs[1]->tensor.data;
    float *dbias = node->outputs[2]->tensor.data;
    for (int64_t i = 0; i < length; i++) {
        const double z = (x[i] - mean) * inverse;
        dx[i] = (float)((dy[i] * scale[i] - along_ones - z * along_x * inverse) * inverse);
        dscale[i] += (float)(dy[i] * z);
        dbias[i] += dy[i];
    }
}

static bool layer_gradient_forward(const graph_node *node) {
    const int64_t length = shape_count(&op_input(node, 1)->shape);
    for (size_t i = 1; i < node->output_count; i++) {
        memset(node->outputs[i]->tensor.data, 0, tensor_bytes(&node->outputs[i]->tensor));
    }
    for (int64_t start = 0; start < shape_count(&op_output(node)->shape); start += length) {
        differentiate_row(node, start, length);
    }
    return true;
}

const op_def op_layer_norm_gradient = {
    .name = "LayerNormGradient",
    .input_count = {.min = 3, .max = 3},
    .output_limit = 3,
    .infer = layer_gradient_infer,
    .forward = layer_gradient_forward,
};

static void layer_normalization_append_gradient(gradient_builder *builder, const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const shape *scale = &op_input(node, 1)->shape;
    graph_value *bias = node_input(node, 2);
    if (shape_count(scale) != shape_product(dims, op_axis(node, -1, dims->rank), dims->rank) ||
        (bias != NULL && !shape_equal(&bias->tensor.shape, scale))) {
        builder->refusal = "its scale and bias are not one row each";
        return;
    }
    graph *network = builder->network;
    graph_value *dx = gradient_apply(builder, node->inputs[0], &op_layer_norm_gradient,
                                     INPUTS(node->inputs[0], node->inputs[1], builder->dy));
    node_copy_attributes(network, value_producer(dx), node);
    gradient_add(builder, node->inputs[0], dx);
    for (size_t i = 1; i < 3; i++) {
        graph_value *term = graph_add_value(network, "layer_norm.gradient");
        node_add_output(network, value_producer(dx), term);
        gradient_add(builder, node_input(node, i), term);
    }
}

/* Each output depends on all the inputs along the normalized axes. */
static void row_link_channels(channel_links *links, const graph_node *node) {
    const int rank = op_output(node)->shape.rank;
    const int axis = op_axis(node, -1, rank);
    channels_tie_elementwise(links, node);
    channels_pin_axes(links, node, node->inputs[0], axis,
                      node->op == &op_layer_normalization ? rank : axis + 1);
}

const op_rules normalization_rules[] = {
    {&op_batch_normalization, batch_normalization_append_gradient,
     .parameter_inputs = 1U << 1 | 1U << 2, .link_channels = batch_normalization_link_channels,
     .scale_rule = SCALE_IS_SET},
    {&op_instance_normalization, .link_channels = batch_normalization_link_channels,
     .scale_rule = SCALE_IS_SET},
    {&op_layer_normalization, layer_normalization_append_gradient,
     .parameter_inputs = 1U << 1 | 1U << 2, .link_channels = row_link_channels,
     .scale_rule = SCALE_IS_SET},
    {&op_softmax, .link_channels = row_link_channels},
    {0},
};
