/* Layers on tokens, spelt as PyTorch's exporters spell them. */
#include "models/families/tokens.h"

#include "ops/op.h"

#include <math.h>

static graph_value *reshape(layer_builder *builder, const char *name, graph_value *input,
                            shape sizes) {
    return layer_apply(builder, &op_reshape, name, layer_channels(input),
                       INPUTS(input, layer_list(builder, name, sizes)));
}

static graph_value *transpose(layer_builder *builder, const char *name, graph_value *input,
                              shape order) {
    graph_value *output =
        layer_apply(builder, &op_transpose, name, layer_channels(input), INPUTS(input));
    node_set_ints(builder->network, value_producer(output), "perm", order.dims, (size_t)order.rank);
    return output;
}

graph_value *tokens_of_map(layer_builder *builder, graph_value *map) {
    return transpose(builder, "tokens", reshape(builder, "flatten", map, SHAPE(0, 0, -1)),
                     SHAPE(0, 2, 1));
}

graph_value *tokens_for_each_image(layer_builder *builder, const char *name, graph_value *tokens,
                                   graph_value *batch) {
    graph_value *sizes = layer_apply(builder, &op_shape, "input_shape", 1, INPUTS(batch));
    graph_value *count = layer_apply(builder, &op_gather, "batch_size", 1,
                                     INPUTS(sizes, layer_list(builder, "batch_size", SHAPE(0))));
    graph_value *repeats = layer_apply(builder, &op_concat, "repeats", 1,
                                       INPUTS(count, layer_list(builder, "repeats", SHAPE(1, 1))));
    node_set_int(builder->network, value_producer(repeats), "axis", 0);
    const int width = tokens == NULL ? 1 : (int)tokens->tensor.shape.dims[2];
    return layer_apply(builder, &op_expand, name, width, INPUTS(tokens, repeats));
}

graph_value *tokens_dense(layer_builder *builder, const char *name, graph_value *input, int width,
                          bool has_bias) {
    graph_value *weight =
        weight_loader_take(builder->weights, builder->network, layer_name(builder, name, ".weight"),
                           SHAPE(width, layer_channels(input)), WEIGHTS_TRANSPOSED);
    graph_value *product = layer_apply(builder, &op_matmul, name, width, INPUTS(input, weight));
    if (!has_bias) {
        return product;
    }
    layer_builder inner = layer_scope(builder, "%s.", name);
    return layer_add(&inner, "add", product, layer_stored(&inner, "bias", SHAPE(width)));
}

graph_value *tokens_norm(layer_builder *builder, const char *name, graph_value *input) {
    const int width = layer_channels(input);
    layer_builder inner = layer_scope(builder, "%s.", name);
    graph_value *scale = layer_stored(&inner, "weight", SHAPE(width));
    graph_value *bias = layer_stored(&inner, "bias", SHAPE(width));
    graph_value *output =
        layer_apply(builder, &op_layer_normalization, name, width, INPUTS(input, scale, bias));
    node_set_float(builder->network, value_producer(output), "epsilon", layer_epsilon(builder));
    return output;
}

void tokens_split(layer_builder *builder, const char *name, graph_value *input, graph_value **parts,
                  int part_count) {
    graph *network = builder->network;
    const int width = layer_channels(input) / part_count;
    shape widths = {.rank = part_count};
    for (int i = 0; i < part_count; i++) {
        widths.dims[i] = width;
    }
    parts[0] = layer_apply(builder, &op_split, name, width,
                           INPUTS(input, layer_list(builder, name, widths)));
    node_set_int(network, value_producer(parts[0]), "axis", 2);
    for (int i = 1; i < part_count; i++) {
        parts[i] = graph_add_value(network, layer_name(builder, name, ""));
        node_add_output(network, value_producer(parts[0]), parts[i]);
        if (parts[i] != NULL) {
            parts[i]->declared.dims[1] = width;
        }
    }
}

graph_value *tokens_attend(const layer_builder *builder, const char *name, attention_inputs inputs,
                           int head_count) {
    layer_builder inner = layer_scope(builder, "%s.", name);
    const int width = layer_channels(inputs.queries);
    const int head_width = MAX(width / head_count, 1);
    const shape heads = SHAPE(0, 0, head_count, head_width);
    const shape heads_first = SHAPE(0, 2, 1, 3);

    /* Scaling the queries is less work than scaling the scores. */
    graph_value *scale = layer_number(&inner, "scale", 1 / sqrtf((float)head_width));
    graph_value *q = layer_apply(&inner, &op_mul, "scaled", width, INPUTS(inputs.queries, scale));
    q = transpose(&inner, "q", reshape(&inner, "q_heads", q, heads), heads_first);
    graph_value *k =
        transpose(&inner, "k", reshape(&inner, "k_heads", inputs.keys, heads), SHAPE(0, 2, 3, 1));
    graph_value *v =
        transpose(&inner, "v", reshape(&inner, "v_heads", inputs.values, heads), heads_first);

    graph_value *scores = layer_apply(&inner, &op_matmul, "scores", width, INPUTS(q, k));
    graph_value *shares = layer_apply(&inner, &op_softmax, "softmax", width, INPUTS(scores));
    node_set_int(inner.network, value_producer(shares), "axis", -1);
    graph_value *mixed = layer_apply(&inner, &op_matmul, "mixed", width, INPUTS(shares, v));
    return reshape(&inner, "joined", transpose(&inner, "heads_last", mixed, heads_first),
                   SHAPE(0, 0, width));
}

graph_value *tokens_first(layer_builder *builder, graph_value *input) {
    graph_value *index = graph_add_constant(builder->network, "first_token.index", PARE_INT64,
                                            (shape){0}, &(int64_t){0});
    graph_value *output = layer_apply(builder, &op_gather, "first_token", layer_channels(input),
                                      INPUTS(input, index));
    node_set_int(builder->network, value_producer(output), "axis", 1);
    return output;
}

graph_value *tokens_mean(layer_builder *builder, graph_value *input, int skipped) {
    const int width = layer_channels(input);
    graph_value *axes = layer_list(builder, "token_axis", SHAPE(1));
    if (skipped > 0) {
        graph_value *starts = layer_list(builder, "patches.starts", SHAPE(skipped));
        graph_value *ends = layer_list(builder, "patches.ends", SHAPE(INT32_MAX));
        input =
            layer_apply(builder, &op_slice, "patches", width, INPUTS(input, starts, ends, axes));
    }
    graph_value *output = layer_apply(builder, &op_reduce_mean, "mean", width, INPUTS(input, axes));
    node_set_int(builder->network, value_producer(output), "keepdims", 0);
    return output;
}
