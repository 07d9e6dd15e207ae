/* Chains of moves, views and slices against the reference operators, and the copies they spare. */
#include "fuse/moves.h"
#include "ops/infer.h"
#include "runtime/engine.h"
#include "support/check.h"
#include "support/random_network.h"
#include "support/wide_kernels.h"

#include <stdlib.h>
#include <string.h>

#define RANDOM_GRAPH_COUNT 600
#define POOL_LIMIT 64
#define ELEMENT_LIMIT 30000

#define LIST(net, ...)                                                                             \
    integers(net, (int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

static sketch start_with(uint64_t seed, shape dims) {
    sketch net = {.model.graph = graph_create(), .random = random_open(seed, "moves", 0, 0)};
    net.input = graph_add_input(net.model.graph, "input", PARE_FLOAT32, dims);
    assert_ok(model_infer(&net.model, (int)dims.dims[0], &test_error));
    return net;
}

static graph_value *integers(sketch *net, const int64_t *values, size_t count) {
    return graph_add_constant(net->model.graph, "list", PARE_INT64, SHAPE((int64_t)count), values);
}

static graph_value *with_attribute(sketch *net, const op_def *op, graph_value *const *inputs,
                                   size_t count, const char *name, int64_t value) {
    graph_value *output = graph_apply(net->model.graph, op, op->name, inputs, count);
    node_set_int(net->model.graph, output->producer, name, value);
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

static graph_value *reshape(sketch *net, graph_value *input, shape dims) {
    return sketch_apply(net, &op_reshape, INPUTS(input, integers(net, dims.dims, dims.rank)));
}

static graph_value *transpose(sketch *net, graph_value *input, shape order) {
    graph_value *output = graph_apply(net->model.graph, &op_transpose, "transpose", INPUTS(input));
    node_set_ints(net->model.graph, output->producer, "perm", order.dims, (size_t)order.rank);
    assert_ok(node_infer(output->producer, &test_error));
    return output;
}

static graph_value *slice(sketch *net, graph_value *input, int axis, int64_t start, int64_t end,
                          int64_t step) {
    return sketch_apply(
        net, &op_slice,
        INPUTS(input, LIST(net, start), LIST(net, end), LIST(net, axis), LIST(net, step)));
}

static graph_value *concat(sketch *net, int axis, graph_value *const *inputs, size_t count) {
    return with_attribute(net, &op_concat, inputs, count, "axis", axis);
}

static graph_value *roll(sketch *net, graph_value *input, int axis, int64_t shift) {
    return concat(
        net, axis,
        INPUTS(slice(net, input, axis, shift, INT32_MAX, 1), slice(net, input, axis, 0, shift, 1)));
}

/* The two parts. */
static graph_value **split(sketch *net, graph_value *input, int axis, int64_t first_size) {
    graph *network = net->model.graph;
    graph_value *sizes = LIST(net, first_size, input->tensor.shape.dims[axis] - first_size);
    graph_node *node = graph_apply(network, &op_split, "split", INPUTS(input, sizes))->producer;
    node_add_output(network, node, graph_add_value(network, "rest"));
    node_set_int(network, node, "axis", axis);
    assert_ok(node_infer(node, &test_error));
    return node->outputs;
}

static graph_value *shuffle(sketch *net, graph_value *image, int64_t groups) {
    const shape whole = image->tensor.shape;
    const int64_t *dims = whole.dims;
    graph_value *cut =
        reshape(net, image, SHAPE(dims[0], groups, dims[1] / groups, dims[2], dims[3]));
    return reshape(net, transpose(net, cut, SHAPE(0, 2, 1, 3, 4)), whole);
}

static graph_value *focus(sketch *net, graph_value *image) {
    graph_value *parts[4];
    for (int i = 0; i < 4; i++) {
        parts[i] = slice(net, slice(net, image, 2, i % 2, INT32_MAX, 2), 3, i / 2, INT32_MAX, 2);
    }
    return concat(net, 1, parts, 4);
}

static graph_value *quantize(sketch *net, graph_value *floats) {
    graph *network = net->model.graph;
    graph_value *scale =
        graph_add_constant(network, "s", PARE_FLOAT32, (shape){0}, &(float){0.02F});
    graph_value *zero = graph_add_constant(network, "z", PARE_UINT8, (shape){0}, &(uint8_t){120});
    return sketch_apply(net, &op_quantize_linear, INPUTS(floats, scale, zero));
}

static graph_value *upsample(sketch *net, graph_value *image) {
    graph_value *scales = graph_add_constant(net->model.graph, "scales", PARE_FLOAT32, SHAPE(4),
                                             (float[]){1, 1, 2, 2});
    return sketch_apply(net, &op_resize, INPUTS(image, NULL, scales));
}

static graph_value *max_pool(sketch *net, graph_value *image) {
    const window_axis axis = {
        .kernel = 3, .stride = 1, .dilation = 1, .pad_begin = 1, .pad_end = 1};
    return sketch_window(net, &op_max_pool, image, 0, 1, (window){axis, axis});
}

/* Deals the prime factors of the count, in their order or at random, to some axes. */
static shape random_shape_like(sketch *net, const shape *old) {
    shape dims = {.rank = sketch_pick(net, 0, 1) == 0 ? 4 : sketch_pick(net, 1, 6)};
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] = 1;
    }
    const bool keeps_order = sketch_pick(net, 0, 3) != 0;
    for (int i = 0, axis = 0; i < old->rank; i++) {
        for (int64_t left = old->dims[i], factor = 2; left > 1; factor += left % factor != 0) {
            if (left % factor == 0) {
                left /= factor;
                axis = keeps_order ? MIN(axis + (sketch_pick(net, 0, 1) == 0), dims.rank - 1)
                                   : sketch_pick(net, 0, dims.rank - 1);
                dims.dims[axis] *= factor;
            }
        }
    }
    return dims;
}

static shape random_order(sketch *net, int rank) {
    shape order = {.rank = rank};
    for (int i = 0; i < rank; i++) {
        const int other = sketch_pick(net, 0, 1) == 0 ? i : sketch_pick(net, 0, i);
        order.dims[i] = order.dims[other];
        order.dims[other] = i;
    }
    return order;
}

/* The tensors that a random graph has so far. */
typedef struct value_pool {
    graph_value *values[POOL_LIMIT];
    int count;
} value_pool;

static graph_value *random_concat(sketch *net, const value_pool *pool, graph_value *input,
                                  int axis) {
    graph_value *parts[POOL_LIMIT + 1];
    size_t count = 0;
    for (int i = 0; i < pool->count; i++) {
        shape dims = pool->values[i]->tensor.shape;
        dims.dims[axis] = input->tensor.shape.dims[axis];
        if (shape_equal(&dims, &input->tensor.shape) && sketch_pick(net, 0, 3) != 0) {
            parts[count++] = pool->values[i];
        }
    }
    if (count < 2) {
        parts[count++] = input;
    }
    return concat(net, axis, parts, count);
}

static graph_value *random_pad(sketch *net, graph_value *input) {
    const shape *dims = &input->tensor.shape;
    int64_t amounts[2 * RANK_LIMIT];
    for (int i = 0; i < 2 * dims->rank; i++) {
        const int least = dims->dims[i % dims->rank] > 2 ? -1 : 0;
        amounts[i] = sketch_pick(net, 0, 2) == 0 ? sketch_pick(net, least, 2) : 0;
    }
    graph_value *fill =
        graph_add_constant(net->model.graph, "fill", input->tensor.type, (shape){0}, NULL);
    tensor_set(&fill->tensor, 0, 3);
    return sketch_apply(
        net, &op_pad,
        (graph_value *[]){input, integers(net, amounts, 2 * (size_t)dims->rank), fill},
        (size_t)sketch_pick(net, 2, 3));
}

/* Layers that read and write channels-last images. NULL where the one drawn does not fit. */
static graph_value *random_image_step(sketch *net, graph_value *image) {
    const int64_t *dims = image->tensor.shape.dims;
    const bool is_float = image->tensor.type == PARE_FLOAT32;
    const bool has_even_sides = dims[2] % 2 == 0 && dims[3] % 2 == 0;
    switch (sketch_pick(net, 0, 8)) {
    case 0:
        return dims[1] % 2 == 0 ? shuffle(net, image, dims[1] % 3 == 0 ? 3 : 2) : NULL;
    case 1:
        return has_even_sides ? focus(net, image) : NULL;
    case 2:
        return has_even_sides
                   ? with_attribute(net, &op_space_to_depth, INPUTS(image), "blocksize", 2)
                   : NULL;
    case 3:
        return dims[1] % 4 == 0
                   ? with_attribute(net, &op_depth_to_space, INPUTS(image), "blocksize", 2)
                   : NULL;
    case 4:
        return is_float ? sketch_apply(net, &op_add, INPUTS(image, max_pool(net, image))) : NULL;
    case 5:
        return max_pool(net, image);
    default:
        return is_float && dims[1] < 100 ? sketch_conv(net, "conv", image, sketch_pick(net, 1, 18),
                                                       2 * sketch_pick(net, 0, 1) + 1)
                                         : max_pool(net, image);
    }
}

static graph_value *random_step(sketch *net, value_pool *pool, graph_value *input,
                                bool keeps_images) {
    shape dims = input->tensor.shape;
    const int axis = keeps_images ? 1 : sketch_pick(net, 0, dims.rank - 1);
    const int size = (int)dims.dims[axis];
    const int middle = sketch_pick(net, MIN(size - 1, 1), size - 1);
    switch (sketch_pick(net, keeps_images ? 8 : 0, 15)) {
    case 0:
    case 1:
        return reshape(net, input, random_shape_like(net, &dims));
    case 2:
    case 3:
        return transpose(net, input, random_order(net, dims.rank));
    case 4:
        return sketch_pick(net, 0, 1) == 0
                   ? slice(net, input, axis, middle / 2, size, sketch_pick(net, 1, 3))
                   : slice(net, input, axis, middle, INT32_MIN, -sketch_pick(net, 1, 2));
    case 5:
        return sketch_pick(net, 0, 1) == 0 ? random_pad(net, input)
                                           : roll(net, input, axis, middle);
    case 6:
        return with_attribute(net, &op_gather, INPUTS(input, LIST(net, -1 - middle)), "axis", axis);
    case 7:
        for (int i = 0; i < dims.rank; i++) {
            dims.dims[i] = i == axis ? 2 : 1;
        }
        return sketch_apply(net, size == 1 ? &op_expand : &op_tile,
                            INPUTS(input, integers(net, dims.dims, dims.rank)));
    case 8:
    case 9:
        return random_concat(net, pool, input, axis);
    case 10:
        if (middle > 0) {
            graph_value **parts = split(net, input, axis, middle);
            pool->values[pool->count++] = parts[0];
            return parts[1];
        }
        return NULL;
    case 11:
        return input->tensor.type == PARE_FLOAT32 ? sketch_apply(net, &op_tanh, INPUTS(input))
                                                  : NULL;
    default:
        return dims.rank == 4 ? random_image_step(net, input) : NULL;
    }
}

/* A third are of bytes, and half only split and join the channels of images. */
static sketch random_graph(uint64_t seed) {
    random_stream sizes = random_open(seed, "sizes", 0, 0);
    const bool is_bytes = seed % 3 == 0;
    sketch net = start_with(
        seed, SHAPE(1 + (int64_t)(random_below(&sizes, 3) / 2),
                    (is_bytes ? 12 : 3) * (1 + (int64_t)random_below(&sizes, 5)),
                    1 + (int64_t)random_below(&sizes, 8), 1 + (int64_t)random_below(&sizes, 12)));
    value_pool pool = {{is_bytes ? quantize(&net, net.input) : net.input}, 1};
    for (int left = sketch_pick(&net, 2, 16); left > 0; left--) {
        const int back = sketch_pick(&net, 0, 3) == 0 ? sketch_pick(&net, 1, pool.count) : 1;
        graph_value *made = random_step(&net, &pool, pool.values[pool.count - back], seed % 2 == 0);
        if (made != NULL && shape_count(&made->tensor.shape) <= ELEMENT_LIMIT) {
            pool.values[pool.count++] = made;
        }
    }
    for (int i = 0; i < pool.count; i++) {
        if (i + 1 == pool.count || sketch_pick(&net, 0, 7) == 0) {
            graph_add_output(net.model.graph, pool.values[i]);
        }
    }
    return net;
}

static void compare_outputs(const graph *expected, const pare_context *context, const char *label,
                            uint64_t seed) {
    for (size_t i = 0; i < expected->output_count; i++) {
        const tensor *wanted = &expected->outputs[i]->tensor;
        const pare_tensor *actual = pare_context_output(context, i);
        require(memcmp(actual->data, wanted->data, tensor_bytes(wanted)) == 0 ||
                    (wanted->type == PARE_FLOAT32 &&
                     relative_error(actual->data, wanted->data, actual->element_count) < 5e-5),
                "%s %d, %s: output %zu differs", label, (int)seed, context_kernels(context)->name,
                i);
    }
}

/* Returns how many copies and reorders a run takes, and releases the model. */
static size_t check_against_reference(sketch *net, const char *label, uint64_t seed) {
    const int batch_size = (int)net->input->tensor.shape.dims[0];
    pare_engine *engine;
    assert_ok(compile_model(&net->model, &(compile_options){0}, &engine, &test_error));
    float *input = random_input(&net->model, batch_size, seed);
    assert_ok(graph_evaluate(net->model.graph, (const void *[]){input}, &test_error));
    size_t copy_count = 0;
    for (size_t set = 0; testable_kernels(set) != NULL; set++) {
        const bool is_first = set == 0;
        const context_options options = {.batch_size = batch_size,
                                         .thread_count = 1,
                                         .planned_thread_count = 1 + (int)((seed + set) % 3),
                                         .method = seed % 5 == 1 ? "winograd4" : "direct",
                                         .kernels = testable_kernels(set),
                                         .strips = is_first ? STRIPS_NEVER : STRIPS_ALWAYS};
        pare_context *context;
        assert_ok(context_create(engine, &options, &context, &test_error));
        for (int run = 0; run < 2; run++) {
            assert_ok(pare_context_run_on(context, (const void *[]){input}, &test_error));
            compare_outputs(net->model.graph, context, label, seed);
        }
        for (size_t i = 0; i < context_operation_count(context) && is_first; i++) {
            const char *method = context_operation(context, i)->method;
            copy_count += strcmp(method, "copy") == 0 || strcmp(method, "reorder") == 0;
        }
        pare_context_free(context);
    }
    free(input);
    pare_engine_free(engine);
    model_release(&net->model);
    return copy_count;
}

static void random_moves_agree_with_the_reference(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < RANDOM_GRAPH_COUNT; seed++) {
        sketch net = random_graph(seed);
        check_against_reference(&net, "graph", seed);
    }
}

/* A quantizer with a scale for each index of some axis, or factors along it and a plain one. The
 * factors are powers of two, so that no order of the steps rounds differently. */
static graph_value *quantize_along_any_axis(sketch *net, graph_value *floats) {
    graph *network = net->model.graph;
    const shape *dims = &floats->tensor.shape;
    const int axis = sketch_pick(net, 0, dims->rank - 1);
    const bool has_factors = sketch_pick(net, 0, 1) == 0;
    shape own = {.rank = has_factors ? dims->rank - axis : 1};
    for (int i = 0; i < own.rank; i++) {
        own.dims[i] = i == 0 ? dims->dims[axis] : 1;
    }
    graph_value *numbers = graph_add_constant(network, "numbers", PARE_FLOAT32, own, NULL);
    graph_value *zeros = graph_add_constant(network, "zeros", PARE_UINT8, own, NULL);
    for (int64_t i = 0; i < own.dims[0]; i++) {
        tensor_set(&numbers->tensor, i, (has_factors ? 2.0 : 0.05) / (1 << sketch_pick(net, 0, 3)));
        tensor_set(&zeros->tensor, i, sketch_pick(net, 100, 150));
    }
    return has_factors ? quantize(net, sketch_apply(net, &op_mul, INPUTS(floats, numbers)))
                       : with_attribute(net, &op_quantize_linear, INPUTS(floats, numbers, zeros),
                                        "axis", axis);
}

static void channel_scales_follow_their_axis(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < RANDOM_GRAPH_COUNT / 2; seed++) {
        sketch net = start_with(seed, SHAPE(2, 4, 4, 6));
        graph_value *value = net.input;
        for (int left = sketch_pick(&net, 1, 4); left > 0; left--) {
            const shape *dims = &value->tensor.shape;
            const int axis = sketch_pick(&net, 0, dims->rank - 1);
            const int choice = sketch_pick(&net, 0, 2);
            value = choice == 0   ? reshape(&net, value, random_shape_like(&net, dims))
                    : choice == 1 ? transpose(&net, value, random_order(&net, dims->rank))
                                  : roll(&net, value, axis, dims->dims[axis] / 2);
        }
        if (value->tensor.shape.rank == 4 && seed % 2 == 0) {
            value = upsample(&net, value);
        }
        graph_add_output(net.model.graph, quantize_along_any_axis(&net, value));
        check_against_reference(&net, "quantizer", seed);
    }
}

/* The blocks of well-known networks. Each reads an image of 16 channels and 12 x 8 pixels. */

static graph_value *pointwise(sketch *net, graph_value *image, int64_t filters) {
    return sketch_relu(net, sketch_conv(net, "pointwise", image, filters, 1));
}

static graph_value *yolo_c2f(sketch *net, graph_value *image) {
    graph_value **halves = split(net, pointwise(net, image, 32), 1, 16);
    graph_value *inner = sketch_relu(net, sketch_conv(net, "inner", halves[1], 16, 3));
    graph_value *sum = sketch_apply(net, &op_add, INPUTS(halves[1], inner));
    return concat(net, 1, INPUTS(halves[0], halves[1], sum));
}

static graph_value *yolo_sppf(sketch *net, graph_value *image) {
    graph_value *once = max_pool(net, image);
    return concat(net, 1, INPUTS(image, once, max_pool(net, once)));
}

static graph_value *dense_block(sketch *net, graph_value *image) {
    graph_value *parts[4] = {image};
    for (size_t i = 1; i < ARRAY_COUNT(parts); i++) {
        parts[i] = sketch_conv(net, "growth", i == 1 ? image : concat(net, 1, parts, i), 16, 3);
    }
    return concat(net, 1, parts, ARRAY_COUNT(parts));
}

static graph_value *shuffle_unit(sketch *net, graph_value *image) {
    graph_value *kept = slice(net, image, 1, 0, 8, 1);
    graph_value *branch = pointwise(net, slice(net, image, 1, 8, 16, 1), 8);
    return shuffle(net, concat(net, 1, INPUTS(kept, branch)), 2);
}

static graph_value *token_layer(sketch *net, graph_value *tokens) {
    graph_value *weights = sketch_constant(net, "dense", SHAPE(16, 16), -0.3, 0.3);
    return sketch_apply(net, &op_matmul, INPUTS(tokens, weights));
}

static graph_value *token_round_trip(sketch *net, graph_value *image) {
    graph_value *tokens = transpose(net, reshape(net, image, SHAPE(1, 16, 96)), SHAPE(0, 2, 1));
    return reshape(net, transpose(net, token_layer(net, tokens), SHAPE(0, 2, 1)),
                   image->tensor.shape);
}

static graph_value *shifted_windows(sketch *net, graph_value *image) {
    const shape swap = SHAPE(0, 2, 1, 3, 4);
    graph_value *pixels = transpose(net, image, SHAPE(0, 2, 3, 1));
    pixels = reshape(net, roll(net, roll(net, pixels, 1, 2), 2, 2), SHAPE(3, 4, 2, 4, 16));
    graph_value *windows = reshape(net, transpose(net, pixels, swap), SHAPE(6, 16, 16));
    windows = reshape(net, token_layer(net, windows), SHAPE(3, 2, 4, 4, 16));
    pixels = reshape(net, transpose(net, windows, swap), SHAPE(1, 12, 8, 16));
    return transpose(net, roll(net, roll(net, pixels, 1, 10), 2, 6), SHAPE(0, 3, 1, 2));
}

static graph_value *pixel_shuffle(sketch *net, graph_value *image) {
    graph_value *cut = reshape(net, image, SHAPE(1, 4, 2, 2, 12, 8));
    graph_value *large =
        reshape(net, transpose(net, cut, SHAPE(0, 1, 4, 2, 5, 3)), SHAPE(1, 4, 24, 16));
    return sketch_apply(net, &op_tanh, INPUTS(large));
}

static graph_value *input_joined_again(sketch *net, graph_value *image) {
    return concat(net, 1, INPUTS(net->input, image));
}

static void blocks_take_few_copies(void **state) {
    (void)state;
    static const struct {
        const char *name;
        graph_value *(*build)(sketch *net, graph_value *image);
        size_t copy_count;
    } blocks[] = {
        {"C2f", yolo_c2f, 0},
        {"SPPF", yolo_sppf, 0},
        {"DenseNet", dense_block, 0},
        {"ShuffleNet", shuffle_unit, 1},
        {"tokens", token_round_trip, 0},
        {"Swin", shifted_windows, 2},
        {"pixel shuffle", pixel_shuffle, 1},
        {"input joined again", input_joined_again, 0},
    };
    const size_t reorder_count = 2; /* Of the input and of the output. */
    for (size_t i = 0; i < ARRAY_COUNT(blocks); i++) {
        sketch net = start_with(i, SHAPE(1, 4, 12, 8));
        graph_value *image = blocks[i].build(&net, pointwise(&net, net.input, 16));
        graph_add_output(net.model.graph, pointwise(&net, image, 5));
        const size_t count = check_against_reference(&net, blocks[i].name, i);
        require(count == reorder_count + blocks[i].copy_count, "%s: %zu copies and reorders",
                blocks[i].name, count);
    }
}

/* SmoothQuant's factors and a quantizer after a window partition, whose shape is asked for. */
static void quantizers_rise_above_moves(void **state) {
    (void)state;
    sketch net = start_with(1, SHAPE(1, 12, 8, 16));
    graph_value *pixels = reshape(&net, roll(&net, net.input, 1, 2), SHAPE(3, 4, 2, 4, 16));
    graph_value *windows =
        reshape(&net, transpose(&net, pixels, SHAPE(0, 2, 1, 3, 4)), SHAPE(6, 16, 16));
    graph_value *factors = sketch_constant(&net, "factors", SHAPE(1, 1, 16), 0.5, 2);
    graph_value *scaled = sketch_apply(&net, &op_mul, INPUTS(windows, factors));
    graph_add_output(net.model.graph, quantize(&net, scaled));
    graph_add_output(net.model.graph, sketch_apply(&net, &op_shape, INPUTS(scaled)));

    pare_engine *engine;
    assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
    const graph *lowered = engine->model.graph;
    for (size_t i = 0; i < lowered->node_count; i++) {
        const graph_node *node = lowered->nodes[i];
        require(!node_is_move(node) || op_output(node)->type == PARE_UINT8, "%s moves floats",
                node->name);
    }
    pare_engine_free(engine);
    check_against_reference(&net, "windows", 1);
}

/* Bytes change their scale for a Concat, as in the neck of a YOLO. */
static void tables_rise_above_upsampling(void **state) {
    (void)state;
    sketch net = start_with(2, SHAPE(1, 16, 3, 5));
    graph_value *scale =
        graph_add_constant(net.model.graph, "scale", PARE_FLOAT32, (shape){0}, &(float){0.013F});
    graph_value *pooled = max_pool(&net, quantize(&net, net.input));
    graph_value *floats = sketch_apply(&net, &op_dequantize_linear, INPUTS(pooled, scale));
    graph_add_output(net.model.graph, quantize(&net, upsample(&net, floats)));

    pare_engine *engine;
    assert_ok(compile_model(&net.model, &(compile_options){0}, &engine, &test_error));
    assert_ptr_equal(engine->model.graph->outputs[0]->producer->op, &op_resize);
    pare_engine_free(engine);
    check_against_reference(&net, "neck", 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_moves_agree_with_the_reference),
        cmocka_unit_test(channel_scales_follow_their_axis),
        cmocka_unit_test(blocks_take_few_copies),
        cmocka_unit_test(quantizers_rise_above_moves),
        cmocka_unit_test(tables_rise_above_upsampling),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
