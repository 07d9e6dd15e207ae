/* Builds vision transformers, under the names of transformers' ViT and DINOv2, or of timm. */
#include "models/families/configured.h"
#include "models/families/tokens.h"
#include "ops/op.h"

#include <math.h>
#include <string.h>

/* Attention holds the square of this many scores for each head. */
#define PATCH_COUNT_LIMIT 16384

/* NULL for what a library never has. */
typedef struct vit_names {
    const char *projection;
    const char *class_token;
    const char *registers;
    const char *positions;
    const char *blocks;
    const char *norms[2];  /* Before the attention, and before the MLP. */
    const char *scales[2]; /* After them. */
    const char *attention;
    const char *attention_output;
    const char *mlp[2];
    const char *swiglu[2];
    const char *last_norm;
    const char *head;
} vit_names;

#define TRANSFORMERS_NAMES                                                                         \
    .projection = "embeddings.patch_embeddings.projection", .class_token = "embeddings.cls_token", \
    .positions = "embeddings.position_embeddings", .blocks = "encoder.layer",                      \
    .attention = "attention.attention", .attention_output = "attention.output.dense",              \
    .last_norm = "layernorm", .head = "classifier"

static const vit_names namings[] = {
    [VIT_OF_TRANSFORMERS] = {TRANSFORMERS_NAMES, .norms = {"layernorm_before", "layernorm_after"},
                             .mlp = {"intermediate.dense", "output.dense"}},
    [VIT_OF_DINOV2] = {TRANSFORMERS_NAMES, .registers = "embeddings.register_tokens",
                       .norms = {"norm1", "norm2"},
                       .scales = {"layer_scale1.lambda1", "layer_scale2.lambda1"},
                       .mlp = {"mlp.fc1", "mlp.fc2"},
                       .swiglu = {"mlp.weights_in", "mlp.weights_out"}},
    [VIT_OF_TIMM] = {.projection = "patch_embed.proj",
                     .class_token = "cls_token",
                     .registers = "reg_token",
                     .positions = "pos_embed",
                     .blocks = "blocks",
                     .norms = {"norm1", "norm2"},
                     .scales = {"ls1.gamma", "ls2.gamma"},
                     .attention = "attn",
                     .attention_output = "attn.proj",
                     .mlp = {"mlp.fc1", "mlp.fc2"},
                     .swiglu = {"mlp.fc1", "mlp.fc2"},
                     .last_norm = "norm",
                     .head = "head"},
};

/* The tokens are the class token, then the registers, and then the patches by rows. */
typedef struct token_layout {
    int class_count; /* 0 or 1. */
    int register_count;
    int patch_height;
    int patch_width;
    patch_grid grid;
} token_layout;

static graph_value *embed_patches(layer_builder *builder, const vit_design *net, graph_value *input,
                                  const token_layout *layout) {
    const char *name = namings[net->naming].projection;
    layer_builder inner = layer_scope(builder, "%s.", name);
    const int64_t patch[] = {layout->patch_height, layout->patch_width};
    graph_value *weight = layer_stored(
        &inner, "weight", SHAPE(net->width, layer_channels(input), patch[0], patch[1]));
    graph_value *map = layer_apply(builder, &op_conv, name, net->width, INPUTS(input, weight));
    node_set_ints(builder->network, value_producer(map), "kernel_shape", patch, 2);
    node_set_ints(builder->network, value_producer(map), "strides", patch, 2);
    return tokens_of_map(
        &inner, layer_has_stored(&inner, "bias") ? layer_add_bias(builder, name, map) : map);
}

/* Puts the learned tokens `name` before the others. */
static graph_value *prepend(layer_builder *builder, const char *name, int count, graph_value *x,
                            graph_value *input) {
    if (count == 0) {
        return x;
    }
    graph_value *learned = layer_stored(builder, name, SHAPE(1, count, layer_channels(x)));
    layer_builder inner = layer_scope(builder, "%s.", name);
    x = layer_apply(&inner, &op_concat, "concat", layer_channels(x),
                    INPUTS(tokens_for_each_image(&inner, "expand", learned, input), x));
    node_set_int(builder->network, value_producer(x), "axis", 1);
    return x;
}

/* The grid that `count` stored positions are for, with no rows if there is none. Before the patches
 * they may have entries for all the learned tokens, for the class token alone, or for none. */
static patch_grid find_stored_grid(const vit_design *net, const token_layout *layout, int count) {
    const int leads[] = {layout->class_count + layout->register_count, layout->class_count, 0};
    const patch_grid trained = {net->trained_height / layout->patch_height,
                                net->trained_width / layout->patch_width};
    patch_grid found = {0};
    for (size_t i = 0; i < ARRAY_COUNT(leads) && count > 0; i++) {
        const int patch_count = count - leads[i];
        const int side = (int)sqrt(MAX(patch_count, 0));
        if (patch_count > 0 && (int64_t)trained.rows * trained.columns == patch_count) {
            return trained;
        }
        if (found.rows == 0 && side * side == patch_count) {
            found = (patch_grid){side, side};
        }
    }
    return found;
}

/* One row for every token, at this input's grid. Tokens that have no position get zeros. */
static graph_value *load_positions(layer_builder *builder, const vit_design *net,
                                   const token_layout *layout) {
    const char *name = namings[net->naming].positions;
    const int count = layer_stored_size(builder, name, 1);
    const size_t width = (size_t)net->width;
    graph_value *table = layer_stored(builder, name, SHAPE(1, count, net->width));
    const patch_grid stored = find_stored_grid(net, layout, count);
    if (table == NULL || stored.rows == 0) {
        weight_loader_refuse(builder->weights, "the %d positions of '%s' are no grid of patches",
                             count, name);
        return NULL;
    }
    const size_t stored_lead = (size_t)(count - stored.rows * stored.columns);
    const int lead = layout->class_count + layout->register_count;
    const shape dims =
        SHAPE(1, lead + (int64_t)layout->grid.rows * layout->grid.columns, net->width);
    float *old = table->tensor.data;
    float *data =
        arena_allocate(&builder->network->memory, (size_t)shape_count(&dims), sizeof *data);
    if (data != NULL) {
        memcpy(data, old, stored_lead * width * sizeof *data);
        positions_resample(&(position_table){stored, net->width, old + stored_lead * width},
                           &(position_table){layout->grid, net->width, data + (size_t)lead * width},
                           net->antialiases_positions);
        graph_set_constant(builder->network, table, PARE_FLOAT32, dims, data);
    }
    return table;
}

static graph_value *stored_dense(layer_builder *builder, const char *name, graph_value *x,
                                 int width) {
    const layer_builder inner = layer_scope(builder, "%s.", name);
    return tokens_dense(builder, name, x, width, layer_has_stored(&inner, "bias"));
}

static graph_value *attend(layer_builder *builder, const vit_design *net, graph_value *x) {
    const vit_names *names = &namings[net->naming];
    layer_builder inner = layer_scope(builder, "%s.", names->attention);
    graph_value *parts[3];
    if (net->naming == VIT_OF_TIMM) {
        tokens_split(&inner, "split", stored_dense(&inner, "qkv", x, 3 * net->width), parts, 3);
    } else {
        parts[0] = stored_dense(&inner, "query", x, net->width);
        parts[1] = stored_dense(&inner, "key", x, net->width);
        parts[2] = stored_dense(&inner, "value", x, net->width);
    }
    x = tokens_attend(builder, names->attention, (attention_inputs){parts[0], parts[1], parts[2]},
                      net->head_count);
    return tokens_dense(builder, names->attention_output, x, net->width, true);
}

/* SwiGLU's first layer gives a gate and a value side by side. */
static graph_value *feed_forward(layer_builder *builder, const vit_design *net, graph_value *x) {
    const vit_names *names = &namings[net->naming];
    const char *const *layers = net->has_swiglu ? names->swiglu : names->mlp;
    const layer_builder first = layer_scope(builder, "%s.", layers[0]);
    x = tokens_dense(builder, layers[0], x, layer_stored_size(&first, "weight", 0), true);
    if (net->has_swiglu) {
        graph_value *halves[2];
        tokens_split(builder, "mlp.split", x, halves, 2);
        x = layer_apply(builder, &op_mul, "mlp.gated", layer_channels(halves[1]),
                        INPUTS(layer_silu(builder, "mlp.act", halves[0]), halves[1]));
    } else {
        x = layer_activate(builder, "mlp.act", x, net->activation);
    }
    return tokens_dense(builder, layers[1], x, net->width, true);
}

static graph_value *block(layer_builder *builder, const vit_design *net, graph_value *x) {
    const vit_names *names = &namings[net->naming];
    for (int half = 0; half < 2; half++) {
        graph_value *change = tokens_norm(builder, names->norms[half], x);
        change = (half == 0 ? attend : feed_forward)(builder, net, change);
        const char *scale = names->scales[half];
        if (net->naming == VIT_OF_DINOV2 || layer_has_stored(builder, scale)) {
            change = layer_apply(builder, &op_mul, half == 0 ? "scale1" : "scale2", net->width,
                                 INPUTS(change, layer_stored(builder, scale, SHAPE(net->width))));
        }
        x = layer_add(builder, half == 0 ? "add1" : "add2", x, change);
    }
    return x;
}

static graph_value *pool(layer_builder *builder, const vit_design *net, const token_layout *layout,
                         graph_value *x, bool has_head) {
    const bool is_normed = layer_has_stored(builder, "fc_norm.weight");
    const int lead = layout->class_count + layout->register_count;
    if (!is_normed) {
        x = tokens_norm(builder, namings[net->naming].last_norm, x);
    }
    if (net->pooling == VIT_PATCH_MEAN || (net->pooling == VIT_MEAN_IF_NORMED && is_normed)) {
        x = tokens_mean(builder, x, lead);
    } else if (layout->class_count == 0) {
        weight_loader_refuse(builder->weights, "the tensor '%s' is missing",
                             namings[net->naming].class_token);
    } else if (net->pooling == VIT_BOTH_FOR_HEAD && has_head) {
        graph_value *first = tokens_first(builder, x);
        x = layer_concat(builder, "joined", first, tokens_mean(builder, x, lead));
    } else {
        x = tokens_first(builder, x);
    }
    return is_normed ? tokens_norm(builder, "fc_norm", x) : x;
}

static token_layout find_layout(const layer_builder *body, const configured_network *design,
                                const graph_value *input) {
    const vit_names *names = &namings[design->vit.naming];
    token_layout layout = {.class_count = layer_has_stored(body, names->class_token),
                           .register_count = layer_stored_size(body, names->registers, 1),
                           .patch_height = MAX(layer_stored_size(body, design->first_weight, 2), 1),
                           .patch_width = MAX(layer_stored_size(body, design->first_weight, 3), 1)};
    layout.grid = (patch_grid){(int)input->declared.dims[2] / layout.patch_height,
                               (int)input->declared.dims[3] / layout.patch_width};
    return layout;
}

void vit_build(layer_builder *builder, const configured_network *design, graph_value *input,
               int class_count) {
    const vit_design *net = &design->vit;
    const vit_names *names = &namings[net->naming];
    layer_builder body = configured_body(builder, design);
    const token_layout layout = find_layout(&body, design, input);
    graph_value *x = embed_patches(&body, net, input, &layout);
    const int patch_count = layout.grid.rows * layout.grid.columns;
    if (patch_count == 0 || patch_count > PATCH_COUNT_LIMIT) {
        weight_loader_refuse(body.weights,
                             "the image has %d patches of %dx%d pixels, not 1 to %d; give another "
                             "--size",
                             patch_count, layout.patch_width, layout.patch_height,
                             PATCH_COUNT_LIMIT);
        body.weights->status = PARE_UNSUPPORTED;
    }
    x = prepend(&body, names->registers, layout.register_count, x, input);
    x = prepend(&body, names->class_token, layout.class_count, x, input);
    x = layer_add(&body, "add_positions", x, load_positions(&body, net, &layout));
    if (layer_has_stored(&body, "norm_pre.weight")) {
        x = tokens_norm(&body, "norm_pre", x);
    }
    for (int i = 0; i < net->block_count; i++) {
        layer_builder inner = layer_scope(&body, "%s.%d.", names->blocks, i);
        x = block(&inner, net, x);
    }
    configured_finish(builder, names->head, pool(&body, net, &layout, x, class_count > 0),
                      class_count);
}
