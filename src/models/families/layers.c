/* Layers, with PyTorch's names and initialization. */
#include "models/families/layers.h"

#include "base/random.h"
#include "graph/edit.h"
#include "ops/op.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define USUAL_EPSILON 1e-5F
#define QUICK_GELU_FACTOR 1.702F

/* Shapes are inferred later, so each layer notes its channels in its output's declared shape. */
int layer_channels(const graph_value *features) {
    return features == NULL ? 1 : (int)features->declared.dims[1];
}

const char *layer_name(const layer_builder *builder, const char *name, const char *suffix) {
    const char *full =
        arena_format(&builder->network->memory, "%s%s%s", builder->scope, name, suffix);
    return full == NULL ? name : full;
}

graph_value *layer_apply(layer_builder *builder, const op_def *op, const char *name, int channels,
                         graph_value *const *inputs, size_t input_count) {
    graph_value *output =
        graph_apply(builder->network, op, layer_name(builder, name, ""), inputs, input_count);
    if (output != NULL) {
        output->declared.dims[1] = channels;
    }
    return output;
}

layer_builder layer_scope(const layer_builder *builder, const char *format, ...) {
    char module[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(module, sizeof module, format, arguments);
    va_end(arguments);
    layer_builder inner = *builder;
    const char *scope = arena_format(&builder->network->memory, "%s%s", builder->scope, module);
    inner.scope = scope == NULL ? "" : scope;
    return inner;
}

float layer_epsilon(const layer_builder *builder) {
    return builder->epsilon > 0 ? builder->epsilon : USUAL_EPSILON;
}

graph_value *layer_number(layer_builder *builder, const char *name, float number) {
    return graph_add_constant(builder->network, layer_name(builder, name, ""), PARE_FLOAT32,
                              (shape){0}, &number);
}

graph_value *layer_list(layer_builder *builder, const char *name, shape numbers) {
    return graph_add_constant(builder->network, layer_name(builder, name, ".list"), PARE_INT64,
                              SHAPE(numbers.rank), numbers.dims);
}

void layer_output(layer_builder *builder, const char *name, graph_value *result) {
    graph_value *output = graph_add_value(builder->network, name);
    if (output != NULL && value_producer(result) != NULL) {
        node_replace_output(result->producer, output);
        graph_add_output(builder->network, output);
    }
}

static const tensor *find_stored(const layer_builder *builder, const char *name) {
    return name == NULL ? NULL
                        : weight_loader_find(builder->weights, layer_name(builder, name, ""));
}

bool layer_has_stored(const layer_builder *builder, const char *name) {
    return find_stored(builder, name) != NULL;
}

int layer_stored_size(const layer_builder *builder, const char *name, int axis) {
    const tensor *stored = find_stored(builder, name);
    return stored == NULL || stored->shape.rank <= axis || shape_count(&stored->shape) == 0
               ? 0
               : (int)stored->shape.dims[axis];
}

graph_value *layer_stored(layer_builder *builder, const char *name, shape dims) {
    return weight_loader_take(builder->weights, builder->network, layer_name(builder, name, ""),
                              dims, WEIGHTS_AS_STORED);
}

typedef enum fill_kind {
    FILL_CONSTANT,
    FILL_NORMAL,
    FILL_UNIFORM,
} fill_kind;

/* The random numbers are keyed by the name, so one layer's size never changes another's weights. */
static graph_value *add_parameter(layer_builder *builder, const char *name, const char *suffix,
                                  shape dims, fill_kind kind, double size) {
    if (builder->weights != NULL) {
        return weight_loader_take(builder->weights, builder->network,
                                  layer_name(builder, name, suffix), dims, WEIGHTS_AS_STORED);
    }
    graph_value *value = graph_add_constant(builder->network, layer_name(builder, name, suffix),
                                            PARE_FLOAT32, dims, NULL);
    if (value == NULL || value->tensor.data == NULL || builder->leaves_zeros) {
        return value;
    }
    random_stream random = random_open(builder->seed, value->name, 0, 0);
    float *data = value->tensor.data;
    for (int64_t i = 0, count = shape_count(&dims); i < count; i++) {
        data[i] = (float)(kind == FILL_NORMAL    ? size * random_normal(&random)
                          : kind == FILL_UNIFORM ? random_uniform(&random, -size, size)
                                                 : size);
    }
    return value;
}

static graph_value *set_window(layer_builder *builder, graph_value *output, int kernel,
                               int stride) {
    graph_node *node = value_producer(output);
    int pad = (kernel - 1) / 2;
    node_set_ints(builder->network, node, "kernel_shape", (int64_t[]){kernel, kernel}, 2);
    node_set_ints(builder->network, node, "strides", (int64_t[]){stride, stride}, 2);
    if (builder->pads_as_tensorflow && stride > 1) {
        node_set_text(builder->network, node, "auto_pad", "SAME_UPPER");
    } else {
        node_set_ints(builder->network, node, "pads", (int64_t[]){pad, pad, pad, pad}, 4);
    }
    return output;
}

graph_value *layer_dilate(layer_builder *builder, graph_value *conv, int dilation) {
    if (dilation > 1) {
        const int64_t amounts[] = {dilation, dilation, dilation, dilation};
        node_set_ints(builder->network, value_producer(conv), "dilations", amounts, 2);
        node_set_ints(builder->network, value_producer(conv), "pads", amounts, 4);
    }
    return conv;
}

double layer_glorot_bound(const shape *filters) {
    return sqrt(6 / (double)((filters->dims[0] + filters->dims[1]) *
                             shape_product(filters, 2, filters->rank)));
}

graph_value *layer_conv(layer_builder *builder, const char *name, graph_value *input, int channels,
                        int kernel, int stride) {
    const shape dims = SHAPE(channels, layer_channels(input), kernel, kernel);
    graph_value *weight =
        builder->is_for_head
            ? add_parameter(builder, name, ".weight", dims, FILL_UNIFORM, layer_glorot_bound(&dims))
            : add_parameter(builder, name, ".weight", dims, FILL_NORMAL,
                            sqrt(2.0 / ((double)channels * kernel * kernel)));
    graph_value *output = layer_apply(builder, &op_conv, name, channels, INPUTS(input, weight));
    return set_window(builder, output, kernel, stride);
}

graph_value *layer_depthwise(layer_builder *builder, const char *name, graph_value *input,
                             int kernel, int stride) {
    const int channels = layer_channels(input);
    graph_value *weight =
        add_parameter(builder, name, ".weight", SHAPE(channels, 1, kernel, kernel), FILL_NORMAL,
                      sqrt(2) / kernel);
    graph_value *output = layer_apply(builder, &op_conv, name, channels, INPUTS(input, weight));
    node_set_int(builder->network, value_producer(output), "group", channels);
    return set_window(builder, output, kernel, stride);
}

graph_value *layer_add_bias(layer_builder *builder, const char *name, graph_value *conv) {
    graph_value *bias =
        add_parameter(builder, name, ".bias", SHAPE(layer_channels(conv)), FILL_CONSTANT, 0);
    node_set_input(builder->network, value_producer(conv), 2, bias);
    return conv;
}

graph_value *layer_batch_norm(layer_builder *builder, const char *name, graph_value *input) {
    int channels = layer_channels(input);
    shape dims = SHAPE(channels);
    graph_value *scale = add_parameter(builder, name, ".weight", dims, FILL_CONSTANT, 1);
    graph_value *bias = add_parameter(builder, name, ".bias", dims, FILL_CONSTANT, 0);
    graph_value *mean = add_parameter(builder, name, ".running_mean", dims, FILL_CONSTANT, 0);
    graph_value *variance = add_parameter(builder, name, ".running_var", dims, FILL_CONSTANT, 1);
    graph_value *output = layer_apply(builder, &op_batch_normalization, name, channels,
                                      INPUTS(input, scale, bias, mean, variance));
    node_set_float(builder->network, value_producer(output), "epsilon", layer_epsilon(builder));
    return output;
}

graph_value *layer_relu(layer_builder *builder, const char *name, graph_value *input) {
    return layer_apply(builder, &op_relu, name, layer_channels(input), INPUTS(input));
}

static graph_value *shared_number(graph *network, const char *name, float number) {
    graph_value *value = graph_find_value(network, name);
    return value != NULL ? value
                         : graph_add_constant(network, name, PARE_FLOAT32, (shape){0}, &number);
}

graph_value *layer_relu6(layer_builder *builder, const char *name, graph_value *input) {
    graph_value *low = shared_number(builder->network, "zero", 0);
    graph_value *high = shared_number(builder->network, "six", 6);
    return layer_apply(builder, &op_clip, name, layer_channels(input), INPUTS(input, low, high));
}

graph_value *layer_leaky_relu(layer_builder *builder, const char *name, graph_value *input,
                              float slope) {
    graph_value *output =
        layer_apply(builder, &op_leaky_relu, name, layer_channels(input), INPUTS(input));
    node_set_float(builder->network, value_producer(output), "alpha", slope);
    return output;
}

graph_value *layer_dropout(layer_builder *builder, const char *name, graph_value *input,
                           float ratio) {
    graph_value *share =
        shared_number(builder->network, layer_name(builder, name, ".ratio"), ratio);
    return layer_apply(builder, &op_dropout, name, layer_channels(input), INPUTS(input, share));
}

graph_value *layer_gate(layer_builder *builder, const char *name, graph_value *input,
                        graph_value *gate) {
    gate = graph_apply(builder->network, &op_sigmoid, layer_name(builder, name, ".sigmoid"),
                       INPUTS(gate));
    return layer_apply(builder, &op_mul, name, layer_channels(input), INPUTS(input, gate));
}

graph_value *layer_silu(layer_builder *builder, const char *name, graph_value *input) {
    return layer_gate(builder, name, input, input);
}

graph_value *layer_activate(layer_builder *builder, const char *name, graph_value *input,
                            layer_function function) {
    const int channels = layer_channels(input);
    switch (function) {
    case LAYER_LINEAR:
        break;
    case LAYER_RELU:
        return layer_relu(builder, name, input);
    case LAYER_RELU6:
        return layer_relu6(builder, name, input);
    case LAYER_SILU:
        return layer_silu(builder, name, input);
    case LAYER_HARD_SWISH:
        return layer_apply(builder, &op_hard_swish, name, channels, INPUTS(input));
    case LAYER_GELU:
    case LAYER_GELU_BY_TANH: {
        graph_value *output = layer_apply(builder, &op_gelu, name, channels, INPUTS(input));
        node_set_text(builder->network, value_producer(output), "approximate",
                      function == LAYER_GELU ? "none" : "tanh");
        return output;
    }
    case LAYER_QUICK_GELU: {
        layer_builder inner = layer_scope(builder, "%s.", name);
        graph_value *factor = layer_number(&inner, "factor", QUICK_GELU_FACTOR);
        return layer_gate(builder, name, input,
                          layer_apply(&inner, &op_mul, "scaled", channels, INPUTS(input, factor)));
    }
    }
    return input;
}

graph_value *layer_add(layer_builder *builder, const char *name, graph_value *a, graph_value *b) {
    return layer_apply(builder, &op_add, name, layer_channels(a), INPUTS(a, b));
}

graph_value *layer_max_pool(layer_builder *builder, const char *name, graph_value *input,
                            int kernel, int stride) {
    graph_value *output =
        layer_apply(builder, &op_max_pool, name, layer_channels(input), INPUTS(input));
    return set_window(builder, output, kernel, stride);
}

graph_value *layer_average_pool(layer_builder *builder, const char *name, graph_value *input,
                                int side) {
    graph_value *output =
        layer_apply(builder, &op_average_pool, name, layer_channels(input), INPUTS(input));
    node_set_ints(builder->network, value_producer(output), "kernel_shape", (int64_t[]){side, side},
                  2);
    node_set_ints(builder->network, value_producer(output), "strides", (int64_t[]){side, side}, 2);
    return output;
}

graph_value *layer_move_blocks(layer_builder *builder, const char *name, const op_def *op,
                               graph_value *input, int side) {
    const int channels = op == &op_space_to_depth ? layer_channels(input) * side * side
                                                  : layer_channels(input) / side / side;
    graph_value *output = layer_apply(builder, op, name, channels, INPUTS(input));
    node_set_int(builder->network, value_producer(output), "blocksize", side);
    return output;
}

graph_value *layer_pad_channels(layer_builder *builder, const char *name, graph_value *input,
                                int channels) {
    const int added = channels - layer_channels(input);
    graph_value *amounts =
        graph_add_constant(builder->network, layer_name(builder, name, ".amounts"), PARE_INT64,
                           SHAPE(8), (int64_t[]){0, added / 2, 0, 0, 0, added - added / 2, 0, 0});
    return layer_apply(builder, &op_pad, name, channels, INPUTS(input, amounts));
}

graph_value *layer_concat(layer_builder *builder, const char *name, graph_value *a,
                          graph_value *b) {
    graph_value *output =
        layer_apply(builder, &op_concat, name, layer_channels(a) + layer_channels(b), INPUTS(a, b));
    node_set_int(builder->network, value_producer(output), "axis", 1);
    return output;
}

graph_value *layer_enlarge(layer_builder *builder, const char *name, graph_value *input, int factor,
                           const char *mode) {
    graph *network = builder->network;
    graph_value *scales =
        graph_add_constant(network, layer_name(builder, name, ".scales"), PARE_FLOAT32, SHAPE(4),
                           (float[]){1, 1, (float)factor, (float)factor});
    graph_value *output =
        layer_apply(builder, &op_resize, name, layer_channels(input), INPUTS(input, NULL, scales));
    graph_node *node = value_producer(output);
    node_set_text(network, node, "mode", mode);
    if (strcmp(mode, "nearest") == 0) {
        node_set_text(network, node, "coordinate_transformation_mode", "asymmetric");
        node_set_text(network, node, "nearest_mode", "floor");
    }
    return output;
}

graph_value *layer_global_pool(layer_builder *builder, const char *name, graph_value *input) {
    return layer_apply(builder, &op_global_average_pool, name, layer_channels(input),
                       INPUTS(input));
}

graph_value *layer_flatten(layer_builder *builder, graph_value *input, int pixels) {
    return layer_apply(builder, &op_flatten, "flatten", layer_channels(input) * pixels,
                       INPUTS(input));
}

graph_value *layer_linear(layer_builder *builder, const char *name, graph_value *input,
                          int channels) {
    int inputs = layer_channels(input);
    double bound = 1 / sqrt(inputs);
    graph_value *weight =
        add_parameter(builder, name, ".weight", SHAPE(channels, inputs), FILL_UNIFORM, bound);
    graph_value *bias = add_parameter(builder, name, ".bias", SHAPE(channels), FILL_UNIFORM, bound);
    graph_value *output =
        layer_apply(builder, &op_gemm, name, channels, INPUTS(input, weight, bias));
    node_set_int(builder->network, value_producer(output), "transB", 1);
    return output;
}
