/* The functions that build each family of networks, and their variants. */
#ifndef PARE_MODELS_FAMILIES_FAMILIES_H
#define PARE_MODELS_FAMILIES_FAMILIES_H

#include "models/families/backbone.h"
#include "models/families/layers.h"

typedef graph_value *network_builder(layer_builder *builder, const void *variant,
                                     graph_value *input, int class_count);

/* Residual networks (He, Zhang, Ren and Sun, 2016), laid out as in torchvision and timm. */

#define RESNET_STAGE_LIMIT 4

typedef struct resnet_variant {
    int block_counts[RESNET_STAGE_LIMIT]; /* 0 past the last stage. */
    int width;                            /* Of the first stage; each next one doubles it. */
    bool has_bottlenecks;
    bool has_small_stem;     /* A 3x3 convolution that keeps the size, for tiny images. */
    bool dilates_last_stage; /* In place of its stride. */
} resnet_variant;

network_builder resnet_build;

/* The last stage's maps. */
graph_value *resnet_features(layer_builder *builder, const resnet_variant *net, graph_value *input);

/* Networks of depthwise blocks: MobileNet (Howard and others, 2017), MobileNetV2 (Sandler and
 * others, 2018) and EfficientNet (Tan and Le, 2019), without dropout or stochastic depth. */

#define MOBILE_STAGE_LIMIT 7

typedef struct mobile_stage {
    int expansion;
    int kernel;
    int stride; /* Of its first block. */
    int width;
    int block_count; /* 0 past the last stage. */
} mobile_stage;

typedef struct mobile_variant {
    mobile_stage stages[MOBILE_STAGE_LIMIT];
    bool is_plain; /* Blocks end in an activation and have no shortcut; no layer widens the last. */
    bool has_gates; /* Squeeze-and-excite, and SiLU in place of ReLU6. */
} mobile_variant;

extern const mobile_variant mobilenet_v1;
extern const mobile_variant mobilenet_v2;
extern const mobile_variant efficientnet_b0;

network_builder mobile_build;

/* VGG-16 (Simonyan and Zisserman, 2015), without dropout. */

/* The first dense layer reads the last maps at whatever size they have. */
network_builder vgg_build;

/* Blueoil's networks, which are laid out for low-bit kernels: they change size by SpaceToDepth and
 * DepthToSpace alone. These are their float forms. */

network_builder lmnet_build, lm_resnet_build, lm_segnet_build;

/* LMFYolo up to its last features, and what makes a detector of that. */
network_builder lmf_yolo_build;
head_builder lmf_yolo_add_heads;

#endif
