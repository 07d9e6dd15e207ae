/* Conv and ConvTranspose: their gradient operators and rules. */
#include "graph/gradient.h"

/* Where one filter meets the planes of its group in one image. */
typedef struct conv_place {
    int64_t x;
    int64_t weights;
    int64_t dy;
} conv_place;

static conv_place place_of(const graph_node *node, int64_t image, int64_t filter) {
    const shape *x = &node->inputs[0]->tensor.shape;
    const shape *weights = &node->inputs[1]->tensor.shape;
    const shape *dy = &node->inputs[2]->tensor.shape;
    int64_t group = filter / (weights->dims[0] / conv_groups(node));
    return (conv_place){
        .x = (image * x->dims[1] + group * weights->dims[1]) * shape_product(x, 2, 4),
        .weights = filter * shape_product(weights, 1, 4),
        .dy = (image * dy->dims[1] + filter) * shape_product(dy, 2, 4),
    };
}

/* Each product x * weight of the forward pass sends dy back to one factor, times the other. */
static void send_back(const graph_node *node, const window *frame, conv_place place) {
    const bool is_for_input = node->op == &op_conv_input_gradient;
    const float *x = op_floats(node, 0) + place.x;
    const float *filter = op_floats(node, 1) + place.weights;
    const float *dy = op_floats(node, 2) + place.dy;
    float *output = (float *)op_output(node)->data + (is_for_input ? place.x : place.weights);
    const int64_t channels = node->inputs[1]->tensor.shape.dims[1];
    const int64_t plane_size = (int64_t)frame->y.input * frame->x.input;
    const int taps = frame->y.kernel * frame->x.kernel;
    for (int row = 0; row < frame->y.output; row++) {
        for (int column = 0; column < frame->x.output; column++, dy++) {
            for (int tap = 0; tap < taps; tap++) {
                const int64_t pixel =
                    window_pixel(frame, row, column, tap / frame->x.kernel, tap % frame->x.kernel);
                for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
                    const int64_t in_x = c * plane_size + pixel;
                    const int64_t in_filter = c * taps + tap;
                    output[is_for_input ? in_x : in_filter] +=
                        *dy * (is_for_input ? filter[in_filter] : x[in_x]);
                }
            }
        }
    }
}

static bool conv_gradient_forward(const graph_node *node) {
    const window frame = window_of(node);
    op_clear_output(node);
    for (int64_t image = 0; image < node->inputs[0]->tensor.shape.dims[0]; image++) {
        for (int64_t filter = 0; filter < node->inputs[1]->tensor.shape.dims[0]; filter++) {
            send_back(node, &frame, place_of(node, image, filter));
        }
    }
    return true;
}

const op_def op_conv_input_gradient =
    LIKE_FIRST_INPUT("ConvInputGradient", 3, conv_gradient_forward);

static pare_status weight_gradient_infer(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, node->inputs[1]->tensor.shape);
}

const op_def op_conv_weight_gradient = {
    .name = "ConvWeightGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = weight_gradient_infer,
    .forward = conv_gradient_forward,
};

static void append_bias_gradient(gradient_builder *builder, const graph_node *node) {
    graph_value *bias = node_input(node, 2);
    node_set_int(
        builder->network,
        gradient_add_node(builder, bias, &op_broadcast_gradient, INPUTS(bias, builder->dy)), "axis",
        1);
}

/* The bias comes first, as its sum can share a pass with the node that made dy; the weights come
 * last, so that their update finds the gradient in the cache. */
static void conv_append_gradient(gradient_builder *builder, const graph_node *node) {
    append_bias_gradient(builder, node);
    const op_def *ops[] = {&op_conv_input_gradient, &op_conv_weight_gradient};
    for (size_t i = 0; i < 2; i++) {
        graph_node *gradient =
            gradient_add_node(builder, node->inputs[i], ops[i],
                              INPUTS(node->inputs[0], node->inputs[1], builder->dy));
        node_copy_attributes(builder->network, gradient, node);
    }
}

/* ConvTranspose is the input gradient of a Conv, so x and dy change places. */
static void transpose_append_gradient(gradient_builder *builder, const graph_node *node) {
    const window frame = window_of(node);
    if (!window_fits_convolution(&frame)) {
        builder->refusal = "its output is padded by its stride or more";
        return;
    }
    append_bias_gradient(builder, node);
    graph *network = builder->network;
    graph_value *inputs[] = {builder->dy, node->inputs[1], node->inputs[0]};
    for (size_t i = 0; i < 2; i++) {
        graph_node *gradient = gradient_add_node(
            builder, node->inputs[i], i == 0 ? &op_conv : &op_conv_weight_gradient, inputs, 2 + i);
        const int64_t pads[] = {frame.y.pad_begin, frame.x.pad_begin, frame.y.pad_end,
                                frame.x.pad_end};
        node_set_int(network, gradient, "group", conv_groups(node));
        node_set_ints(network, gradient, "pads", pads, ARRAY_COUNT(pads));
        node_set_ints(network, gradient, "strides", (int64_t[]){frame.y.stride, frame.x.stride}, 2);
        node_set_ints(network, gradient, "dilations",
                      (int64_t[]){frame.y.dilation, frame.x.dilation}, 2);
    }
}

/* Each input channel takes its own outputs with it, and its group. */
static void link_depthwise(channel_links *links, const graph_node *node) {
    const channel_axis input = {node->inputs[0], 1};
    const int64_t channels = input.value->tensor.shape.dims[1];
    channels_add_tie(links, (channel_tie){.part = input,
                                          .whole = {node->outputs[0], 1},
                                          .repeat = op_output(node)->shape.dims[1] / channels});
    channels_add_count(
        links,
        (channel_count){.node = node, .attribute = "group", .place = input, .end = channels});
}

/* Layers that share the weights must lose the same inputs. */
static void link_groups(channel_links *links, const graph_node *node) {
    const graph_value *weights = node->inputs[1];
    const graph_node *first = weights->consumers[0];
    bool is_usable = node->op == &op_conv && value_is_constant(weights);
    for (size_t i = 0; i < weights->consumer_count; i++) {
        const graph_node *other = weights->consumers[i];
        is_usable &= other->op == node->op && other->inputs[1] == weights &&
                     conv_groups(other) == conv_groups(node);
    }
    if (!is_usable) {
        channels_pin_all(links, node);
        return;
    }
    channels_tie(links, node->inputs[0], 1, first->inputs[0], 1);
    if (first == node) {
        channels_add_grouped(links, node);
    }
}

static void conv_link_channels(channel_links *links, const graph_node *node) {
    const bool has_groups = conv_groups(node) > 1;
    const int filter_axis = node->op == &op_conv ? 0 : 1;
    graph_value *weights = node->inputs[1];
    channels_keep_image_axes(links, node);
    channels_pin_axes(links, node, weights, has_groups ? 1 : 2, RANK_LIMIT);
    channels_tie(links, node_input(node, 2), 0, node->outputs[0], 1);
    if (filter_axis == 0 || !has_groups) {
        channels_tie(links, weights, filter_axis, node->outputs[0], 1);
    }
    if (filter_axis == 1 || !has_groups) {
        channels_tie(links, weights, 1 - filter_axis, node->inputs[0], 1);
    }
    if (layer_is_depthwise(node)) {
        link_depthwise(links, node);
    } else if (has_groups) {
        link_groups(links, node);
    }
}

static int conv_filter_axis(const graph_node *node) {
    return node->op == &op_conv ? 0 : conv_groups(node) == 1 ? 1 : NO_AXIS;
}

#define CONV_RULES                                                                                 \
    .parameter_inputs = 1U << 1 | 1U << 2, .link_channels = conv_link_channels,                    \
    .quant_rule = QUANT_WEIGHTED, .filter_axis = conv_filter_axis, .has_window = true

const op_rules conv_rules[] = {
    {&op_conv, conv_append_gradient, CONV_RULES, .integer_op = &op_conv_integer},
    {&op_conv_transpose, transpose_append_gradient, CONV_RULES, .is_transposed = true},
    {0},
};
