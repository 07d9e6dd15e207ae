/* Residual networks (He, Zhang, Ren and Sun, 2016), laid out as in torchvision and timm. */
#ifndef PARE_MODELS_RESNET_H
#define PARE_MODELS_RESNET_H

#include "models/layers.h"

#define RESNET_STAGE_LIMIT 4

typedef struct resnet_variant {
    int block_counts[RESNET_STAGE_LIMIT]; /* 0 past the last stage. */
    int width;                            /* Of the first stage; each next one doubles it. */
    bool has_bottlenecks;
    bool has_small_stem; /* A 3x3 convolution that keeps the size, for tiny images. */
} resnet_variant;

graph_value *resnet_build(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count);

#endif
