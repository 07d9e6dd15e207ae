/* Built-in architectures: functions that build a model. */
#ifndef PARE_MODELS_FAMILIES_ARCHITECTURE_H
#define PARE_MODELS_FAMILIES_ARCHITECTURE_H

#include "models/families/layers.h"

/* A size or count of 0 takes the architecture's default. */
typedef struct architecture_options {
    int class_count;
    int channels; /* 1 or 3. */
    int width;
    int height;
    naming naming;
    uint64_t seed;
    bool is_blank;     /* Leaves every parameter zero, for weights that will be loaded. */
    int last_channels; /* Of a detector's last map. */
} architecture_options;

typedef struct head_options head_options;

typedef struct weight_names {
    const char
        *first;       /* Its axis 1 counts the input channels. NULL if the naming does not apply. */
    const char *last; /* Its axis 0 counts the classes. */

    /* Or NULL: dense weights that the original applies to maps pooled to POOLED_SIDE. */
    const char *pooled;
} weight_names;

#define POOLED_SIDE 7

typedef struct architecture {
    const char *name;
    const char *timm_name; /* Where that differs. */
    int default_size;
    int default_class_count;
    int side_step;            /* Unless this is 0, the sides are multiples of it. */
    bool has_symmetric_input; /* Its published weights take pixels from -1 to 1. */
    double crop_fraction;     /* Of the centre crop; 0 stretches the image instead. */

    weight_names weights[NAMING_COUNT];

    /* Appends the layers, and returns the last one's output. */
    graph_value *(*build)(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count);
    const void *variant;

    /* In place of those two: the classifier that it starts from. The function turns that, or what
     * `build` made, into it. */
    const char *backbone_name;
    pare_status (*build_head)(model *classifier, const head_options *options, pare_error *error);
    const char *task;
} architecture;

extern const architecture architecture_table[];
extern const size_t architecture_table_count;

/* Ignores letter case and underscores. NULL when there is none. */
const architecture *architecture_find(const char *name);

/* The same, but an unknown name is PARE_INVALID_ARGUMENT, with the nearest right one. */
pare_status architecture_require(const char *name, const architecture **out, pare_error *error);

/* The design itself, if that starts from no other. */
const architecture *architecture_backbone(const architecture *design);

/* Turns a model of the design's backbone into one of the design. */
pare_status architecture_add_head(const architecture *design, const architecture_options *options,
                                  model *classifier, pare_error *error);

/* Builds a model whose "input" is ["batch", channels, height, width], with
 * seeded weights under PyTorch's names, batch norm unfolded, and ImageNet's normalization. It has
 * no class names, and its shapes are not inferred yet. On failure *out is left as {0}. */
pare_status architecture_build(const char *name, const architecture_options *options, model *out,
                               pare_error *error);

#endif
