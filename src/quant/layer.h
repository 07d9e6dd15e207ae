/* Convolutions and dense layers as the quantizer sees them. */
#ifndef PARE_QUANT_LAYER_H
#define PARE_QUANT_LAYER_H

#include "ops/graph.h"

/* Whether the node is a layer with constant parameters, in a form that has integer kernels. */
bool layer_is_quantizable(const graph_node *node);

/* The axis of a layer's input, and of its output, that holds the channels. */
int layer_channel_axis(const graph_node *node);

typedef struct layer_view {
    float *weights;
    size_t filters;
    size_t channels; /* That one filter reads. */
    size_t taps;
    size_t group_filters;
    size_t filter_step;
    size_t channel_step;
} layer_view;

layer_view layer_view_of(const graph_node *node);

/* Where the taps of one filter on one of its channels lie. */
static inline size_t layer_kernel_at(const layer_view *layer, size_t filter, size_t channel) {
    return filter * layer->filter_step + channel * layer->channel_step;
}

/* The first of the input's channels that a filter reads. */
static inline size_t layer_first_channel(const layer_view *layer, size_t filter) {
    return filter / layer->group_filters * layer->channels;
}

static inline size_t layer_input_count(const layer_view *layer) {
    return layer->filters / layer->group_filters * layer->channels;
}

/* The node's output, or that of the ReLU or Clip which alone reads it. */
graph_value *node_clamped_output(const graph_node *node);

/* A float tensor that depends on the model's input. Accepts NULL. */
static inline bool value_is_activation(const graph_value *value) {
    return value != NULL && value->tensor.type == PARE_FLOAT32 && value->tensor.data == NULL;
}

#endif
