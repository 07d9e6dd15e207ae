/* The layers of transformers, for networks whose weights are loaded. Tokens are [N, T, D], and
 * layer_channels gives D. */
#ifndef PARE_MODELS_FAMILIES_TOKENS_H
#define PARE_MODELS_FAMILIES_TOKENS_H

#include "models/families/layers.h"

/* [N, D, H, W] becomes [N, H W, D]. */
graph_value *tokens_of_map(layer_builder *builder, graph_value *map);

/* Constant tokens, [1, T, D], once for each image of `batch`. */
graph_value *tokens_for_each_image(layer_builder *builder, const char *name, graph_value *tokens,
                                   graph_value *batch);

/* PyTorch's Linear, as MatMul and Add. Its weights are stored turned round, as [in, out]. */
graph_value *tokens_dense(layer_builder *builder, const char *name, graph_value *input, int width,
                          bool has_bias);

/* LayerNorm over the last axis, with the builder's epsilon. */
graph_value *tokens_norm(layer_builder *builder, const char *name, graph_value *input);

/* Cuts the last axis into equal parts. */
void tokens_split(layer_builder *builder, const char *name, graph_value *input, graph_value **parts,
                  int part_count);

typedef struct attention_inputs {
    graph_value *queries; /* [N, Q, D] */
    graph_value *keys;    /* [N, T, D] */
    graph_value *values;  /* [N, T, D] */
} attention_inputs;

/* softmax(q k' / sqrt(D / heads)) v for each head, joined again into [N, Q, D]. */
graph_value *tokens_attend(const layer_builder *builder, const char *name, attention_inputs inputs,
                           int head_count);

/* These give [N, D]. The mean leaves out the first `skipped` tokens. */
graph_value *tokens_first(layer_builder *builder, graph_value *input);
graph_value *tokens_mean(layer_builder *builder, graph_value *input, int skipped);

#endif
