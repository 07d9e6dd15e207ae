/* Builds timm's MobileNetV3 and the convolutional MobileNetV4. */
#include "models/families/configured.h"
#include "ops/op.h"

/* PyTorch's hard sigmoid is x / 6 + 1 / 2, and ONNX's default slope is another. */
#define HARD_SIGMOID_SLOPE (1 / 6.0F)

/* A convolution of the width and kernel that are stored, which may be depthwise. */
static graph_value *stored_conv(layer_builder *builder, const char *name, graph_value *x,
                                int stride) {
    const layer_builder inner = layer_scope(builder, "%s.", name);
    const int width = layer_stored_size(&inner, "weight", 0);
    const int kernel = layer_stored_size(&inner, "weight", 2);
    const bool is_depthwise = layer_stored_size(&inner, "weight", 1) == 1 && layer_channels(x) > 1;
    x = is_depthwise ? layer_depthwise(builder, name, x, kernel, stride)
                     : layer_conv(builder, name, x, width, kernel, stride);
    return layer_has_stored(&inner, "bias") ? layer_add_bias(builder, name, x) : x;
}

static graph_value *unit(layer_builder *builder, const char *conv, const char *norm, graph_value *x,
                         int stride, layer_function function) {
    x = layer_batch_norm(builder, norm, stored_conv(builder, conv, x, stride));
    layer_builder inner = layer_scope(builder, "%s.", norm);
    return layer_activate(&inner, "act", x, function);
}

/* Does nothing in a block that has none. */
static graph_value *squeeze_and_excite(layer_builder *builder, graph_value *x) {
    if (!layer_has_stored(builder, "se.conv_reduce.weight")) {
        return x;
    }
    const int width = layer_channels(x);
    graph_value *gate = layer_global_pool(builder, "se.pool", x);
    gate = layer_relu(builder, "se.act1", stored_conv(builder, "se.conv_reduce", gate, 1));
    gate = stored_conv(builder, "se.conv_expand", gate, 1);
    gate = layer_apply(builder, &op_hard_sigmoid, "se.gate", width, INPUTS(gate));
    node_set_float(builder->network, value_producer(gate), "alpha", HARD_SIGMOID_SLOPE);
    return layer_apply(builder, &op_mul, "se", width, INPUTS(x, gate));
}

/* Either depthwise layer may be absent. The later one takes the stride. */
static graph_value *universal_branch(layer_builder *builder, graph_value *x, int stride,
                                     layer_function function) {
    const bool has_middle = layer_has_stored(builder, "dw_mid.conv.weight");
    if (layer_has_stored(builder, "dw_start.conv.weight")) {
        x = unit(builder, "dw_start.conv", "dw_start.bn", x, has_middle ? 1 : stride, LAYER_LINEAR);
    }
    x = unit(builder, "pw_exp.conv", "pw_exp.bn", x, 1, function);
    if (has_middle) {
        x = unit(builder, "dw_mid.conv", "dw_mid.bn", x, stride, function);
    }
    return unit(builder, "pw_proj.conv", "pw_proj.bn", x, 1, LAYER_LINEAR);
}

static graph_value *branch(layer_builder *builder, graph_value *x, int stride,
                           layer_function function) {
    if (layer_has_stored(builder, "pw_exp.conv.weight")) {
        return universal_branch(builder, x, stride, function);
    }
    /* A fused inverted residual, an inverted residual, and a depthwise-separable block. */
    if (layer_has_stored(builder, "conv_exp.weight")) {
        x = unit(builder, "conv_exp", "bn1", x, stride, function);
        return unit(builder, "conv_pwl", "bn2", x, 1, LAYER_LINEAR);
    }
    if (layer_has_stored(builder, "conv_pwl.weight")) {
        x = unit(builder, "conv_pw", "bn1", x, 1, function);
        x = squeeze_and_excite(builder, unit(builder, "conv_dw", "bn2", x, stride, function));
        return unit(builder, "conv_pwl", "bn3", x, 1, LAYER_LINEAR);
    }
    x = squeeze_and_excite(builder, unit(builder, "conv_dw", "bn1", x, stride, function));
    return unit(builder, "conv_pw", "bn2", x, 1, LAYER_LINEAR);
}

static graph_value *block(layer_builder *builder, graph_value *input, int stride,
                          layer_function function) {
    if (layer_has_stored(builder, "conv.weight")) {
        return unit(builder, "conv", "bn1", input, stride, function);
    }
    graph_value *x = branch(builder, input, stride, function);
    const bool has_shortcut = stride == 1 && layer_channels(x) == layer_channels(input);
    return has_shortcut ? layer_add(builder, "add", x, input) : x;
}

void mobilenet_build(layer_builder *builder, const configured_network *design, graph_value *input,
                     int class_count) {
    const mobilenet_design *net = &design->mobilenet;
    const layer_function usual = net->has_hard_swish ? LAYER_HARD_SWISH : LAYER_RELU;
    graph_value *x = unit(builder, "conv_stem", "bn1", input, 2, usual);
    for (int stage = 0; stage < MOBILE_STAGE_LIMIT; stage++) {
        for (int i = 0; i < net->block_counts[stage]; i++) {
            layer_builder inner = layer_scope(builder, "blocks.%d.%d.", stage, i);
            x = block(&inner, x, i == 0 ? net->strides[stage] : 1,
                      stage < net->relu_stage_count ? LAYER_RELU : usual);
        }
    }
    x = layer_global_pool(builder, "global_pool", x);
    x = layer_has_stored(builder, "norm_head.weight")
            ? unit(builder, "conv_head", "norm_head", x, 1, usual)
            : layer_activate(builder, "act2", stored_conv(builder, "conv_head", x, 1), usual);
    configured_finish(builder, "classifier", layer_flatten(builder, x, 1), class_count);
}
