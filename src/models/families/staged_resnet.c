/* Builds transformers' ResNet, whose stages may have any widths. */
#include "models/families/configured.h"

#define BOTTLENECK_REDUCTION 4

/* A convolution and its batch norm, in the module `name`. */
static graph_value *unit(const layer_builder *builder, const char *name, graph_value *x, int width,
                         int kernel, int stride) {
    layer_builder inner = layer_scope(builder, "%s.", name);
    return layer_batch_norm(&inner, "normalization",
                            layer_conv(&inner, "convolution", x, width, kernel, stride));
}

/* transformers gives the layers inside a block ReLU, whatever activation follows the sum. */
static graph_value *branch(layer_builder *builder, const staged_resnet_design *net, graph_value *x,
                           int width, int stride) {
    if (!net->has_bottlenecks) {
        x = layer_relu(builder, "layer.0.activation",
                       unit(builder, "layer.0", x, width, 3, stride));
        return unit(builder, "layer.1", x, width, 3, 1);
    }
    const int narrow = width / BOTTLENECK_REDUCTION;
    x = unit(builder, "layer.0", x, narrow, 1, net->strides_first_layer ? stride : 1);
    x = layer_relu(builder, "layer.0.activation", x);
    x = unit(builder, "layer.1", x, narrow, 3, net->strides_first_layer ? 1 : stride);
    x = layer_relu(builder, "layer.1.activation", x);
    return unit(builder, "layer.2", x, width, 1, 1);
}

static graph_value *block(layer_builder *builder, const staged_resnet_design *net, graph_value *x,
                          int width, int stride) {
    graph_value *change = branch(builder, net, x, width, stride);
    if (stride != 1 || layer_channels(x) != width) {
        x = unit(builder, "shortcut", x, width, 1, stride);
    }
    return layer_activate(builder, "activation", layer_add(builder, "add", change, x),
                          net->activation);
}

graph_value *staged_resnet_features(layer_builder *builder, const staged_resnet_design *net,
                                    graph_value *input) {
    graph_value *x = unit(builder, "embedder.embedder", input, net->stem_width, 7, 2);
    x = layer_activate(builder, "embedder.embedder.activation", x, net->activation);
    x = layer_max_pool(builder, "embedder.pooler", x, 3, 2);
    for (int stage = 0; stage < net->stage_count; stage++) {
        for (int i = 0; i < net->block_counts[stage]; i++) {
            layer_builder inner = layer_scope(builder, "encoder.stages.%d.layers.%d.", stage, i);
            const int stride = i == 0 && (stage > 0 || net->strides_first_stage) ? 2 : 1;
            x = block(&inner, net, x, net->widths[stage], stride);
        }
    }
    return x;
}

void staged_resnet_build(layer_builder *builder, const configured_network *design,
                         graph_value *input, int class_count) {
    layer_builder body = configured_body(builder, design);
    graph_value *x = staged_resnet_features(&body, &design->resnet, input);
    x = layer_flatten(&body, layer_global_pool(&body, "pooler", x), 1);
    configured_finish(builder, "classifier.1", x, class_count);
}
