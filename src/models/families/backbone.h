/* Any classifier as the first part of a network for another task. */
#ifndef PARE_MODELS_FAMILIES_BACKBONE_H
#define PARE_MODELS_FAMILIES_BACKBONE_H

#include "models/families/layers.h"

#define BACKBONE_STAGE_LIMIT 7

/* For each stride 2^i, the last features of that size through which all paths go; or NULL. Each
 * knows its channels as a layer's output does. */
typedef struct backbone {
    graph_value *stages[BACKBONE_STAGE_LIMIT];
    int deepest;
} backbone;

/* What goes on top of it. */
typedef struct head_options {
    int class_count;
    int width; /* Of the input; 0 takes the task's usual size. */
    int height;
    uint64_t seed;
    bool is_blank;     /* Leaves the new parameters zero, for weights that will be loaded. */
    int last_channels; /* Of a detector's last map, if not the usual. */
} head_options;

typedef pare_status head_builder(model *classifier, const head_options *options, pare_error *error);

/* Takes away the model's outputs and classes, and gives it this task. */
pare_status backbone_open(model *classifier, const char *task, backbone *out, pare_error *error);

layer_builder backbone_builder(const model *subject, const head_options *options);

/* Changes the input and the preprocessing. The model must be inferred again. */
void model_set_image_size(model *subject, int width, int height);

/* Gives a layer other filters, drawn anew. Needs an inferred graph. */
void layer_replace_filters(graph *network, graph_node *layer, int filter_count, uint64_t seed);

#endif
