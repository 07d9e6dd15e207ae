/* Builds TAO's ResNet. Unlike the usual one, it has no max pooling unless asked, a projection in
 * its first stage too, and a bottleneck's stride on its first convolution. */
#include "compat/tao/network.h"

#include "compat/tao/spec.h"
#include "graph/edit.h"
#include "models/families/families.h"
#include "models/families/layers.h"
#include "ops/op.h"

#include <stdio.h>

#define BOTTLENECK_DEPTH 50

static const struct {
    int depth;
    int block_counts[RESNET_STAGE_LIMIT];
} depths[] = {
    {10, {1, 1, 1, 1}}, {18, {2, 2, 2, 2}},   {34, {3, 4, 6, 3}},
    {50, {3, 4, 6, 3}}, {101, {3, 4, 23, 3}}, {152, {3, 8, 36, 3}},
};

typedef struct resnet_builder {
    layer_builder layers;
    const json_t *config;
    bool has_bottlenecks;
    bool strides_as_timm;
} resnet_builder;

static graph_value *normalized_conv(resnet_builder *builder, const char *name,
                                    const char *norm_name, graph_value *x, int width, int kernel,
                                    int stride) {
    x = layer_conv(&builder->layers, name, x, width, kernel, stride);
    x = spec_flag(builder->config, "use_bias") ? layer_add_bias(&builder->layers, name, x) : x;
    return spec_flag(builder->config, "use_batch_norm")
               ? layer_batch_norm(&builder->layers, norm_name, x)
               : x;
}

static graph_value *residual_block(resnet_builder *builder, graph_value *x, int width, int stride,
                                   bool is_first) {
    layer_builder *layers = &builder->layers;
    graph_value *y =
        normalized_conv(builder, "conv_1", "bn_1", x, width, builder->has_bottlenecks ? 1 : 3,
                        builder->strides_as_timm ? 1 : stride);
    y = normalized_conv(builder, "conv_2", "bn_2", layer_relu(layers, "relu_1", y), width, 3,
                        builder->strides_as_timm ? stride : 1);
    if (builder->has_bottlenecks) {
        y = normalized_conv(builder, "conv_3", "bn_3", layer_relu(layers, "relu_2", y), 4 * width,
                            1, 1);
    }
    if (is_first || spec_flag(builder->config, "all_projections")) {
        x = normalized_conv(builder, "conv_shortcut", "bn_shortcut", x, layer_channels(y), 1,
                            stride);
    }
    return layer_relu(layers, "relu", layer_add(layers, "add", y, x));
}

static graph_value *append_layers(resnet_builder *builder, const int *block_counts,
                                  graph_value *x) {
    const bool asks_to_pool = spec_flag(builder->config, "use_pooling");
    const bool pools = asks_to_pool || builder->strides_as_timm;
    x = layer_relu(&builder->layers, "activation_1",
                   normalized_conv(builder, "conv1", "bn_conv1", x, 64, 7, 2));
    x = pools ? layer_max_pool(&builder->layers, "max_pool", x, 3, 2) : x;
    char scope[32];
    resnet_builder blocks = *builder;
    blocks.layers.scope = scope;
    for (int stage = 0; stage < RESNET_STAGE_LIMIT; stage++) {
        const bool keeps_size =
            stage == 0 ? pools : stage == RESNET_STAGE_LIMIT - 1 && !asks_to_pool;
        const int stride = keeps_size ? 1 : 2;
        for (int i = 0; i < block_counts[stage]; i++) {
            snprintf(scope, sizeof scope, "block_%d%s%c_", stage + 1, i < 26 ? "" : "a",
                     'a' + i % 26);
            x = residual_block(&blocks, x, 64 << stage, i == 0 ? stride : 1, i == 0);
        }
    }
    return layer_flatten(&builder->layers, layer_global_pool(&builder->layers, "avg_pool", x), 1);
}

pare_status resnet_from_spec(const json_t *spec, int class_count, bool strides_as_timm, model *out,
                             pare_error *error) {
    const json_t *config = json_at(spec, "model_config");
    const long long depth =
        json_integer_at(config, "n_layers") == 0 ? 18 : json_integer_at(config, "n_layers");
    size_t row = 0;
    while (row < ARRAY_COUNT(depths) && depths[row].depth != depth) {
        row++;
    }
    if (row == ARRAY_COUNT(depths)) {
        return error_set(error, PARE_BAD_FILE,
                         "a resnet's n_layers is 10, 18, 34, 50, 101 or 152, not %lld", depth);
    }
    const preprocess_spec input = spec_preprocessing(spec, "train_config");
    *out = (model){.graph = graph_create(), .task = TASK_CLASSIFY, .preprocess = input};
    graph *network = out->graph;
    graph_value *x =
        network == NULL
            ? NULL
            : graph_add_input(network, INPUT_NAME, PARE_FLOAT32,
                              SHAPE(DIM_DYNAMIC, input.channels, input.height, input.width));
    if (x == NULL) {
        return error_out_of_memory(error);
    }
    x->dim_names[0] = "batch";
    resnet_builder builder = {{.network = network,
                               .seed = (uint64_t)json_integer_at(spec, "train_config.random_seed"),
                               .is_for_head = true,
                               .scope = ""},
                              config,
                              depth >= BOTTLENECK_DEPTH,
                              depth >= BOTTLENECK_DEPTH && strides_as_timm};
    x = layer_linear(&builder.layers, HEAD_NAME,
                     append_layers(&builder, depths[row].block_counts, x), class_count);
    graph_add_output(network, graph_apply(network, &op_softmax, OUTPUT_NAME, INPUTS(x)));
    TRY(graph_tidy(network, error));
    return model_infer(out, 2, error);
}
