/* One view of a layer, whether it is a Conv, a ConvTranspose, a Gemm, or a MatMul and an Add. */
#ifndef PARE_GRAPH_LAYER_H
#define PARE_GRAPH_LAYER_H

#include "graph/rules.h"

/* Each filter reads `channels` channels of the input, at `taps` places of its window. */
typedef struct layer_view {
    float *weights;
    filter_layout layout;
    size_t filters;
    size_t channels;
    size_t taps;
    size_t groups;
    size_t filter_step; /* Among the weights. */
    size_t channel_step;

    int filter_axis;  /* Of the weights. */
    int channel_axis; /* Of the input, and of the output. */
    bool has_window;  /* It is a convolution, which may be transposed. */
    bool is_transposed;

    /* It has weights, and uses them and its input as they are: no alpha, beta or transA of a Gemm,
     * and no stack of matrices. */
    bool is_plain;

    graph_value *bias; /* Input 2, or for an operator without one, the term of the Add after it. */
    bool takes_bias;   /* The operator has that input 2. */
    bool has_plain_bias;    /* Input 2 is absent, or a constant of shape [filters]. */
    const graph_node *norm; /* As batch_norm_after gives it. */
} layer_view;

/* For a node of an inferred graph that has layer_weights. */
layer_view layer_view_of(const graph_node *node);

/* Where the taps of one filter on one of its channels lie. */
static inline size_t layer_kernel_at(const layer_view *layer, size_t filter, size_t channel) {
    return filter * layer->filter_step + channel * layer->channel_step;
}

/* The first of the input's channels that a filter reads. */
static inline size_t layer_first_channel(const layer_view *layer, size_t filter) {
    return filter / (layer->filters / layer->groups) * layer->channels;
}

static inline size_t layer_input_count(const layer_view *layer) {
    return layer->groups * layer->channels;
}

/* The batch norm with constant parameters that alone reads a layer's output, or NULL. */
const graph_node *batch_norm_after(const graph_node *layer);

/* What that batch norm multiplies a filter's output by; 1 without one. */
double layer_output_factor(const layer_view *layer, size_t filter);

/* Where a constant can be added to each of a layer's outputs, and with which sign; or NULL. */
float *layer_offsets(const layer_view *layer, float *sign);

/* The layer's bias, for it alone to change; added if it has none. NULL when out of memory. */
float *layer_own_bias(graph *network, graph_node *layer);

/* Whether an inferred node adds two float tensors of one shape, neither known before the run. */
bool node_is_residual_add(const graph_node *node);

#endif
