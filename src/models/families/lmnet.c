/* Builds LmnetV1, LmResnet, LmSegnetV1 and LMFYolo. */
#include "models/families/families.h"

#include "models/families/ssd.h"
#include "ops/op.h"

#include <stdio.h>

/* TensorFlow's. */
#define NORM_EPSILON 1e-3F

#define YOLO_SLOPE 0.1F

static graph_value *norm(layer_builder *builder, const char *name, graph_value *x) {
    x = layer_batch_norm(builder, name, x);
    node_set_float(builder->network, value_producer(x), "epsilon", NORM_EPSILON);
    return x;
}

/* Blocks are numbered from 1 in the order in which they are made. */
typedef struct block_series {
    layer_builder *builder;
    float slope; /* Of the activation below zero. */
    int count;
} block_series;

static graph_value *block(block_series *series, graph_value *x, int channels, int kernel) {
    char names[3][16];
    series->count++;
    snprintf(names[0], sizeof names[0], "conv%d", series->count);
    snprintf(names[1], sizeof names[1], "bn%d", series->count);
    snprintf(names[2], sizeof names[2], "act%d", series->count);
    layer_builder *builder = series->builder;
    x = norm(builder, names[1], layer_conv(builder, names[0], x, channels, kernel, 1));
    return series->slope > 0 ? layer_leaky_relu(builder, names[2], x, series->slope)
                             : layer_relu(builder, names[2], x);
}

static graph_value *deepen(layer_builder *builder, graph_value *x, int side) {
    return layer_move_blocks(builder, "to_depth", &op_space_to_depth, x, side);
}

static graph_value *widen(layer_builder *builder, graph_value *x) {
    return layer_move_blocks(builder, "to_space", &op_depth_to_space, x, 2);
}

static graph_value *scores(layer_builder *builder, const char *name, graph_value *x,
                           int class_count, int kernel) {
    builder->is_for_head = true;
    return layer_add_bias(builder, name, layer_conv(builder, name, x, class_count, kernel, 1));
}

graph_value *lmnet_build(layer_builder *builder, const void *variant, graph_value *input,
                         int class_count) {
    (void)variant;
    block_series series = {.builder = builder};
    graph_value *x = block(&series, input, 32, 3);
    x = deepen(builder, block(&series, x, 64, 3), 2);
    x = block(&series, x, 128, 3);
    x = deepen(builder, block(&series, x, 64, 3), 2);
    x = deepen(builder, block(&series, x, 128, 3), 2);
    x = layer_dropout(builder, "dropout", block(&series, x, 64, 1), 0.5F);
    x = scores(builder, "conv7", x, class_count, 1);
    return layer_flatten(builder, layer_global_pool(builder, "pool", x), 1);
}

static graph_value *residual_block(layer_builder *builder, graph_value *x, int channels) {
    const bool shrinks = channels != layer_channels(x);
    graph_value *branch = layer_relu(builder, "act1", norm(builder, "bn1", x));
    branch =
        layer_conv(builder, "conv1", shrinks ? deepen(builder, branch, 2) : branch, channels, 3, 1);
    branch = layer_relu(builder, "act2", norm(builder, "bn2", branch));
    branch = layer_conv(builder, "conv2", branch, channels, 3, 1);
    if (shrinks) {
        x = layer_pad_channels(builder, "pad", layer_average_pool(builder, "pool", x, 2), channels);
    }
    return layer_add(builder, "add", branch, x);
}

graph_value *lm_resnet_build(layer_builder *builder, const void *variant, graph_value *input,
                             int class_count) {
    (void)variant;
    graph_value *x = layer_conv(builder, "conv1", input, 64, 3, 1);
    char scope[32];
    builder->scope = scope;
    for (int i = 0; i < 8; i++) {
        snprintf(scope, sizeof scope, "layer%d.%d.", i / 2 + 1, i % 2);
        x = residual_block(builder, x, 64 << i / 2);
    }
    builder->scope = "";
    x = layer_global_pool(builder, "pool", layer_relu(builder, "act", norm(builder, "bn", x)));
    return layer_linear(builder, "fc", layer_flatten(builder, x, 1), class_count);
}

graph_value *lm_segnet_build(layer_builder *builder, const void *variant, graph_value *input,
                             int class_count) {
    (void)variant;
    block_series series = {.builder = builder};
    graph_value *x = deepen(builder, block(&series, deepen(builder, input, 2), 16, 1), 2);
    x = deepen(builder, block(&series, block(&series, x, 64, 3), 64, 3), 2);
    for (int i = 0; i < 4; i++) {
        x = block(&series, x, 256, 3);
    }
    x = block(&series, widen(builder, x), 128, 3);
    x = block(&series, widen(builder, x), 128, 3);
    x = block(&series, widen(builder, x), 32, 3);
    return scores(builder, "conv11", x, class_count, 3);
}

graph_value *lmf_yolo_build(layer_builder *builder, const void *variant, graph_value *input,
                            int class_count) {
    (void)variant;
    (void)class_count;
    block_series series = {builder, YOLO_SLOPE, 0};
    graph_value *x = block(&series, block(&series, input, 32, 1), 8, 3);
    graph_value *stages[5];
    for (int i = 0; i < 5; i++) {
        x = stages[i] = block(&series, deepen(builder, x, 2), MIN(16 << i, 128), 3);
    }
    x = layer_concat(builder, "join", block(&series, x, 256, 3), x);

    /* Three earlier stages are narrowed, and then folded to the last one's size. */
    static const int side_channels[] = {32, 16, 4};
    for (int i = 0; i < 3; i++) {
        graph_value *side = block(&series, stages[3 - i], side_channels[i], 1);
        x = layer_concat(builder, "join", x, deepen(builder, side, 2 << i));
    }
    for (int i = 0; i < 5; i++) {
        x = block(&series, x, i % 2 == 0 ? 256 : 128, 3);
    }
    return x;
}

pare_status lmf_yolo_add_heads(model *classifier, const head_options *options, pare_error *error) {
    graph *network = classifier->graph;
    graph_value *features = network->outputs[0];
    features->is_output = false;
    network->output_count = 0;
    classifier->detector = (detector_spec){.maps = {{.shape_count = 5, .side = 1, .large_side = 1}},
                                           .map_count = 1,
                                           .anchors = {{1.3221F, 1.73145F},
                                                       {3.19275F, 4.00944F},
                                                       {5.05587F, 8.09892F},
                                                       {9.47112F, 4.84053F},
                                                       {11.2364F, 10.0071F}},
                                           .anchor_count = 5,
                                           .score_threshold = 0.05F,
                                           .overlap_threshold = 0.5F,
                                           .box_limit = 100};
    TRY(ssd_add_heads(classifier, options, &features, error));
    return ssd_resize(classifier, classifier->preprocess.width, classifier->preprocess.height,
                      error);
}
