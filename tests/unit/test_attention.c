/* Attention, products of computed matrices, softmax and layer normalization, in many spellings and
 * on every kernel set, against the reference operators. */
#include "ops/infer.h"
#include "ops/strides.h"
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Building. The input is [batch, channels, height, width], of -1 to 2. */

static graph_value *list_of(sketch *net, shape numbers) {
    return graph_add_constant(net->model.graph, "list", PARE_INT64, SHAPE(numbers.rank),
                              numbers.dims);
}

static graph_value *number_of(sketch *net, float number) {
    return graph_add_constant(net->model.graph, "number", PARE_FLOAT32, (shape){0}, &number);
}

static graph_value *byte_of(sketch *net, int number) {
    return graph_add_constant(net->model.graph, "byte", PARE_UINT8, (shape){0},
                              &(uint8_t){(uint8_t)number});
}

static graph_value *apply_along(sketch *net, const op_def *op, int axis, graph_value *const *inputs,
                                size_t count) {
    graph_value *output = graph_apply(net->model.graph, op, op->name, inputs, count);
    node_set_int(net->model.graph, output->producer, "axis", axis);
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

static graph_value *reshape(sketch *net, graph_value *x, shape dims) {
    return sketch_apply(net, &op_reshape, INPUTS(x, list_of(net, dims)));
}

static graph_value *transpose(sketch *net, graph_value *x, shape order) {
    graph_value *output = graph_apply(net->model.graph, &op_transpose, "transpose", INPUTS(x));
    node_set_ints(net->model.graph, output->producer, "perm", order.dims, (size_t)order.rank);
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

static graph_value *slice(sketch *net, graph_value *x, int axis, int64_t first, int64_t end) {
    return sketch_apply(
        net, &op_slice,
        INPUTS(x, list_of(net, SHAPE(first)), list_of(net, SHAPE(end)), list_of(net, SHAPE(axis))));
}

static graph_value *pick(sketch *net, graph_value *x, int axis, int64_t index) {
    return apply_along(
        net, &op_gather, axis,
        INPUTS(x, graph_add_constant(net->model.graph, "index", PARE_INT64, (shape){0}, &index)));
}

static graph_value *times(sketch *net, graph_value *x, float factor) {
    return sketch_pick(net, 0, 1)
               ? sketch_apply(net, &op_mul, INPUTS(number_of(net, factor), x))
               : sketch_apply(net, &op_div, INPUTS(x, number_of(net, 1 / factor)));
}

/* In place of a chance: always, and never narrow. */
#define ALWAYS_WIDE 101

/* A quantizer for about low .. high, which is sometimes narrow; with this chance in a hundred. */
static graph_value *quantized(sketch *net, graph_value *x, int chance, double low, double high) {
    if (sketch_pick(net, 0, 99) >= chance) {
        return x;
    }
    const int top = sketch_pick(net, 0, 4) == 0 && chance != ALWAYS_WIDE ? 150 : UINT8_MAX;
    const double step = (high - low) / top * random_uniform(&net->random, 0.9, 1.1);
    graph_value *scale = number_of(net, (float)step);
    graph_value *zero_point = byte_of(net, (int)lround(-low / (high - low) * top));
    x = sketch_apply(net, &op_quantize_linear, INPUTS(x, scale, zero_point));
    if (top < UINT8_MAX) {
        x = sketch_apply(net, &op_clip, INPUTS(x, byte_of(net, 0), byte_of(net, top)));
    }
    return sketch_apply(net, &op_dequantize_linear, INPUTS(x, scale, zero_point));
}

static graph_value *dense(sketch *net, graph_value *x, int64_t outputs) {
    const int64_t inputs = shape_row_length(&x->tensor.shape);
    const double bound = 1 / sqrt((double)inputs);
    x = sketch_apply(net, &op_matmul,
                     INPUTS(x, sketch_constant(net, "w", SHAPE(inputs, outputs), -bound, bound)));
    return sketch_apply(net, &op_add, INPUTS(sketch_constant(net, "b", SHAPE(outputs), -1, 1), x));
}

/* Checking. */

/* A last bit can tip a rounding. That moves a few outputs by some steps, or, with more layers after
 * it, all of them a little. */
typedef enum rounding_depth {
    ROUNDS_NOWHERE,
    ROUNDS_IN_ONE_LAYER,
    ROUNDS_IN_MANY_LAYERS
} rounding_depth;

static rounding_depth one_layer_if(bool rounds) {
    return rounds ? ROUNDS_IN_ONE_LAYER : ROUNDS_NOWHERE;
}

static rounding_depth many_layers_if(bool rounds) {
    return rounds ? ROUNDS_IN_MANY_LAYERS : ROUNDS_NOWHERE;
}

typedef struct expectation {
    const char *methods; /* Of the operations, each after a space; NULL for any. */
    rounding_depth rounding;
} expectation;

static int64_t describe_plan(const pare_engine *engine, int batch_size, char *methods,
                             size_t room) {
    pare_context *context;
    const context_options options = {
        .batch_size = batch_size, .thread_count = 1, .strips = STRIPS_NEVER};
    assert_ok(context_create(engine, &options, &context, &test_error));
    int64_t macs = 0;
    methods[0] = '\0';
    for (size_t i = 0; i < context_operation_count(context); i++) {
        const operation_info *info = context_operation(context, i);
        const size_t length = strlen(methods);
        snprintf(methods + length, room - length, " %s",
                 info->shape_key != NULL ? "layer" : info->method);
        macs += info->macs;
    }
    pare_context_free(context);
    return macs;
}

static bool is_close(const float *actual, const float *expected, size_t count,
                     rounding_depth rounds) {
    float largest = 0;
    size_t moved = 0;
    for (size_t i = 0; i < count; i++) {
        largest = MAX(largest, fabsf(expected[i]));
    }
    for (size_t i = 0; i < count; i++) {
        moved += !(fabsf(actual[i] - expected[i]) <= 2e-5F * largest);
    }
    return moved == 0 || ((rounds == ROUNDS_IN_MANY_LAYERS ||
                           (rounds == ROUNDS_IN_ONE_LAYER && moved <= 2 + count / 25)) &&
                          relative_error(actual, expected, count) < 0.06);
}

/* Releases the model, and returns the multiply-accumulates of its plan. */
static int64_t check_network(const char *label, uint64_t seed, sketch *net, graph_value *output,
                             expectation wanted) {
    graph_add_output(net->model.graph, output);
    const int batch_size = 1 + (int)(seed % 3);
    size_t count;
    float *input = random_input(&net->model, batch_size, seed);
    float *expected = run_reference(&net->model, batch_size, input, &count);
    pare_engine *engine;
    assert_ok(compile_model(&net->model, &(compile_options){0}, &engine, &test_error));
    char methods[1024];
    const int64_t macs = describe_plan(engine, batch_size, methods, sizeof methods);
    require(wanted.methods == NULL || strstr(methods, wanted.methods) != NULL, "%s %d runs as%s",
            label, (int)seed, methods);
    require(strstr(methods, "reference") == NULL, "%s %d runs as%s", label, (int)seed, methods);

    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        context_options options = {
            .batch_size = batch_size, .thread_count = 1, .kernels = testable_kernels(set)};
        float *actual = run_engine(engine, &options, input);
        require(is_close(actual, expected, count, wanted.rounding), "%s %d, %s: off by %g", label,
                (int)seed, options.kernels->name, relative_error(actual, expected, count));
        options.planned_thread_count = 2 + (int)(seed % 4);
        float *shared = run_engine(engine, &options, input);

        /* A float layer may take another method on more threads. */
        require(strstr(methods, " layer ") != NULL && wanted.rounding == ROUNDS_NOWHERE
                    ? is_close(shared, expected, count, ROUNDS_NOWHERE)
                    : memcmp(actual, shared, count * sizeof *actual) == 0,
                "%s %d, %s: threads matter", label, (int)seed, options.kernels->name);
        free(actual);
        free(shared);
    }
    pare_engine_free(engine);
    model_release(&net->model);
    free(input);
    free(expected);
    return macs;
}

/* Attention. */

typedef struct head_sizes {
    int64_t heads, queries, keys, depth, width;
    int chance; /* Of each quantizer. */
} head_sizes;

/* Biases for each head, a mask for each key, and one that is added in another shape, as Swin's. */
static graph_value *add_masks(sketch *net, graph_value *x, const head_sizes *sizes) {
    const int form = sketch_pick(net, 0, 5);
    if (form == 0 || form == 1) {
        const shape dims = SHAPE(sizes->heads, sizes->queries, sizes->keys);
        x = sketch_apply(net, &op_add, INPUTS(x, sketch_constant(net, "bias", dims, -1, 1)));
        x = quantized(net, x, sizes->chance, -6, 7);
    }
    if (form == 1) {
        x = reshape(net, x, SHAPE(-1, 1, sizes->heads, sizes->queries, sizes->keys));
        graph_value *mask = sketch_constant(net, "mask", SHAPE(sizes->queries, sizes->keys), -2, 0);
        x = reshape(net, sketch_apply(net, &op_add, INPUTS(mask, x)),
                    SHAPE(-1, sizes->heads, sizes->queries, sizes->keys));
    }
    if (form == 2) {
        graph_value *row = slice(net, slice(net, net->input, 1, 0, 1), 3, 0, 1);
        row = transpose(net, slice(net, row, 2, 0, sizes->keys), SHAPE(0, 1, 3, 2));
        row = graph_apply(net->model.graph, &op_identity, "row", INPUTS(row));
        assert_ok(node_infer(row->producer, &test_error));
        x = sketch_apply(net, &op_add, INPUTS(row, x));
    }
    if (form == 3) {
        x = sketch_apply(
            net, &op_mul,
            INPUTS(x, sketch_constant(net, "gain", SHAPE(sizes->heads, 1, 1), 0.5, 1.5)));
    }
    return x;
}

/* From [batch, heads, tokens, features], to the same. */
static graph_value *attend(sketch *net, graph_value *q, graph_value *k, graph_value *v,
                           const head_sizes *sizes) {
    const int chance = sizes->chance;
    const shape swap = SHAPE(0, 1, 3, 2);
    const float scale = 1 / sqrtf((float)sizes->depth);
    const int scaled = sketch_pick(net, 0, 2);
    q = quantized(net, scaled == 0 ? q : times(net, q, scaled == 1 ? scale : sqrtf(scale)), chance,
                  -2, 2);
    k = quantized(net, scaled == 2 ? times(net, k, sqrtf(scale)) : k, chance, -2, 3);
    v = quantized(net, v, chance, -3, 2);

    graph_value *x =
        sketch_pick(net, 0, 3) > 0
            ? sketch_apply(net, &op_matmul, INPUTS(q, transpose(net, k, swap)))
            : transpose(net, sketch_apply(net, &op_matmul, INPUTS(k, transpose(net, q, swap))),
                        swap);
    x = quantized(net, scaled == 0 ? times(net, x, scale) : x, chance / 2, -5, 6);
    x = apply_along(net, &op_softmax, -1, INPUTS(add_masks(net, x, sizes)));
    x = quantized(net, x, chance * 2 / 3, 0, MIN(8.0 / (double)sizes->keys, 1));
    if (sketch_pick(net, 0, 3) == 0) {
        graph_value *test = sketch_apply(net, &op_is_nan, INPUTS(x));
        x = sketch_apply(net, &op_where, INPUTS(test, number_of(net, 0), x));
        x = quantized(net, x, chance / 2, 0, MIN(6.0 / (double)sizes->keys, 1));
    }
    if (sketch_pick(net, 0, 3) > 0) {
        return sketch_apply(net, &op_matmul, INPUTS(x, v));
    }
    x = sketch_apply(net, &op_matmul, INPUTS(transpose(net, v, swap), transpose(net, x, swap)));
    return transpose(net, x, swap);
}

static head_sizes pick_sizes(uint64_t seed) {
    sketch dice = {.random = random_open(seed, "sizes", 0, 0)};
    const int longest = seed % 10 == 0 ? 300 : 40;
    return (head_sizes){.heads = sketch_pick(&dice, 1, 3),
                        .queries = sketch_pick(&dice, 1, seed % 10 == 1 ? 150 : 40),
                        .keys = sketch_pick(&dice, 2, longest),
                        .depth = sketch_pick(&dice, 1, seed % 10 == 2 ? 140 : 20),
                        .width = sketch_pick(&dice, 1, seed % 10 == 3 ? 140 : 20),
                        .chance = (int[]){0, 100, 100, 50}[seed % 4]};
}

/* One of Q, K and V out of [batch, 1, tokens, features], in the ways that exporters have. */
static graph_value *take_heads(sketch *net, graph_value *all, int64_t heads, int64_t tokens,
                               int64_t first, int64_t features) {
    graph_value *x = slice(net, pick(net, all, 1, 0), 2, first, first + heads * features);
    x = slice(net, x, 1, 0, tokens);
    if (sketch_pick(net, 0, 1)) {
        return transpose(net, reshape(net, x, SHAPE(0, 0, heads, features)), SHAPE(0, 2, 1, 3));
    }
    x = reshape(net, transpose(net, x, SHAPE(1, 0, 2)), SHAPE(tokens, -1, features));
    return reshape(net, transpose(net, x, SHAPE(1, 0, 2)), SHAPE(-1, heads, tokens, features));
}

static graph_value *attend_to_input(sketch *net, graph_value *all, const head_sizes *sizes) {
    const int64_t heads = sizes->heads;
    graph_value *q = take_heads(net, all, heads, sizes->queries, 0, sizes->depth);
    graph_value *k = take_heads(net, all, heads, sizes->keys, heads * sizes->depth, sizes->depth);
    graph_value *v =
        take_heads(net, all, heads, sizes->keys, 2 * heads * sizes->depth, sizes->width);
    graph_value *x = quantized(net, attend(net, q, k, v, sizes), sizes->chance / 3, -2, 2);
    return reshape(net, transpose(net, x, SHAPE(0, 2, 1, 3)), SHAPE(0, 0, -1));
}

static sketch sketch_tokens(uint64_t seed, const head_sizes *sizes) {
    return sketch_start(seed, 1, MAX(sizes->queries, sizes->keys),
                        sizes->heads * (2 * sizes->depth + sizes->width));
}

static void attention_is_one_layer_in_any_spelling(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 240; seed++) {
        const head_sizes sizes = pick_sizes(seed);
        sketch net = sketch_tokens(seed, &sizes);
        graph_value *x =
            attend_to_input(&net, quantized(&net, net.input, sizes.chance / 2, -1, 2), &sizes);
        if (seed % 5 == 0) {
            const shape row = SHAPE(sizes.heads * sizes.width);
            x = sketch_apply(&net, &op_mul,
                             INPUTS(x, sketch_constant(&net, "smooth", row, 0.5, 1)));
        }
        x = quantized(&net, x, sizes.chance, -1, 2);
        check_network("attention", seed, &net, x,
                      (expectation){" attention", one_layer_if(sizes.chance > 0)});
    }
}

/* Only the values and the output have quantizers. Some queries give whole runs of keys no weight.
 */
static void long_sequences_mix_bytes_as_the_graph_says(void **state) {
    (void)state;
    static const int64_t key_counts[] = {257, 258, 513, 1370};
    for (uint64_t seed = 0; seed < 2 * ARRAY_COUNT(key_counts); seed++) {
        const int64_t keys = key_counts[seed / 2];
        sketch net = sketch_start(seed, 2, keys, 8 + (int64_t)(seed % 2));
        graph_value *mask = sketch_constant(&net, "mask", SHAPE(21, keys), -6, 6);
        for (int64_t i = 0; i < 3 * keys; i++) {
            tensor_set(&mask->tensor, i, i % keys < keys - 2 ? -INFINITY : 0);
        }
        graph_value *x = sketch_apply(&net, &op_matmul,
                                      INPUTS(slice(&net, net.input, 2, 0, 21),
                                             transpose(&net, net.input, SHAPE(0, 1, 3, 2))));
        x = apply_along(&net, &op_softmax, -1,
                        INPUTS(sketch_apply(&net, &op_add, INPUTS(x, mask))));
        x = sketch_apply(&net, &op_matmul, INPUTS(x, quantized(&net, net.input, 100, -1, 2)));
        check_network("long", seed, &net, quantized(&net, x, 100, -1, 2),
                      (expectation){" attention", ROUNDS_IN_ONE_LAYER});
    }
}

/* As in YOLO11: the heads are channels of an image, between two convolutions. */
static void attention_works_within_channels_last_images(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 12; seed++) {
        const int64_t depth = 3 + (int64_t)seed;
        const head_sizes sizes = {2, 35, 35, depth, 2 * depth, 0};
        sketch net = sketch_start(seed, 1, 35, 1);
        graph_value *all =
            sketch_conv(&net, "qkv", reshape(&net, net.input, SHAPE(0, 1, 5, 7)), 8 * depth, 3);
        all = reshape(&net, all, SHAPE(0, 2, 4 * depth, 35));
        graph_value *parts[3];
        for (int64_t i = 0; i < 3; i++) {
            parts[i] = slice(&net, all, 2, i * depth, (i == 2 ? 4 : i + 1) * depth);
            parts[i] = transpose(&net, parts[i], SHAPE(0, 1, 3, 2));
        }
        graph_value *x = attend(&net, parts[0], parts[1], parts[2], &sizes);
        x = reshape(&net, transpose(&net, x, SHAPE(0, 1, 3, 2)), SHAPE(0, -1, 5, 7));
        check_network("image attention", seed, &net, sketch_conv(&net, "mix", x, 1, 1),
                      (expectation){" layer attention layer", ROUNDS_NOWHERE});
    }
}

static void a_query_that_sees_no_key_gives_zeros_behind_a_guard(void **state) {
    (void)state;
    sketch net = sketch_start(0, 2, 19, 5);
    graph_value *mask = sketch_constant(&net, "mask", SHAPE(19, 19), 0, 0);
    for (int64_t i = 0; i < 60; i++) {
        tensor_set(&mask->tensor, i * (i < 40 ? 1 : 5), -INFINITY);
    }
    graph_value *x = transpose(&net, net.input, SHAPE(0, 1, 3, 2));
    x = sketch_apply(&net, &op_add,
                     INPUTS(sketch_apply(&net, &op_matmul, INPUTS(net.input, x)), mask));
    x = apply_along(&net, &op_softmax, -1, INPUTS(x));
    graph_value *test = sketch_apply(&net, &op_is_nan, INPUTS(x));
    x = sketch_apply(&net, &op_where, INPUTS(test, number_of(&net, 0), x));
    check_network("guard", 0, &net, sketch_apply(&net, &op_matmul, INPUTS(x, net.input)),
                  (expectation){" attention", ROUNDS_NOWHERE});
}

/* It normalizes over the queries, so the weights of one query are no softmax. */
static void a_softmax_along_the_other_axis_is_no_attention(void **state) {
    (void)state;
    sketch net = sketch_start(0, 2, 11, 5);
    graph_value *x = transpose(&net, net.input, SHAPE(0, 1, 3, 2));
    x = apply_along(&net, &op_softmax, 2,
                    INPUTS(sketch_apply(&net, &op_matmul, INPUTS(net.input, x))));
    check_network("other axis", 0, &net, sketch_apply(&net, &op_matmul, INPUTS(x, net.input)),
                  (expectation){" matmul softmax matmul", ROUNDS_NOWHERE});
}

/* bf16 keeps 8 bits of each factor. */
static void attention_uses_bfloat16_where_allowed(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 40; seed += 4) {
        const head_sizes sizes = pick_sizes(seed);
        sketch net = sketch_tokens(seed, &sizes);
        graph_add_output(net.model.graph, attend_to_input(&net, net.input, &sizes));
        size_t count;
        float *input = random_input(&net.model, 2, seed);
        float *expected = run_reference(&net.model, 2, input, &count);
        pare_engine *engine;
        assert_ok(compile_model(&net.model, &(compile_options){.allows_bfloat16 = true}, &engine,
                                &test_error));
        float *actual = run_engine(
            engine, &(context_options){.batch_size = 2, .kernels = &kernels_wide}, input);
        const double difference = relative_error(actual, expected, count);
        require(difference > 1e-4 && difference < 0.02, "%d: off by %g", (int)seed, difference);
        pare_engine_free(engine);
        model_release(&net.model);
        free(actual);
        free(input);
        free(expected);
    }
}

/* Its parts. */

static void products_of_computed_matrices_agree(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 90; seed++) {
        const head_sizes sizes = pick_sizes(seed);
        const int64_t side = MAX(MAX(sizes.keys, sizes.queries), sizes.depth);
        sketch net = sketch_start(seed, 3, side, side);
        const int64_t lengths[] = {sizes.keys, sizes.depth, sizes.queries};
        graph_value *factors[2];
        for (int i = 0; i < 2; i++) {
            graph_value *x = quantized(&net, net.input, sizes.chance / 2, -1, 2);
            x = sketch_pick(&net, 0, 1) ? transpose(&net, x, SHAPE(0, 1, 3, 2)) : x;
            x = slice(&net, slice(&net, x, 2, 0, lengths[i]), 3, side - lengths[i + 1], side);
            x = sketch_pick(&net, 0, 2) == 0 ? slice(&net, x, 1, 1, 2) : x;
            factors[i] = quantized(&net, x, sizes.chance, -1, 1 + i);
        }
        if (seed % 7 == 0) {
            factors[1] = pick(&net, pick(&net, pick(&net, factors[1], 0, 0), 0, 0), 1, 0);
        }
        graph_value *x = sketch_apply(&net, &op_matmul, factors, 2);
        if (seed % 7 != 0 && sketch_pick(&net, 0, 1)) {
            x = transpose(&net, x, SHAPE(0, 3, 1, 2));
        }
        x = quantized(&net, x, sizes.chance / 2, -3, 3 + (double)sizes.depth / 2);
        check_network("product", seed, &net, x,
                      (expectation){" matmul", one_layer_if(sizes.chance > 0)});
    }
}

static void softmax_agrees_along_every_axis(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 96; seed++) {
        const head_sizes sizes = pick_sizes(seed);
        const int chance = seed / 4 % 3 == 0 ? 70 : 0;
        sketch net = sketch_start(seed, sizes.depth, sizes.heads, sizes.keys);
        graph_value *x = seed % 3 == 0 ? sketch_conv(&net, "layer", net.input, 5, 1) : net.input;
        x = quantized(&net, times(&net, x, seed % 5 == 0 ? 60 : 2), chance, -3, 5);
        x = sketch_pick(&net, 0, 1) ? transpose(&net, x, SHAPE(0, 2, 1, 3)) : x;
        const bool takes_log = seed / 4 % 3 == 1;
        x = apply_along(&net, takes_log ? &op_log_softmax : &op_softmax, 1 + (int)(seed % 4 % 3),
                        INPUTS(x));
        x = quantized(&net, x, chance, 0, 1);
        if (chance == 0 && sketch_pick(&net, 0, 1)) {
            x = sketch_conv(&net, "after", x, 3, 1);
        }
        check_network("softmax", seed, &net, x,
                      (expectation){" softmax", one_layer_if(chance > 0)});
    }
}

/* Layer normalization. */

static graph_value *mean_along(sketch *net, graph_value *x, shape axes) {
    return sketch_apply(net, &op_reduce_mean, INPUTS(x, list_of(net, axes)));
}

static graph_value *spell_out_norm(sketch *net, graph_value *x, shape axes, bool centers) {
    graph_value *mean = centers ? mean_along(net, x, axes) : NULL;
    graph_value *centered = centers ? sketch_apply(net, &op_sub, INPUTS(x, mean)) : x;
    graph_value *squares = sketch_pick(net, 0, 1)
                               ? sketch_apply(net, &op_pow, INPUTS(centered, number_of(net, 2)))
                               : sketch_apply(net, &op_mul, INPUTS(centered, centered));
    graph_value *raised =
        sketch_apply(net, &op_add, INPUTS(mean_along(net, squares, axes), number_of(net, 0.01F)));
    graph_value *root = sketch_apply(net, &op_sqrt, INPUTS(raised));
    if (centers && sketch_pick(net, 0, 1)) {
        centered = sketch_apply(net, &op_sub, INPUTS(x, mean));
    }
    graph_value *const inverses[] = {
        sketch_apply(net, &op_reciprocal, INPUTS(root)),
        sketch_apply(net, &op_div, INPUTS(number_of(net, 1), root)),
        sketch_apply(net, &op_pow, INPUTS(raised, number_of(net, -0.5F)))};
    const int form = sketch_pick(net, 0, 3);
    return form == 3 ? sketch_apply(net, &op_div, INPUTS(centered, root))
                     : sketch_apply(net, &op_mul, INPUTS(inverses[form], centered));
}

static void layer_norm_agrees_in_any_spelling(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 80; seed++) {
        const head_sizes sizes = pick_sizes(seed);
        const int64_t width = sizes.keys + 2;
        const int form = (int)(seed / 4 % 5);
        sketch net = sketch_start(seed, sizes.depth + 2, sizes.queries, width);
        graph_value *x = quantized(&net, net.input, sizes.chance, -1, 2);
        const shape row = form == 1   ? SHAPE(sizes.depth + 2, 1, 1)
                          : form == 2 ? SHAPE(sizes.queries, width)
                                      : SHAPE(width);
        graph_value *scales = sketch_constant(&net, "scales", row, 0.5, 1.5);
        graph_value *biases = sketch_constant(&net, "biases", row, -1, 1);
        if (form == 0 || (form == 2 && seed % 2 == 0)) {
            x = apply_along(&net, &op_layer_normalization, -row.rank, INPUTS(x, scales, biases));
        } else {
            const shape axes = form == 1 ? SHAPE(1) : form == 2 ? SHAPE(2, 3) : SHAPE(-1);
            x = sketch_apply(&net, &op_mul,
                             INPUTS(scales, spell_out_norm(&net, x, axes, form != 3)));
            x = form == 3 ? x : sketch_apply(&net, &op_add, INPUTS(x, biases));
        }
        x = quantized(&net, seed % 7 == 0 ? sketch_relu(&net, x) : x, sizes.chance, -3, 4);
        check_network("norm", seed, &net, x,
                      (expectation){" layer_norm", one_layer_if(sizes.chance > 0)});
    }
}

static graph_value *layer_norm(sketch *net, graph_value *x) {
    const shape row = SHAPE(shape_row_length(&x->tensor.shape));
    return sketch_apply(net, &op_layer_normalization,
                        INPUTS(x, sketch_constant(net, "scales", row, 0.5, 1.5),
                               sketch_constant(net, "biases", row, -1, 1)));
}

/* The first sum has two normalizations, and a dense layer makes the second. */
static void layer_norm_takes_in_a_sum_that_no_layer_makes(void **state) {
    (void)state;
    sketch net = sketch_start(0, 2, 37, 21);
    graph_value *sum = sketch_apply(
        &net, &op_add, INPUTS(pick(&net, net.input, 1, 0), pick(&net, net.input, 1, 1)));
    graph_value *x = dense(&net, layer_norm(&net, sum), 21);
    x = layer_norm(&net, sketch_apply(&net, &op_add, INPUTS(x, sum)));
    x = sketch_apply(&net, &op_mul, INPUTS(x, layer_norm(&net, sum)));
    check_network(
        "sums", 1, &net, x,
        (expectation){"copy layer_norm layer layer_norm layer_norm multiply", ROUNDS_NOWHERE});
}

/* Whole blocks. */

/* Weights of int8, with one scale or one for each filter, where `chance` is not 0. */
static graph_value *projected(sketch *net, graph_value *x, int64_t outputs, int chance) {
    if (chance == 0) {
        return dense(net, x, outputs);
    }
    const int64_t inputs = shape_row_length(&x->tensor.shape);
    graph_value *stored =
        graph_add_constant(net->model.graph, "w", PARE_INT8, SHAPE(inputs, outputs), NULL);
    for (int64_t i = 0; i < inputs * outputs; i++) {
        tensor_set_integer(&stored->tensor, i, sketch_pick(net, -127, 127));
    }
    const double step = 1 / sqrt((double)inputs) / 127;
    graph_value *scales = sketch_constant(
        net, "s", sketch_pick(net, 0, 1) ? SHAPE(outputs) : (shape){0}, step / 2, step);
    x = sketch_apply(net, &op_matmul,
                     INPUTS(x, apply_along(net, &op_dequantize_linear, 1, INPUTS(stored, scales))));
    x = quantized(net, x, chance == 100 ? ALWAYS_WIDE : 0, -3, 3);
    return sketch_apply(net, &op_add, INPUTS(sketch_constant(net, "b", SHAPE(outputs), -1, 1), x));
}

/* As torch.nn.MultiheadAttention has it, the batch may come after the tokens, and the two may be
 * one axis of the projection's rows. */
static graph_value *merge_heads(sketch *net, graph_value *x, int64_t tokens, int64_t width,
                                int chance) {
    const bool has_tokens_first = sketch_pick(net, 0, 1);
    x = transpose(net, x, has_tokens_first ? SHAPE(2, 0, 1, 3) : SHAPE(0, 2, 1, 3));
    const shape apart = has_tokens_first ? SHAPE(tokens, -1, width) : SHAPE(-1, tokens, width);
    x = reshape(net, x, sketch_pick(net, 0, 1) ? SHAPE(-1, width) : apart);
    x = reshape(net, projected(net, quantized(net, x, chance > 0 ? 100 : 0, -2, 2), width, chance),
                apart);
    return has_tokens_first ? transpose(net, x, SHAPE(1, 0, 2)) : x;
}

/* One block of a ViT on [batch, tokens, heads * depth]. A chance of 100 has ONNX Runtime's
 * quantizers around the dense layers, and a lesser one has them on their inputs alone. */
static graph_value *encoder_block(sketch *net, graph_value *x, const head_sizes *sizes) {
    const int64_t width = sizes->heads * sizes->depth;
    const int before = sizes->chance > 0 ? 100 : 0;
    graph_value *normal = quantized(net, layer_norm(net, x), before, -4, 4);
    graph_value *parts[3];
    for (size_t i = 0; i < 3; i++) {
        graph_value *own = projected(net, normal, width, sizes->chance);
        own = reshape(net, quantized(net, own, sizes->chance == 100 ? ALWAYS_WIDE : 0, -4, 4),
                      SHAPE(0, 0, sizes->heads, sizes->depth));
        parts[i] = transpose(net, own, SHAPE(0, 2, 1, 3));
    }
    graph_value *mixed = attend(net, parts[0], parts[1], parts[2], sizes);
    x = sketch_apply(net, &op_add,
                     INPUTS(x, merge_heads(net, mixed, sizes->queries, width, sizes->chance)));

    graph_value *y =
        sketch_pick(net, 0, 1) ? layer_norm(net, x) : spell_out_norm(net, x, SHAPE(-1), false);
    y = projected(net, quantized(net, y, before, -4, 4), 2 * width, sizes->chance);
    graph_value *gate = sketch_apply(net, &op_sigmoid, INPUTS(slice(net, y, 2, 0, width)));
    y = sketch_apply(net, &op_mul, INPUTS(gate, slice(net, y, 2, width, 2 * width)));
    y = projected(net, quantized(net, y, before, -2, 2), width, sizes->chance);
    return sketch_apply(net, &op_add, INPUTS(y, x));
}

static head_sizes pick_block_sizes(uint64_t seed) {
    head_sizes sizes = pick_sizes(seed);
    sizes.queries = sizes.keys = 6 + sizes.keys % 40;
    sizes.depth = sizes.width = 3 + sizes.depth % 20;
    return sizes;
}

static void tokens_that_no_output_reads_are_not_computed(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 100; seed++) {
        const head_sizes sizes = pick_block_sizes(seed);
        const int64_t tokens = sizes.queries;
        const int64_t width = sizes.heads * sizes.depth;
        sketch net = sketch_start(seed, 1, tokens, width);
        graph_value *all =
            encoder_block(&net, reshape(&net, net.input, SHAPE(0, tokens, width)), &sizes);

        const int64_t first = sketch_pick(&net, 0, (int)tokens - 3);
        const int64_t kept[] = {1, 3, 2, tokens, tokens};
        graph_value *const outputs[] = {
            pick(&net, all, 1, first - tokens), slice(&net, all, 1, first, first + 3),
            sketch_apply(&net, &op_sub,
                         INPUTS(pick(&net, all, 1, first + 1), pick(&net, all, 1, first))),
            slice(&net, all, 1, 1, tokens),
            sketch_apply(&net, &op_sub,
                         INPUTS(slice(&net, all, 1, 0, 1), mean_along(&net, all, SHAPE(1))))};
        const int64_t macs =
            check_network("tokens", seed, &net, outputs[seed % 5],
                          (expectation){" attention", many_layers_if(sizes.chance > 0)});

        /* Queries, keys and values are made for all, or the queries only for those that are kept.
         */
        const int64_t rest = kept[seed % 5] * width * (2 * tokens + 4 * width);
        const int64_t batch_size = 1 + (int64_t)(seed % 3);
        require(macs == batch_size * (rest + 3 * tokens * width * width) ||
                    macs == batch_size * (rest + (2 * tokens + kept[seed % 5]) * width * width),
                "%d takes %d multiplications", (int)seed, (int)macs);
    }
}

static void queries_keys_and_values_are_one_product(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        head_sizes sizes = pick_block_sizes(seed);
        const int64_t width = sizes.heads * sizes.depth;
        sketch net = sketch_start(seed, 1, sizes.queries, width);
        graph_value *x = reshape(&net, net.input, SHAPE(0, sizes.queries, width));
        x = encoder_block(&net, x, &sizes);

        /* A mask that is cut from the input may need a copy. */
        const char *start = graph_find_value(net.model.graph, "row") == NULL
                                ? " layer_norm layer attention"
                                : " attention";
        check_network("projections", seed, &net, x,
                      (expectation){start, many_layers_if(sizes.chance > 0)});
    }
}

/* Decoders. */

static graph_value *upsample(sketch *net, graph_value *x, int64_t height, int64_t width) {
    static const char *const modes[] = {"nearest", "linear", "cubic"};
    const shape *dims = &x->tensor.shape;
    graph *network = net->model.graph;
    graph_value *output;
    if (sketch_pick(net, 0, 1)) {
        graph_value *front = slice(net, sketch_apply(net, &op_shape, INPUTS(x)), 0, 0, 2);
        graph_value *sizes =
            apply_along(net, &op_concat, 0, INPUTS(front, list_of(net, SHAPE(height, width))));
        output = graph_apply(network, &op_resize, "resize", INPUTS(x, NULL, NULL, sizes));
    } else {
        const float scales[] = {1, 1, (float)height / (float)dims->dims[2],
                                (float)width / (float)dims->dims[3]};
        output = graph_apply(
            network, &op_resize, "resize",
            INPUTS(x, NULL, graph_add_constant(network, "scales", PARE_FLOAT32, SHAPE(4), scales)));
    }
    node_set_text(network, output->producer, "mode", modes[sketch_pick(net, 0, 2)]);
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

/* As in SegFormer's head, where dense layers make the parts, and in YOLO's neck. */
static void a_pointwise_layer_goes_before_upsampling(void **state) {
    (void)state;
    const int64_t wide = 64;
    for (uint64_t seed = 0; seed < 30; seed++) {
        sketch net = sketch_start(seed, 3, 4, 8);
        const int64_t filters = seed % 2 == 0 ? wide : 7;
        graph_value *parts[3];
        const size_t count = (size_t)sketch_pick(&net, 1, 3);
        int64_t macs = 0;
        for (size_t i = 0; i < count; i++) {
            const int form = i == count / 2 ? sketch_pick(&net, 0, 1) : sketch_pick(&net, 0, 2);
            const int64_t rows = form == 2 ? 4 : 2;
            graph_value *x = slice(&net, slice(&net, net.input, 2, 0, rows), 3, 0, 2 * rows);
            const int64_t pixels = 2 * rows * rows;
            if (form == 0) {
                x = dense(&net, transpose(&net, reshape(&net, x, SHAPE(0, 3, -1)), SHAPE(0, 2, 1)),
                          wide);
                x = reshape(&net, transpose(&net, x, SHAPE(0, 2, 1)),
                            SHAPE(0, wide, rows, 2 * rows));
            } else {
                x = sketch_relu(&net, sketch_conv(&net, "part", x, wide, 1));
            }
            parts[i] = form == 2 ? x : upsample(&net, x, 4, 8);
            macs += pixels * wide * (3 + (form == 0 && filters == wide ? 0 : filters));
        }
        graph_value *x = count == 1 ? parts[0] : apply_along(&net, &op_concat, 1, parts, count);
        x = sketch_conv(&net, "fuse", x, filters, 1);
        const int64_t planned = check_network(
            "upsampling", seed, &net, seed % 4 < 2 ? sketch_relu(&net, x) : x, (expectation){0});
        require(planned == macs * (1 + (int64_t)(seed % 3)), "%d takes %d multiplications",
                (int)seed, (int)planned);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_is_one_layer_in_any_spelling),
        cmocka_unit_test(long_sequences_mix_bytes_as_the_graph_says),
        cmocka_unit_test(attention_works_within_channels_last_images),
        cmocka_unit_test(a_query_that_sees_no_key_gives_zeros_behind_a_guard),
        cmocka_unit_test(a_softmax_along_the_other_axis_is_no_attention),
        cmocka_unit_test(attention_uses_bfloat16_where_allowed),
        cmocka_unit_test(products_of_computed_matrices_agree),
        cmocka_unit_test(softmax_agrees_along_every_axis),
        cmocka_unit_test(layer_norm_agrees_in_any_spelling),
        cmocka_unit_test(layer_norm_takes_in_a_sum_that_no_layer_makes),
        cmocka_unit_test(tokens_that_no_output_reads_are_not_computed),
        cmocka_unit_test(queries_keys_and_values_are_one_product),
        cmocka_unit_test(a_pointwise_layer_goes_before_upsampling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
