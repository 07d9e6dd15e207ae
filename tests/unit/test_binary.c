/* Binary convolutions on every kernel set and in both forms, against the reference operators. Every
 * number is a small multiple of a power of two, so those compute as exactly as integers would; and
 * many sums fall exactly between two levels. */
#include "base/cpu.h"
#include "graph/binarize.h"
#include "graph/edit.h"
#include "support/check.h"
#include "support/random_network.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NETWORK_COUNT 60

typedef struct builder {
    model subject;
    graph *network;
    random_stream random;
    int steps;
    int binary_count;
} builder;

static int pick(builder *self, int low, int high) {
    return low + (int)random_below(&self->random, (uint64_t)(high - low) + 1);
}

static shape shape_of(builder *self, const graph_value *value) {
    assert_ok(model_infer(&self->subject, 1, &test_error));
    return value->tensor.shape;
}

static graph_value *numbers(builder *self, shape dims, int low, int high, double unit) {
    graph_value *value = graph_add_constant(self->network, "numbers", PARE_FLOAT32, dims, NULL);
    require(value != NULL, "out of memory");
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set(&value->tensor, i, pick(self, low, high) * unit);
    }
    return value;
}

static graph_value *apply(builder *self, const op_def *op, graph_value *const *inputs,
                          size_t count) {
    graph_value *output = graph_apply(self->network, op, op->name, inputs, count);
    require(output != NULL, "out of memory");
    return output;
}

static graph_value *with_pair(builder *self, graph_value *output, const char *name, int y, int x) {
    node_set_ints(self->network, output->producer, name, (int64_t[]){y, x}, 2);
    return output;
}

static graph_value *levels(builder *self, graph_value *x) {
    x = apply(self, &op_levels, INPUTS(x));
    node_set_int(self->network, x->producer, "steps", self->steps);
    node_set_float(self->network, x->producer, "top", (float)self->steps / 2);
    return x;
}

/* Batch norm's scales are negative, zero and positive. */
static graph_value *layer(builder *self, graph_value *x, int filters, int height, int width) {
    const shape dims = SHAPE(filters, shape_of(self, x).dims[1], height, width);
    graph_value *weights = numbers(self, dims, 0, 1, 2);
    for (int64_t i = 0; i < shape_count(&dims); i++) {
        tensor_set(&weights->tensor, i, tensor_get(&weights->tensor, i) - 1);
    }
    x = apply(self, &op_conv, INPUTS(x, apply(self, &op_binarize, INPUTS(weights))));
    node_set_ints(self->network, x->producer, "pads",
                  (int64_t[]){height / 2, width / 2, (height - 1) / 2, (width - 1) / 2}, 4);
    const double unit = exp2(-ceil(log2((double)shape_product(&dims, 1, 4)) / 2));
    graph_value *scales = numbers(self, SHAPE(filters), -2, 2, unit);
    graph_value *biases = numbers(self, SHAPE(filters), -1, 6, 0.25);
    graph_value *means = numbers(self, SHAPE(filters), -2, 2, 1);
    x = apply(self, &op_batch_normalization,
              INPUTS(x, scales, biases, means, numbers(self, SHAPE(filters), 1, 1, 1)));
    node_set_float(self->network, x->producer, "epsilon", 0);
    self->binary_count += self->steps <= 3;
    return x;
}

static graph_value *move_blocks(builder *self, const op_def *op, graph_value *x) {
    x = apply(self, op, INPUTS(x));
    node_set_int(self->network, x->producer, "blocksize", 2);
    return x;
}

static graph_value *random_block(builder *self, graph_value *x) {
    const shape dims = shape_of(self, x);
    const int filters = pick(self, 0, 1) ? pick(self, 1, 40) : 4 * pick(self, 1, 20);
    const int kind = pick(self, 0, 6);
    if (kind == 0 && dims.dims[2] % 2 == 0 && dims.dims[3] % 2 == 0) {
        x = move_blocks(self, &op_space_to_depth, x);
    } else if (kind == 1 && dims.dims[1] % 4 == 0 && dims.dims[2] < 7) {
        x = move_blocks(self, &op_depth_to_space, x);
    } else if (kind == 2) {
        x = apply(self, &op_concat, INPUTS(levels(self, layer(self, x, filters, 1, 1)), x));
        node_set_int(self->network, x->producer, "axis", 1);
    } else if (kind == 3 && MIN(dims.dims[2], dims.dims[3]) > 1) {
        x = with_pair(self, apply(self, &op_max_pool, INPUTS(x)), "kernel_shape", 2, 2);
    } else if (kind == 4) {
        graph_value *shortcut = layer(self, x, filters, 1, 1);
        graph_value *sum = apply(self, &op_add, INPUTS(layer(self, x, filters, 3, 1), shortcut));
        return levels(self, apply(self, &op_relu, INPUTS(sum)));
    }
    const shape now = shape_of(self, x);
    const int height = pick(self, 1, 3);
    x = layer(self, x, filters, height, pick(self, 1, 3));
    graph_value *sums = x->producer->inputs[0];
    const int stride = pick(self, 1, 2);
    with_pair(self, sums, "strides", stride, pick(self, 1, 2));
    with_pair(self, sums, "dilations", now.dims[2] > 4 ? pick(self, 1, 2) : 1,
              now.dims[3] > 4 ? stride : 1);
    return levels(self, x);
}

static graph_value *start(builder *self, uint64_t seed, int steps, shape dims) {
    *self = (builder){.subject.graph = graph_create(),
                      .random = random_open(seed, "binary", 0, 0),
                      .steps = steps};
    self->network = self->subject.graph;
    require(self->network != NULL, "out of memory");
    return levels(self, graph_add_input(self->network, "input", PARE_FLOAT32, dims));
}

static int count_binary_layers(const pare_engine *engine, context_options options) {
    pare_context *context;
    options.strips = STRIPS_NEVER;
    assert_ok(context_create(engine, &options, &context, &test_error));
    int count = 0;
    for (size_t i = 0; i < context_operation_count(context); i++) {
        count += context_operation(context, i)->is_binary;
    }
    pare_context_free(context);
    return count;
}

/* Through a file, where the weights are single bits. Releases the model. */
static void check_exactly(builder *self, graph_value *output, int seed, const float *given) {
    const int batch_size = 1 + seed % 2;
    graph_add_output(self->network, output);
    assert_ok(graph_tidy(self->network, &test_error));
    size_t count;
    float *input = random_input(&self->subject, batch_size, (uint64_t)seed);
    for (int64_t i = 0; given != NULL && i < shape_count(&self->network->inputs[0]->tensor.shape);
         i++) {
        input[i] = *given;
    }
    float *expected = run_reference(&self->subject, batch_size, input, &count);
    pare_engine *engine;
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    assert_ok(compile_model(&self->subject, &(compile_options){0}, &engine, &test_error));
    assert_ok(engine_save(engine, scratch_path("binary.engine"), &test_error));
    pare_engine_free(engine);
    assert_ok(pare_engine_load(scratch_path("binary.engine"), &engine, &test_error));
    for (size_t i = 0; i < 2 * kernel_set_count; i++) {
        const context_options options = {.batch_size = batch_size,
                                         .thread_count = 1 + (int)((seed + i) % 3),
                                         .method = i % 2 == 0 ? "lookup" : "popcount",
                                         .kernels = kernel_sets[i / 2],
                                         .strips =
                                             (seed / 2 + i) % 2 ? STRIPS_ALWAYS : STRIPS_NEVER};
        if ((options.kernels->needs & ~features) != 0) {
            continue;
        }
        assert_int_equal(count_binary_layers(engine, options), self->binary_count);
        float *actual = run_engine(engine, &options, input);
        for (size_t k = 0; k < count; k++) {
            require(actual[k] == expected[k], "network %d, %s, %s: %g for %g at %zu", seed,
                    options.kernels->name, options.method, actual[k], expected[k], k);
        }
        free(actual);
    }
    pare_engine_free(engine);
    model_release(&self->subject);
    free(input);
    free(expected);
}

/* One-bit codes too, and those of three bits, which the INT8 kernels take. */
static void random_networks_are_exact(void **state) {
    (void)state;
    static const int steps[] = {3, 3, 3, 1, 3, 7, 3};
    for (int seed = 0; seed < NETWORK_COUNT; seed++) {
        builder self;
        graph_value *x =
            start(&self, (uint64_t)seed, steps[seed % ARRAY_COUNT(steps)],
                  SHAPE(DIM_DYNAMIC, 1 + seed * 7 % 45, 1 + seed * 5 % 12, 2 + seed * 2 % 9));
        for (int i = 0; i <= seed % 3; i++) {
            x = random_block(&self, x);
        }
        check_exactly(&self, seed % 4 == 0 ? x : layer(&self, x, 1 + seed % 19, 1, 1), seed, NULL);
    }
}

static void wide_and_large_layers_are_exact(void **state) {
    (void)state;
    static const struct {
        int channels, filters, height, width;
    } cases[] = {{33, 200, 2, 5}, {130, 65, 3, 3}, {3, 5, 40, 37}, {2, 4, 2, 900}};
    for (int i = 0; i < 2 * (int)ARRAY_COUNT(cases); i++) {
        builder self;
        graph_value *x = start(
            &self, (uint64_t)i, 3,
            SHAPE(DIM_DYNAMIC, cases[i / 2].channels, cases[i / 2].height, cases[i / 2].width));
        x = layer(&self, x, cases[i / 2].filters, 3, 3);
        check_exactly(&self, i % 2 == 0 ? x : levels(&self, x), 2 * i, NULL);
    }
}

/* Every code is 3 and every weight of a filter has one sign, at the greatest depth and past it. */
static void the_largest_tallies_do_not_overflow(void **state) {
    (void)state;
    for (int extra = 0; extra < 2; extra++) {
        builder self;
        const int channels = BINARY_DEPTH_LIMIT + extra;
        graph_value *x = start(&self, 0, 3, SHAPE(DIM_DYNAMIC, channels, 1, 2));
        x = layer(&self, x, 8, 1, 1);
        const tensor *weights =
            &value_unbinarized(x->producer->inputs[0]->producer->inputs[1])->tensor;
        for (int64_t i = 0; i < shape_count(&weights->shape); i++) {
            tensor_set(weights, i, i / channels % 2 == 0 ? 1 : -1);
        }
        self.binary_count -= extra;
        check_exactly(&self, x, 0, &(float){9});
    }
}

int main(void) {
    unsigned features;
    assert_ok(cpu_features(&features, &test_error));
    print_message("VPOPCNTDQ is %s\n", (features & CPU_AVX512_POPCOUNT) != 0 ? "tested" : "absent");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_networks_are_exact),
        cmocka_unit_test(wide_and_large_layers_are_exact),
        cmocka_unit_test(the_largest_tallies_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
