/* Copies pretrained weights into TAO's ResNet, layer by layer. */
#include "cli/tao/network.h"

#include "graph/rules.h"
#include "models/layers.h"
#include "ops/op.h"
#include "prune/readers.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define SHORTCUT_ENDING "_conv_shortcut"

/* At the sample spec's rate, weights of Glorot's own size lose part of their pretraining in the
 * first epoch. */
#define GLOROT_MULTIPLE 2

static const graph_node *layer_named(const graph *network, const char *name) {
    char weights_name[128];
    snprintf(weights_name, sizeof weights_name, "%s.weight", name);
    const graph_value *weights = graph_find_value(network, weights_name);
    const graph_node *layer = weights == NULL ? NULL : value_sole_consumer(weights);
    return layer != NULL && layer_weights(layer) == weights ? layer : NULL;
}

/* By TAO's name, or else by timm's: block_2a_conv_1 is layer2.0.conv1. NULL when there is none. */
static const graph_node *counterpart(const graph *source, const char *name) {
    const graph_node *same = layer_named(source, name);
    const char *place = name + strlen("block_");
    if (same != NULL || strncmp(name, "block_", strlen("block_")) != 0) {
        return same == NULL && strcmp(name, HEAD_NAME) == 0 ? layer_named(source, "fc") : same;
    }
    const int block = place[2] == '_' ? place[1] - 'a' : 26 + place[2] - 'a';
    const char *ending = strrchr(name, '_') + 1;
    char other[64];
    snprintf(other, sizeof other, "layer%c.%d.%s%.8s", place[0], block,
             ending[0] == 's' ? "downsample.0" : "conv", ending[0] == 's' ? "" : ending);
    return layer_named(source, other);
}

static bool is_head(const graph_node *layer) {
    return strcmp(layer->name, HEAD_NAME) == 0;
}

static bool has_same_filters(const graph_node *a, const graph_node *b) {
    return shape_equal(&op_input(a, 1)->shape, &op_input(b, 1)->shape);
}

/* A bias or a batch norm that the target lacks goes into what it has. */
static void copy_layer(const graph_node *to, const graph_node *from) {
    const graph_node *own_norm = layer_normalization(to);
    const graph_node *norm = layer_normalization(from);
    const int64_t count = op_input(to, 1)->shape.dims[0];
    const int64_t size = shape_count(&op_input(to, 1)->shape) / count;
    for (size_t i = 1; own_norm != NULL && norm != NULL && i < norm->input_count; i++) {
        memcpy(op_input(own_norm, i)->data, op_input(norm, i)->data,
               tensor_bytes(op_input(norm, i)));
    }
    for (int64_t filter = 0; filter < count; filter++) {
        const channel_affine fold = own_norm == NULL && norm != NULL
                                        ? batch_normalization_affine(norm, filter)
                                        : (channel_affine){1, 0};
        float *weights = op_input(to, 1)->data;
        for (int64_t i = filter * size; i < (filter + 1) * size; i++) {
            weights[i] = (float)(tensor_get(op_input(from, 1), i) * fold.factor);
        }
        const double bias =
            (op_input(from, 2) == NULL ? 0 : tensor_get(op_input(from, 2), filter)) * fold.factor +
            fold.offset;
        if (op_input(to, 2) != NULL) {
            tensor_set(op_input(to, 2), filter, bias);
        } else if (own_norm != NULL) {
            tensor_set(op_input(own_norm, 3), filter,
                       tensor_get(op_input(own_norm, 3), filter) - bias);
        }
    }
}

/* Before batch norm, the weights' size changes nothing but how fast they learn. timm's are many
 * times as large as those that a spec's rate and penalty were chosen for. */
static void bring_to_usual_size(const graph_node *layer) {
    const graph_node *norm = layer_normalization(layer);
    const tensor *weights = op_input(layer, 1);
    const int64_t count = shape_count(&weights->shape);
    double squares = 0;
    for (int64_t i = 0; i < count; i++) {
        squares += pow(tensor_get(weights, i), 2);
    }
    if (norm == NULL || squares == 0) {
        return;
    }
    const double gain =
        GLOROT_MULTIPLE * layer_glorot_bound(&weights->shape) / sqrt(3 * squares / (double)count);
    for (size_t k = 1; k < layer->input_count; k++) {
        for (int64_t i = 0, size = shape_count(&op_input(layer, k)->shape); i < size; i++) {
            ((float *)op_input(layer, k)->data)[i] *= (float)gain;
        }
    }
    for (int64_t channel = 0; channel < weights->shape.dims[0]; channel++) {
        batch_norm_follow_input(norm, channel, gain, 0);
    }
}

typedef struct channel_moments {
    double mean;
    double variance;
} channel_moments;

/* An estimate from the batch norms before it, as if their outputs were normal and independent. */
static channel_moments moments_of(const graph_value *value, int64_t channel) {
    const graph_node *node = value->producer;
    if (node->op == &op_batch_normalization) {
        return (channel_moments){tensor_get(op_input(node, 2), channel),
                                 pow(tensor_get(op_input(node, 1), channel), 2)};
    }
    const channel_moments first = moments_of(node->inputs[0], channel);
    if (node->op == &op_add) {
        const channel_moments second = moments_of(node->inputs[1], channel);
        return (channel_moments){first.mean + second.mean, first.variance + second.variance};
    }
    const double deviation = sqrt(first.variance) + 1e-12;
    const double z = first.mean / deviation;
    if (node->op == &op_max_pool) {
        /* The largest of a window of neighbours lies about a deviation above their mean. */
        return (channel_moments){first.mean + deviation, first.variance};
    }
    const double share = erfc(-z / M_SQRT2) / 2;
    const double density = exp(-z * z / 2) / sqrt(2 * M_PI);
    const double mean = first.mean * share + deviation * density;
    const double squares =
        (first.mean * first.mean + first.variance) * share + first.mean * deviation * density;
    return (channel_moments){mean, fmax(squares - mean * mean, 0)};
}

/* Exactly so for inference. In training, batch norm takes off the batch's own mean and deviation,
 * so its scale and bias must put about those back. */
static void start_as_identity(const graph_node *layer) {
    const tensor *weights = op_input(layer, 1);
    const graph_node *norm = layer_normalization(layer);
    const int64_t count = weights->shape.dims[0];
    memset(weights->data, 0, tensor_bytes(weights));
    for (int64_t channel = 0; channel < count; channel++) {
        tensor_set(weights, channel * count + channel, 1);
        if (norm != NULL) {
            const channel_moments input = moments_of(layer->inputs[0], channel);
            const double numbers[] = {sqrt(input.variance + node_float(norm, "epsilon", 0)),
                                      input.mean, input.mean, input.variance};
            for (size_t i = 0; i < ARRAY_COUNT(numbers); i++) {
                tensor_set(op_input(norm, i + 1), channel, numbers[i]);
            }
        }
    }
}

void resnet_take_weights(model *target, const model *source, bool takes_head, bool *fits) {
    const graph *network = target->graph;
    const bool is_from_timm = layer_named(source->graph, "layer1.0.conv1") != NULL;
    *fits = counterpart(source->graph, "conv1") != NULL &&
            counterpart(source->graph, "block_1a_conv_1") != NULL;
    for (size_t i = 0; i < network->node_count && *fits; i++) {
        const graph_node *layer = network->nodes[i];
        const graph_node *other =
            layer->op == &op_conv ? counterpart(source->graph, layer->name) : NULL;
        *fits = other == NULL || has_same_filters(layer, other);
    }
    for (size_t i = 0; i < network->node_count && *fits; i++) {
        const graph_node *layer = network->nodes[i];
        if (layer_weights(layer) == NULL || (is_head(layer) && !takes_head)) {
            continue;
        }
        const graph_node *other = counterpart(source->graph, layer->name);
        const int64_t *dims = layer->inputs[1]->tensor.shape.dims;
        if (other != NULL && has_same_filters(layer, other)) {
            copy_layer(layer, other);
            if (is_from_timm) {
                bring_to_usual_size(layer);
            }
        } else if (strstr(layer->name, SHORTCUT_ENDING) != NULL && dims[0] == dims[1]) {
            start_as_identity(layer);
        }
    }
}
