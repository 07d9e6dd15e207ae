/* Copies pretrained weights into TAO's ResNet, layer by layer. */
#include "compat/tao/network.h"

#include "compat/tao/layer_start.h"
#include "graph/layer.h"
#include "models/families/layers.h"
#include "ops/op.h"
#include "ops/window.h"

#include <stdio.h>
#include <string.h>

#define SHORTCUT_ENDING "_conv_shortcut"
#define POOLING_BLOCK "block_1a_"

static const graph_node *layer_named(const graph *network, const char *name) {
    char weights_name[128];
    snprintf(weights_name, sizeof weights_name, "%s.weight", name);
    const graph_value *weights = graph_find_value(network, weights_name);
    const graph_node *layer = weights == NULL ? NULL : value_sole_consumer(weights);
    return layer != NULL && layer_weights(layer) == weights ? layer : NULL;
}

/* By TAO's name, or else by timm's: block_2a_conv_1 is layer2.0.conv1. If the first block pools,
 * the others of its stage move up by one. NULL when there is none. */
static const graph_node *counterpart(const graph *source, const char *name, bool pools) {
    const graph_node *same = layer_named(source, name);
    const char *place = name + strlen("block_");
    if (same != NULL || strncmp(name, "block_", strlen("block_")) != 0) {
        return same == NULL && strcmp(name, HEAD_NAME) == 0 ? layer_named(source, "fc") : same;
    }
    const int block =
        (place[2] == '_' ? place[1] - 'a' : 26 + place[2] - 'a') - (pools && place[0] == '1');
    const char *ending = strrchr(name, '_') + 1;
    char other[64];
    snprintf(other, sizeof other, "layer%c.%d.%s%.8s", place[0], block,
             ending[0] == 's' ? "downsample.0" : "conv", ending[0] == 's' ? "" : ending);
    return layer_named(source, other);
}

/* TAO's strided 1x1 convolutions read a quarter of the pixels, so no weights can stand in for a
 * window there. With them a linear classifier on timm's ResNet-50 gets 61% of the flowers, not 84%.
 */
bool resnet_strides_as_timm(const model *source) {
    const graph_node *middle = counterpart(source->graph, "block_2a_conv_2", false);
    return middle != NULL && middle->op == &op_conv && window_of(middle).x.stride == 2;
}

static bool is_head(const graph_node *layer) {
    return strcmp(layer->name, HEAD_NAME) == 0;
}

static bool has_same_filters(const graph_node *a, const graph_node *b) {
    return shape_equal(&op_input(a, 1)->shape, &op_input(b, 1)->shape);
}

/* A bias or a batch norm that the target lacks goes into what it has. */
static void copy_layer(const graph_node *to, const graph_node *from) {
    const graph_node *own_norm = batch_norm_after(to);
    const graph_node *norm = batch_norm_after(from);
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

/* Where timm pools, TAO's first block has a stride. Fed no maxima, timm's later layers do far worse
 * than they do without one of their blocks. */
static bool may_pool_in_first_block(const graph *network) {
    const graph_node *first = layer_named(network, POOLING_BLOCK "conv_1");
    return first != NULL && layer_named(network, "block_1b_conv_1") != NULL &&
           window_of(first).x.stride == 2 && window_of(first).x.kernel == 3;
}

static void note_guess(spec_network *target, const graph_node *layer) {
    const graph_node *norm = batch_norm_after(layer);
    if (norm != NULL) {
        name_map_put(&target->guessed_norms, &target->subject.graph->memory, norm->name,
                     (void *)norm);
    }
}

void resnet_take_weights(spec_network *target, const model *source, bool takes_head, bool *fits) {
    graph *network = target->subject.graph;
    const bool is_from_timm = layer_named(source->graph, "layer1.0.conv1") != NULL;
    const bool pools = is_from_timm && may_pool_in_first_block(network);
    *fits = counterpart(source->graph, "conv1", false) != NULL &&
            counterpart(source->graph, "block_1a_conv_1", false) != NULL;
    for (size_t i = 0; i < network->node_count && *fits; i++) {
        const graph_node *layer = network->nodes[i];
        const graph_node *other =
            layer->op == &op_conv ? counterpart(source->graph, layer->name, pools) : NULL;
        *fits = other == NULL || has_same_filters(layer, other);
    }
    for (size_t i = 0; i < network->node_count && *fits; i++) {
        const graph_node *layer = network->nodes[i];
        if (layer_weights(layer) == NULL || (is_head(layer) && !takes_head)) {
            continue;
        }
        const graph_node *other = counterpart(source->graph, layer->name, pools);
        const shape filters = layer_weights(layer)->tensor.shape;
        if (other != NULL && has_same_filters(layer, other)) {
            copy_layer(layer, other);
            if (is_from_timm) {
                layer_bring_to_usual_size(layer);
            }
        } else if (pools && strcmp(layer->name, POOLING_BLOCK "conv_1") == 0) {
            layer_start_as_pooling(layer);
            note_guess(target, layer);
        } else if ((pools && strcmp(layer->name, POOLING_BLOCK "conv_2") == 0) ||
                   (strstr(layer->name, SHORTCUT_ENDING) != NULL &&
                    filters.dims[0] == filters.dims[1])) {
            layer_start_as_identity(layer);
            note_guess(target, layer);
        }
    }
    for (size_t i = 0; i < network->node_count && *fits && is_from_timm; i++) {
        const graph_node *layer = network->nodes[i];
        if (layer->op == &op_conv && counterpart(source->graph, layer->name, pools) != NULL) {
            layer_size_by_importance(layer, &network->memory);
        }
    }
}
