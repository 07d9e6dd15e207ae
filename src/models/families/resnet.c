/* Builds residual networks. */
#include "models/families/families.h"

#include <stdio.h>

#define BOTTLENECK_EXPANSION 4

static graph_value *basic_branch(layer_builder *builder, graph_value *x, int width, int stride) {
    x = layer_batch_norm(builder, "bn1", layer_conv(builder, "conv1", x, width, 3, stride));
    x = layer_relu(builder, "act1", x);
    return layer_batch_norm(builder, "bn2", layer_conv(builder, "conv2", x, width, 3, 1));
}

/* The stride is on the 3x3 convolution: "version 1.5". */
static graph_value *bottleneck_branch(layer_builder *builder, graph_value *x, int width,
                                      int stride) {
    x = layer_batch_norm(builder, "bn1", layer_conv(builder, "conv1", x, width, 1, 1));
    x = layer_relu(builder, "act1", x);
    x = layer_batch_norm(builder, "bn2", layer_conv(builder, "conv2", x, width, 3, stride));
    x = layer_relu(builder, "act2", x);
    x = layer_conv(builder, "conv3", x, width * BOTTLENECK_EXPANSION, 1, 1);
    return layer_batch_norm(builder, "bn3", x);
}

static graph_value *residual_block(layer_builder *builder, bool is_bottleneck, graph_value *x,
                                   int width, int stride) {
    graph_value *branch = is_bottleneck ? bottleneck_branch(builder, x, width, stride)
                                        : basic_branch(builder, x, width, stride);
    if (stride != 1 || layer_channels(x) != layer_channels(branch)) {
        x = layer_conv(builder, "downsample.0", x, layer_channels(branch), 1, stride);
        x = layer_batch_norm(builder, "downsample.1", x);
    }
    x = layer_add(builder, "add", branch, x);
    return layer_relu(builder, is_bottleneck ? "act3" : "act2", x);
}

graph_value *resnet_build(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count) {
    const resnet_variant *net = variant;
    graph_value *x = net->has_small_stem ? layer_conv(builder, "conv1", input, net->width, 3, 1)
                                         : layer_conv(builder, "conv1", input, net->width, 7, 2);
    x = layer_relu(builder, "act1", layer_batch_norm(builder, "bn1", x));
    if (!net->has_small_stem) {
        x = layer_max_pool(builder, "maxpool", x, 3, 2);
    }

    char scope[32];
    layer_builder block_builder = *builder;
    block_builder.scope = scope;
    for (int stage = 0; stage < RESNET_STAGE_LIMIT; stage++) {
        for (int block = 0; block < net->block_counts[stage]; block++) {
            snprintf(scope, sizeof scope, "layer%d.%d.", stage + 1, block);
            int stride = stage > 0 && block == 0 ? 2 : 1;
            x = residual_block(&block_builder, net->has_bottlenecks, x, net->width << stage,
                               stride);
        }
    }
    x = layer_flatten(builder, layer_global_pool(builder, "global_pool", x), 1);
    return layer_linear(builder, "fc", x, class_count);
}
