/* Builds residual networks. */
#include "models/families/families.h"

#define BOTTLENECK_EXPANSION 4

typedef struct block_sizes {
    int width;
    int stride;
    int first_dilation; /* Of the convolution that has the stride. */
    int dilation;
} block_sizes;

static graph_value *basic_branch(layer_builder *builder, graph_value *x, block_sizes sizes) {
    x = layer_conv(builder, "conv1", x, sizes.width, 3, sizes.stride);
    x = layer_batch_norm(builder, "bn1", layer_dilate(builder, x, sizes.first_dilation));
    x = layer_relu(builder, "act1", x);
    x = layer_conv(builder, "conv2", x, sizes.width, 3, 1);
    return layer_batch_norm(builder, "bn2", layer_dilate(builder, x, sizes.dilation));
}

/* The stride is on the 3x3 convolution: "version 1.5". */
static graph_value *bottleneck_branch(layer_builder *builder, graph_value *x, block_sizes sizes) {
    x = layer_batch_norm(builder, "bn1", layer_conv(builder, "conv1", x, sizes.width, 1, 1));
    x = layer_relu(builder, "act1", x);
    x = layer_conv(builder, "conv2", x, sizes.width, 3, sizes.stride);
    x = layer_batch_norm(builder, "bn2", layer_dilate(builder, x, sizes.first_dilation));
    x = layer_relu(builder, "act2", x);
    x = layer_conv(builder, "conv3", x, sizes.width * BOTTLENECK_EXPANSION, 1, 1);
    return layer_batch_norm(builder, "bn3", x);
}

static graph_value *residual_block(layer_builder *builder, bool is_bottleneck, graph_value *x,
                                   block_sizes sizes) {
    graph_value *branch =
        is_bottleneck ? bottleneck_branch(builder, x, sizes) : basic_branch(builder, x, sizes);
    if (sizes.stride != 1 || layer_channels(x) != layer_channels(branch)) {
        x = layer_conv(builder, "downsample.0", x, layer_channels(branch), 1, sizes.stride);
        x = layer_batch_norm(builder, "downsample.1", x);
    }
    x = layer_add(builder, "add", branch, x);
    return layer_relu(builder, is_bottleneck ? "act3" : "act2", x);
}

graph_value *resnet_features(layer_builder *builder, const resnet_variant *net,
                             graph_value *input) {
    graph_value *x = net->has_small_stem ? layer_conv(builder, "conv1", input, net->width, 3, 1)
                                         : layer_conv(builder, "conv1", input, net->width, 7, 2);
    x = layer_relu(builder, "act1", layer_batch_norm(builder, "bn1", x));
    if (!net->has_small_stem) {
        x = layer_max_pool(builder, "maxpool", x, 3, 2);
    }

    for (int stage = 0; stage < RESNET_STAGE_LIMIT; stage++) {
        const bool is_dilated = net->dilates_last_stage && stage == RESNET_STAGE_LIMIT - 1;
        for (int block = 0; block < net->block_counts[stage]; block++) {
            layer_builder inner = layer_scope(builder, "layer%d.%d.", stage + 1, block);
            const block_sizes sizes = {.width = net->width << stage,
                                       .stride = stage > 0 && block == 0 && !is_dilated ? 2 : 1,
                                       .first_dilation = is_dilated && block > 0 ? 2 : 1,
                                       .dilation = is_dilated ? 2 : 1};
            x = residual_block(&inner, net->has_bottlenecks, x, sizes);
        }
    }
    return x;
}

graph_value *resnet_build(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count) {
    graph_value *x = resnet_features(builder, variant, input);
    x = layer_flatten(builder, layer_global_pool(builder, "global_pool", x), 1);
    return layer_linear(builder, "fc", x, class_count);
}
