/* Attention as one node, in ONNX's form and ONNX Runtime's two; and rotary position embeddings.
 * B is the batch, H the heads, Q and K the numbers of queries and keys, and D a head's width. */
#include "passes/import/expansion.h"

#include <float.h>
#include <math.h>

#define HEAD_LIMIT 4096

/* softmax(cap(scale q k^T) + bias) v */
typedef struct attention {
    graph_value *queries;     /* [B, H, Q, D] */
    graph_value *keys;        /* [B, H, K, D] */
    graph_value *values;      /* [B, H, K, any] */
    graph_value *bias;        /* Broadcasts to [B, H, Q, K]. May be NULL. */
    graph_value *row_factors; /* Multiplies the weights. May be NULL. */
    graph_value *scores;      /* Out: before the cap and the bias. */
    graph_value *weights;     /* Out: after the softmax. */
} attention;

static pare_status read_head_count(const expansion *work, const char *name, int64_t *count) {
    *count = node_int(work->node, name, 0);
    return *count >= 1 && *count <= HEAD_LIMIT
               ? PARE_OK
               : expansion_refuse(work, "its %s must be from 1 to %d", name, HEAD_LIMIT);
}

/* From [B, length, H D] to [B, H, length, D]. */
static graph_value *split_heads(const expansion *work, graph_value *x, int64_t head_count) {
    x = NEW_NODE(work, &op_reshape, x, NEW_LIST(work, 0, 0, head_count, -1));
    return new_transpose(work, x, SHAPE(0, 2, 1, 3));
}

static graph_value *join_heads(const expansion *work, graph_value *x) {
    return NEW_NODE(work, &op_reshape, new_transpose(work, x, SHAPE(0, 2, 1, 3)),
                    NEW_LIST(work, 0, 0, -1));
}

/* Adds `penalty` to the bias where `is_hidden` is true. */
static void hide(const expansion *work, attention *parts, graph_value *is_hidden, double penalty) {
    graph_value *term =
        NEW_NODE(work, &op_where, is_hidden, new_number(work, penalty), new_number(work, 0));
    parts->bias = new_bias(work, term, parts->bias);
}

/* Query i sees the keys up to i + offset. The offset may be NULL. */
static void hide_later_keys(const expansion *work, attention *parts, graph_value *offset,
                            double penalty) {
    graph_value *last = new_bias(work, new_indices(work, parts->queries, 2), offset);
    last = NEW_NODE(work, &op_unsqueeze, last, NEW_LIST(work, 1));
    hide(work, parts, NEW_NODE(work, &op_greater, new_indices(work, parts->keys, 2), last),
         penalty);
}

/* Returns [B, H, Q, any]. The scale is 1 / sqrt(D) unless the node has one. */
static graph_value *attend(const expansion *work, attention *parts) {
    const float scale = node_float(work->node, "scale", 0);
    graph_value *queries = parts->queries;
    if (scale != 0) {
        queries = NEW_NODE(work, &op_mul, queries, new_number(work, scale));
    } else {
        graph_value *width = new_cast(work, new_length(work, queries, 3), PARE_FLOAT32);
        queries = NEW_NODE(work, &op_div, queries, NEW_NODE(work, &op_sqrt, width));
    }
    graph_value *x =
        NEW_NODE(work, &op_matmul, queries, new_transpose(work, parts->keys, SHAPE(0, 1, 3, 2)));
    parts->scores = x;
    if (node_float(work->node, "softcap", 0) > 0) {
        graph_value *cap = new_number(work, node_float(work->node, "softcap", 0));
        x = NEW_NODE(work, &op_mul, NEW_NODE(work, &op_tanh, NEW_NODE(work, &op_div, x, cap)), cap);
    }
    x = NEW_NODE(work, &op_softmax, new_bias(work, x, parts->bias));
    with_int(work, x, "axis", -1);
    parts->weights =
        parts->row_factors == NULL ? x : NEW_NODE(work, &op_mul, x, parts->row_factors);
    return NEW_NODE(work, &op_matmul, parts->weights, parts->values);
}

/* ONNX's Attention. */

/* With fewer heads of keys than of queries, each serves that many neighbouring ones. */
static pare_status share_heads(const expansion *work, attention *parts, int64_t query_heads,
                               int64_t key_heads) {
    if (query_heads == key_heads) {
        return PARE_OK;
    }
    if (key_heads < 1 || query_heads > HEAD_LIMIT || query_heads % key_heads != 0) {
        return expansion_refuse(work, "its heads of keys do not divide those of queries");
    }
    graph_value *sources = new_constant(work, PARE_INT64, SHAPE(query_heads), NULL);
    for (int64_t i = 0; sources != NULL && i < query_heads; i++) {
        tensor_set_integer(&sources->tensor, i, i / (query_heads / key_heads));
    }
    parts->keys = with_int(work, NEW_NODE(work, &op_gather, parts->keys, sources), "axis", 1);
    parts->values = with_int(work, NEW_NODE(work, &op_gather, parts->values, sources), "axis", 1);
    return PARE_OK;
}

/* A query that may see no key gives zeros. Its softmax needs a finite bias to stay a number. */
static void mask_keys(const expansion *work, attention *parts) {
    graph_value *mask = expansion_input(work, 3);
    graph_value *past = expansion_input(work, 4);
    if (mask != NULL && mask->tensor.type == PARE_BOOL) {
        hide(work, parts, NEW_NODE(work, &op_not, mask), -INFINITY);
    } else {
        parts->bias = mask;
    }
    if (node_int(work->node, "is_causal", 0) != 0) {
        hide_later_keys(work, parts, past == NULL ? NULL : new_length(work, past, 2), -INFINITY);
    }
    if (mask != NULL) {
        graph_value *peak = NEW_NODE(work, &op_reduce_max, parts->bias, NEW_LIST(work, -1));
        graph_value *sees_any = NEW_NODE(work, &op_greater, peak, new_number(work, -INFINITY));
        parts->row_factors = new_cast(work, sees_any, PARE_FLOAT32);
        parts->bias = NEW_NODE(work, &op_max, parts->bias, new_number(work, -FLT_MAX));
    }
}

static graph_value *after_past(const expansion *work, graph_value *past, graph_value *x) {
    return past == NULL ? x : with_int(work, NEW_NODE(work, &op_concat, past, x), "axis", 2);
}

/* The inputs are q, k, v, a mask, and earlier keys and values. The further outputs are all keys,
 * all values, and a stage of the weights. */
static pare_status expand_attention(expansion *work) {
    const graph_node *node = work->node;
    TRY(expansion_require_shapes(work));
    if (expansion_input(work, 6) != NULL || node_int(node, "left_window_size", -1) >= 0 ||
        node_int(node, "right_window_size", -1) >= 0) {
        return expansion_refuse(work, "padded caches and sliding windows are not supported");
    }
    attention parts = {
        .queries = node->inputs[0], .keys = node->inputs[1], .values = node->inputs[2]};
    const bool is_joined = parts.queries->tensor.shape.rank == 3;
    int64_t query_heads = parts.queries->tensor.shape.dims[1];
    int64_t key_heads = parts.keys->tensor.shape.dims[1];
    if (is_joined) {
        TRY(read_head_count(work, "q_num_heads", &query_heads));
        TRY(read_head_count(work, "kv_num_heads", &key_heads));
        parts.queries = split_heads(work, parts.queries, query_heads);
        parts.keys = split_heads(work, parts.keys, key_heads);
        parts.values = split_heads(work, parts.values, key_heads);
    }
    work->results[1] = parts.keys = after_past(work, expansion_input(work, 4), parts.keys);
    work->results[2] = parts.values = after_past(work, expansion_input(work, 5), parts.values);
    TRY(share_heads(work, &parts, query_heads, key_heads));
    mask_keys(work, &parts);
    graph_value *y = attend(work, &parts);

    /* Releases of ONNX disagree on what the stages 1 and 2 are. */
    const int64_t stage = node_int(node, "qk_matmul_output_mode", 0);
    if (stage == 0 || stage == 3) {
        work->results[3] = stage == 0 ? parts.scores : parts.weights;
    }
    return expansion_yield(work, is_joined ? join_heads(work, y) : y);
}

/* ONNX Runtime's. */

/* Its mask is integers: how many keys count, as [B]; or 1 for those that do, as [B, K] or
 * [B, Q, K]. Inputs from 6 on would be caches for decoding text. */
static pare_status yield_masked_attention(expansion *work, attention *parts, graph_value *mask) {
    const double penalty = node_float(work->node, "mask_filter_value", -10000);
    const shape *dims = mask == NULL ? NULL : &mask->tensor.shape;
    TRY(mask == NULL ? PARE_OK : expansion_require_shapes(work));
    if (work->node->input_count > 6 || node_int(work->node, "do_rotary", 0) != 0) {
        return expansion_refuse(work, "caches and rotary embeddings are not supported");
    }
    if (dims != NULL &&
        (dims->rank < 1 || dims->rank > 3 ||
         (dims->rank == 1 && dims->dims[0] != op_input(work->node, 0)->shape.dims[0]))) {
        return expansion_refuse(work, "a mask of shape %s is not supported", shape_text(dims).text);
    }
    parts->bias = expansion_input(work, 5);
    if (dims != NULL) {
        const shape new_axes = {.rank = 4 - dims->rank, .dims = {1, 2, 3}};
        graph_value *given = NEW_NODE(work, &op_unsqueeze, new_cast(work, mask, PARE_INT64),
                                      new_list(work, new_axes));
        graph_value *floor =
            dims->rank == 1 ? new_indices(work, parts->keys, 2) : new_integer(work, 0);
        hide(work, parts, NEW_NODE(work, &op_not, NEW_NODE(work, &op_greater, given, floor)),
             penalty);
    }
    if (node_int(work->node, "unidirectional", 0) != 0) {
        hide_later_keys(work, parts, NULL, -INFINITY);
    }
    return expansion_yield(work, join_heads(work, attend(work, parts)));
}

/* One dense layer makes the queries, keys and values, side by side. */
static pare_status expand_projected_attention(expansion *work) {
    int64_t heads;
    TRY(read_head_count(work, "num_heads", &heads));
    if (expansion_input(work, 4) != NULL) {
        return expansion_refuse(work, "caches are not supported");
    }
    graph_value *all =
        NEW_NODE(work, &op_matmul, expansion_input(work, 0), expansion_input(work, 1));
    all = new_bias(work, all, expansion_input(work, 2));
    const int64_t *widths;
    graph_value *sizes = node_ints(work->node, "qkv_hidden_sizes", &widths) == 3
                             ? new_constant(work, PARE_INT64, SHAPE(3), widths)
                             : NULL;
    graph_value *queries = with_int(work, NEW_NODE(work, &op_split, all, sizes), "axis", 2);
    graph_value *keys = new_next_output(work, queries);
    graph_value *values = new_next_output(work, queries);
    attention parts = {.queries = split_heads(work, queries, heads),
                       .keys = split_heads(work, keys, heads),
                       .values = split_heads(work, values, heads)};
    return yield_masked_attention(work, &parts, expansion_input(work, 3));
}

/* Input 3 has the biases of queries, keys and values, one after another. Keys and values that come
 * split into heads have had theirs. */
static pare_status expand_multi_head_attention(expansion *work) {
    int64_t heads;
    TRY(read_head_count(work, "num_heads", &heads));
    TRY(expansion_require_shapes(work));
    graph_value *biases = expansion_input(work, 3);
    graph_value *split[3];
    int64_t start = 0;
    for (size_t i = 0; i < 3; i++) {
        split[i] = expansion_input(work, i);
        const shape dims = split[i]->tensor.shape;
        if (dims.rank != 3 && (dims.rank != 4 || i == 0)) {
            return expansion_refuse(work, "packed inputs are not supported");
        }
        if (dims.rank == 3 && biases != NULL) {
            graph_value *bias = new_slice(work, biases, 0, start, start + dims.dims[2], 1);
            split[i] = new_bias(work, split[i], bias);
        }
        split[i] = dims.rank == 3 ? split_heads(work, split[i], heads) : split[i];
        start += dims.dims[2];
    }
    attention parts = {.queries = split[0], .keys = split[1], .values = split[2]};
    return yield_masked_attention(work, &parts, expansion_input(work, 4));
}

/* Turns pairs (a, b) of the first `width` numbers of each head: neighbours if they are interleaved,
 * and otherwise one from each half. The cosines and sines are [B, 1, length, width / 2]. */
static graph_value *rotate(const expansion *work, graph_value *x, int64_t width,
                           graph_value *const table[2]) {
    const bool is_interleaved = node_int(work->node, "interleaved", 0) != 0;
    const int64_t step = is_interleaved ? 2 : 1;
    graph_value *a = new_slice(work, x, 3, 0, is_interleaved ? width : width / 2, step);
    graph_value *b = new_slice(work, x, 3, is_interleaved ? 1 : width / 2, width, step);
    graph_value *turned[] = {NEW_NODE(work, &op_sub, NEW_NODE(work, &op_mul, a, table[0]),
                                      NEW_NODE(work, &op_mul, b, table[1])),
                             NEW_NODE(work, &op_add, NEW_NODE(work, &op_mul, a, table[1]),
                                      NEW_NODE(work, &op_mul, b, table[0]))};
    for (size_t i = 0; i < 2 && is_interleaved; i++) {
        turned[i] = NEW_NODE(work, &op_unsqueeze, turned[i], NEW_LIST(work, 4));
    }
    graph_value *y = with_int(work, expansion_apply(work, &op_concat, turned, 2), "axis", -1);
    return is_interleaved ? NEW_NODE(work, &op_reshape, y, NEW_LIST(work, 0, 0, 0, -1)) : y;
}

/* The inputs are x, the cosines, the sines, and perhaps positions that pick their rows. */
static pare_status expand_rotary_embedding(expansion *work) {
    TRY(expansion_require_shapes(work));
    graph_value *x = expansion_input(work, 0);
    const shape dims = x->tensor.shape;
    int64_t head_width = dims.dims[3];
    if (dims.rank == 3) {
        int64_t heads;
        TRY(read_head_count(work, "num_heads", &heads));
        head_width = dims.dims[2] / heads;
        x = split_heads(work, x, heads);
    }
    int64_t width = node_int(work->node, "rotary_embedding_dim", 0);
    width = width == 0 ? head_width : width;
    if (width < 2 || width > head_width || width % 2 != 0) {
        return expansion_refuse(work, "it must turn an even share of each head");
    }
    graph_value *table[2];
    for (size_t i = 0; i < 2; i++) {
        graph_value *rows = expansion_input(work, 1 + i);
        if (expansion_input(work, 3) != NULL) {
            rows = NEW_NODE(work, &op_gather, rows, expansion_input(work, 3));
        }
        table[i] = NEW_NODE(work, &op_unsqueeze, rows, NEW_LIST(work, 1));
    }
    graph_value *y = rotate(work, x, width, table);
    if (width < head_width) {
        y = NEW_NODE(work, &op_concat, y, new_slice(work, x, 3, width, INT64_MAX, 1));
        with_int(work, y, "axis", 3);
    }
    return expansion_yield(work, dims.rank == 3 ? join_heads(work, y) : y);
}

const expansion_rule attention_expansions[] = {
    EXPANSION("", "Attention", 3, 7, expand_attention),
    EXPANSION("", "RotaryEmbedding", 3, 4, expand_rotary_embedding),
    EXPANSION(MICROSOFT, "Attention", 2, 7, expand_projected_attention),
    EXPANSION(MICROSOFT, "MultiHeadAttention", 3, 10, expand_multi_head_attention),
    {.expand = NULL},
};
