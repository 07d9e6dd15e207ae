/* The families that are built from a published configuration, and only ever with its weights. */
#ifndef PARE_MODELS_FAMILIES_CONFIGURED_H
#define PARE_MODELS_FAMILIES_CONFIGURED_H

#include "models/families/families.h"
#include "models/families/positions.h"

/* transformers' ResNet. */

#define STAGED_RESNET_STAGE_LIMIT 8

typedef struct staged_resnet_design {
    int stem_width;
    int stage_count;
    int widths[STAGED_RESNET_STAGE_LIMIT];
    int block_counts[STAGED_RESNET_STAGE_LIMIT];
    bool has_bottlenecks;
    bool strides_first_stage;
    bool strides_first_layer; /* Of a bottleneck, in place of its 3x3. */
    layer_function activation;
} staged_resnet_design;

/* Vision transformers (Dosovitskiy and others, 2021), and DINOv2 (Oquab and others, 2024). What the
 * tensors show is not repeated here: the patch, the width of the MLP, biases, layer scales,
 * registers, and which norms there are. */

typedef enum vit_naming {
    VIT_OF_TRANSFORMERS,
    VIT_OF_DINOV2,
    VIT_OF_TIMM,
} vit_naming;

typedef enum vit_pooling {
    VIT_CLASS_TOKEN,
    VIT_PATCH_MEAN,
    VIT_BOTH_FOR_HEAD,  /* A classifier reads the two joined; the embedding is the class token. */
    VIT_MEAN_IF_NORMED, /* The mean if a norm follows the pooling, and else the class token. */
} vit_pooling;

typedef struct vit_design {
    vit_naming naming;
    vit_pooling pooling;
    int width;
    int block_count;
    int head_count;
    int trained_height; /* In pixels, which the stored positions are for; 0 when unknown. */
    int trained_width;
    bool has_swiglu;
    bool antialiases_positions;
    layer_function activation;
} vit_design;

/* timm's MobileNetV3 (Howard and others, 2019) and MobileNetV4 (Qin and others, 2024). The tensors
 * show each block's kind, widths and kernels. */

typedef struct mobilenet_design {
    int block_counts[MOBILE_STAGE_LIMIT]; /* 0 past the last stage. */
    int strides[MOBILE_STAGE_LIMIT];      /* Of each stage's first block. */
    int relu_stage_count;                 /* The first stages have ReLU whatever the rest have. */
    bool has_hard_swish;
} mobilenet_design;

/* DETR (Carion and others, 2020). */

typedef struct detr_stack {
    int layer_count;
    int head_count;
    int hidden_width;
} detr_stack;

typedef struct detr_design {
    bool has_timm_backbone;
    resnet_variant timm_backbone;
    staged_resnet_design backbone;
    int width;
    int query_count;
    detr_stack encoder;
    detr_stack decoder;
    layer_function activation;
} detr_design;

typedef struct configured_network configured_network;

/* Appends the layers and the outputs. Without classes, the one output is the embedding, [N, D]. */
typedef void configured_builder(layer_builder *builder, const configured_network *design,
                                graph_value *input, int class_count);

struct configured_network {
    char name[64];
    configured_builder *build; /* NULL for a network that is none of these. */
    const char *body_scope;    /* Where the weights other than the head's lie, if it has one. */
    const char *first_weight;  /* Within the body; its axis 1 counts the input channels. */
    const char *head_weight;   /* Its axis 0 counts the scores. NULL without a head. */
    bool needs_head;           /* Otherwise weights without one give embeddings. */
    const char *input_name;
    float epsilon; /* Of the norms; 0 for PyTorch's own. */
    bool pads_as_tensorflow;
    union {
        staged_resnet_design resnet;
        vit_design vit;
        mobilenet_design mobilenet;
        detr_design detr;
    };
};

configured_builder staged_resnet_build, vit_build, mobilenet_build, detr_build;

/* The last stage's maps. */
graph_value *staged_resnet_features(layer_builder *builder, const staged_resnet_design *net,
                                    graph_value *input);

/* A builder for the body. transformers stores a body without its scope when there is no head. */
static inline layer_builder configured_body(const layer_builder *builder,
                                            const configured_network *design) {
    layer_builder body = layer_scope(builder, "%s", design->body_scope);
    return layer_has_stored(&body, design->first_weight) ? body : *builder;
}

/* Ends a network in its classifier, or without classes in its features. */
static inline void configured_finish(layer_builder *builder, const char *head,
                                     graph_value *features, int class_count) {
    layer_output(builder, class_count > 0 ? "logits" : "embedding",
                 class_count > 0 ? layer_linear(builder, head, features, class_count) : features);
}

#endif
