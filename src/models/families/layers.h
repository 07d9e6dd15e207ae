/* The layers that architectures are made of. Each is named as its PyTorch module would be, and
 * its parameters as that module's are: "layer1.0.conv1" has "layer1.0.conv1.weight". */
#ifndef PARE_MODELS_FAMILIES_LAYERS_H
#define PARE_MODELS_FAMILIES_LAYERS_H

#include "models/families/weight_loader.h"
#include "runtime/model.h"

/* Whose names the parameters take, where the two libraries differ. */
typedef enum naming {
    NAMING_TORCHVISION,
    NAMING_TIMM,
    NAMING_COUNT,
} naming;

/* As in ops/graph.h, a lack of memory yields NULL, which every function here accepts. */
typedef struct layer_builder {
    graph *network;
    naming naming;
    uint64_t seed;
    bool leaves_zeros; /* For a model whose weights will be loaded. */
    bool is_for_head;  /* Convolutions start as Glorot and Bengio have them, not as He does. */
    const char *scope; /* What every name starts with, such as "layer1.0." or "". */

    weight_loader *weights; /* Unless this is NULL, parameters come from it. */
    float epsilon;          /* Of norms; 0 for PyTorch's default. */
    bool pads_as_tensorflow;
} layer_builder;

/* A builder for the modules within one: layer_scope(builder, "layers.%d.", i). */
layer_builder layer_scope(const layer_builder *builder, const char *format, ...) PRINTF_LIKE(2, 3);

/* The scope, the name and the suffix, joined. */
const char *layer_name(const layer_builder *builder, const char *name, const char *suffix);

float layer_epsilon(const layer_builder *builder);

/* Any operator, whose output has so many channels. */
graph_value *layer_apply(layer_builder *builder, const op_def *op, const char *name, int channels,
                         graph_value *const *inputs, size_t input_count);

/* Constants: a float, and the integers that the node `name` takes. */
graph_value *layer_number(layer_builder *builder, const char *name, float number);
graph_value *layer_list(layer_builder *builder, const char *name, shape numbers);

/* Makes a layer's result an output of the graph. */
void layer_output(layer_builder *builder, const char *name, graph_value *result);

/* For a builder with weights. A name that is NULL is never stored, and what is not has size 0. */
bool layer_has_stored(const layer_builder *builder, const char *name);
int layer_stored_size(const layer_builder *builder, const char *name, int axis);
graph_value *layer_stored(layer_builder *builder, const char *name, shape dims);

/* The channels of the graph's input, or of a layer's output. */
int layer_channels(const graph_value *features);

/* A square convolution without bias, padded by half its kernel. He's initialization, by fan-out. */
graph_value *layer_conv(layer_builder *builder, const char *name, graph_value *input, int channels,
                        int kernel, int stride);

double layer_glorot_bound(const shape *filters);

graph_value *layer_depthwise(layer_builder *builder, const char *name, graph_value *input,
                             int kernel, int stride);

/* Spreads the taps of the 3x3 convolution that was just made, which keeps its output's size. */
graph_value *layer_dilate(layer_builder *builder, graph_value *conv, int dilation);

/* Gives the convolution that was just made a bias, which starts as zeros. */
graph_value *layer_add_bias(layer_builder *builder, const char *name, graph_value *conv);

graph_value *layer_batch_norm(layer_builder *builder, const char *name, graph_value *input);
graph_value *layer_relu(layer_builder *builder, const char *name, graph_value *input);
graph_value *layer_relu6(layer_builder *builder, const char *name, graph_value *input);
graph_value *layer_leaky_relu(layer_builder *builder, const char *name, graph_value *input,
                              float slope);
graph_value *layer_dropout(layer_builder *builder, const char *name, graph_value *input,
                           float ratio);
graph_value *layer_silu(layer_builder *builder, const char *name, graph_value *input);

typedef enum layer_function {
    LAYER_LINEAR,
    LAYER_RELU,
    LAYER_RELU6,
    LAYER_SILU,
    LAYER_HARD_SWISH,
    LAYER_GELU,
    LAYER_GELU_BY_TANH,
    LAYER_QUICK_GELU, /* x sigmoid(1.702 x) */
} layer_function;

graph_value *layer_activate(layer_builder *builder, const char *name, graph_value *input,
                            layer_function function);

/* The input times the sigmoid of the gate. */
graph_value *layer_gate(layer_builder *builder, const char *name, graph_value *input,
                        graph_value *gate);

graph_value *layer_add(layer_builder *builder, const char *name, graph_value *a, graph_value *b);
graph_value *layer_max_pool(layer_builder *builder, const char *name, graph_value *input,
                            int kernel, int stride);

/* Over blocks of this side. */
graph_value *layer_average_pool(layer_builder *builder, const char *name, graph_value *input,
                                int side);

/* `op` is SpaceToDepth or DepthToSpace. */
graph_value *layer_move_blocks(layer_builder *builder, const char *name, const op_def *op,
                               graph_value *input, int side);

/* Up to this many, with zeros on both sides. */
graph_value *layer_pad_channels(layer_builder *builder, const char *name, graph_value *input,
                                int channels);

/* Along the channels. */
graph_value *layer_concat(layer_builder *builder, const char *name, graph_value *a, graph_value *b);

/* `mode` is "nearest" or "linear". */
graph_value *layer_enlarge(layer_builder *builder, const char *name, graph_value *input, int factor,
                           const char *mode);

graph_value *layer_global_pool(layer_builder *builder, const char *name, graph_value *input);

/* For maps of so many pixels. */
graph_value *layer_flatten(layer_builder *builder, graph_value *input, int pixels);

/* Weights and biases are uniform within 1 / sqrt(inputs). */
graph_value *layer_linear(layer_builder *builder, const char *name, graph_value *input,
                          int channels);

#endif
