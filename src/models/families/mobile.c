/* Builds networks of depthwise blocks. */
#include "models/families/families.h"

#include <stdio.h>

#define STEM_WIDTH 32
#define HEAD_WIDTH 1280
#define GATE_REDUCTION 4

const mobile_variant mobilenet_v1 = {
    {{1, 3, 1, 64, 1}, {1, 3, 2, 128, 2}, {1, 3, 2, 256, 2}, {1, 3, 2, 512, 6}, {1, 3, 2, 1024, 2}},
    .is_plain = true};
const mobile_variant mobilenet_v2 = {.stages = {{1, 3, 1, 16, 1},
                                                {6, 3, 2, 24, 2},
                                                {6, 3, 2, 32, 3},
                                                {6, 3, 2, 64, 4},
                                                {6, 3, 1, 96, 3},
                                                {6, 3, 2, 160, 3},
                                                {6, 3, 1, 320, 1}}};
const mobile_variant efficientnet_b0 = {{{1, 3, 1, 16, 1},
                                         {6, 3, 2, 24, 2},
                                         {6, 5, 2, 40, 2},
                                         {6, 3, 2, 80, 3},
                                         {6, 5, 1, 112, 3},
                                         {6, 5, 2, 192, 4},
                                         {6, 3, 1, 320, 1}},
                                        .has_gates = true};

typedef struct unit_names {
    const char *conv;
    const char *norm;
    const char *activation;
} unit_names;

typedef struct block_names {
    unit_names expand;
    unit_names depthwise;
    unit_names gate; /* Its two layers, and the activation between them. */
    unit_names project;
} block_names;

/* Each for a block without an expansion, and one with. */
static const block_names timm_blocks[2] = {
    {{0},
     {"conv_dw", "bn1", "bn1.act"},
     {"se.conv_reduce", "se.conv_expand", "se.act1"},
     {"conv_pw", "bn2", "bn2.act"}},
    {{"conv_pw", "bn1", "bn1.act"},
     {"conv_dw", "bn2", "bn2.act"},
     {"se.conv_reduce", "se.conv_expand", "se.act1"},
     {"conv_pwl", "bn3", NULL}},
};
static const block_names torchvision_blocks[2] = {
    {{0}, {"0.0", "0.1", "0.2"}, {0}, {"1", "2", NULL}},
    {{"0.0", "0.1", "0.2"}, {"1.0", "1.1", "1.2"}, {0}, {"2", "3", NULL}},
};
static const block_names torchvision_gated_blocks[2] = {
    {{0}, {"0.0", "0.1", "0.2"}, {"1.fc1", "1.fc2", "1.activation"}, {"2.0", "2.1", NULL}},
    {{"0.0", "0.1", "0.2"},
     {"1.0", "1.1", "1.2"},
     {"2.fc1", "2.fc2", "2.activation"},
     {"3.0", "3.1", NULL}},
};

static graph_value *normalize_and_activate(layer_builder *builder, const mobile_variant *net,
                                           const unit_names *names, graph_value *x) {
    x = layer_batch_norm(builder, names->norm, x);
    return (net->has_gates ? layer_silu : layer_relu6)(builder, names->activation, x);
}

static graph_value *unit(layer_builder *builder, const mobile_variant *net, const unit_names *names,
                         graph_value *x, int width, int kernel, int stride) {
    return normalize_and_activate(builder, net, names,
                                  layer_conv(builder, names->conv, x, width, kernel, stride));
}

static graph_value *squeeze_and_excite(layer_builder *builder, const unit_names *names,
                                       graph_value *x, int width) {
    graph_value *gate = layer_global_pool(builder, "se.pool", x);
    gate =
        layer_add_bias(builder, names->conv, layer_conv(builder, names->conv, gate, width, 1, 1));
    gate = layer_silu(builder, names->activation, gate);
    gate = layer_add_bias(builder, names->norm,
                          layer_conv(builder, names->norm, gate, layer_channels(x), 1, 1));
    return layer_gate(builder, "se.gate", x, gate);
}

static graph_value *block(layer_builder *builder, const mobile_variant *net,
                          const mobile_stage *stage, int stride, graph_value *input) {
    const block_names *names = builder->naming == NAMING_TIMM ? timm_blocks
                               : net->has_gates               ? torchvision_gated_blocks
                                                              : torchvision_blocks;
    const int channels = layer_channels(input);
    graph_value *x = input;
    if (stage->expansion > 1) {
        x = unit(builder, net, &(++names)->expand, x, channels * stage->expansion, 1, 1);
    }
    x = layer_depthwise(builder, names->depthwise.conv, x, stage->kernel, stride);
    x = normalize_and_activate(builder, net, &names->depthwise, x);
    if (net->has_gates) {
        x = squeeze_and_excite(builder, &names->gate, x, channels / GATE_REDUCTION);
    }
    if (net->is_plain) {
        return unit(builder, net, &names->project, x, stage->width, 1, 1);
    }
    x = layer_batch_norm(builder, names->project.norm,
                         layer_conv(builder, names->project.conv, x, stage->width, 1, 1));
    return stride == 1 && channels == stage->width ? layer_add(builder, "add", x, input) : x;
}

graph_value *mobile_build(layer_builder *builder, const void *variant, graph_value *input,
                          int class_count) {
    static const unit_names stems[NAMING_COUNT] = {{"features.0.0", "features.0.1", "features.0.2"},
                                                   {"conv_stem", "bn1", "bn1.act"}};
    static const unit_names heads[NAMING_COUNT] = {{"0", "1", "2"},
                                                   {"conv_head", "bn2", "bn2.act"}};
    const mobile_variant *net = variant;
    const bool is_timm = builder->naming == NAMING_TIMM;
    graph_value *x = unit(builder, net, &stems[builder->naming], input, STEM_WIDTH, 3, 2);

    char scope[48];
    layer_builder scoped = *builder;
    scoped.scope = scope;
    int number =
        1; /* Among torchvision's features, which are blocks, or with gates whole stages. */
    for (int i = 0; i < MOBILE_STAGE_LIMIT; i++) {
        for (int k = 0; k < net->stages[i].block_count; k++) {
            if (is_timm) {
                snprintf(scope, sizeof scope, "blocks.%d.%d.", i, k);
            } else if (net->has_gates) {
                snprintf(scope, sizeof scope, "features.%d.%d.block.", number, k);
            } else {
                snprintf(scope, sizeof scope, "features.%d.conv.", number++);
            }
            x = block(&scoped, net, &net->stages[i], k == 0 ? net->stages[i].stride : 1, x);
        }
        number += net->has_gates;
    }
    if (!net->is_plain) {
        snprintf(scope, sizeof scope, "features.%d.", number);
        x = unit(is_timm ? builder : &scoped, net, &heads[builder->naming], x, HEAD_WIDTH, 1, 1);
    }
    x = layer_flatten(builder, layer_global_pool(builder, is_timm ? "global_pool" : "avgpool", x),
                      1);
    return layer_linear(builder, is_timm ? "classifier" : "classifier.1", x, class_count);
}
