/* Networks of depthwise blocks: MobileNet (Howard and others, 2017), MobileNetV2 (Sandler and
 * others, 2018) and EfficientNet (Tan and Le, 2019), without dropout or stochastic depth. */
#ifndef PARE_MODELS_MOBILE_H
#define PARE_MODELS_MOBILE_H

#include "models/layers.h"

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

graph_value *mobile_build(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count);

#endif
