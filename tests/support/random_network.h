/* Small networks with seeded weights, and ways to run them. */
#ifndef PARE_TESTS_RANDOM_NETWORK_H
#define PARE_TESTS_RANDOM_NETWORK_H

#include "base/random.h"
#include "compiler/compile.h"
#include "ops/op.h"
#include "ops/window.h"

/* Every node is inferred as it is added, so shapes are at hand. */
typedef struct sketch {
    model model;
    random_stream random;
    graph_value *input;
} sketch;

/* The input has a dynamic batch axis. Release `model` afterwards. */
sketch sketch_start(uint64_t seed, int64_t channels, int64_t height, int64_t width);

/* From low to high, both included. */
int sketch_pick(sketch *net, int low, int high);

graph_value *sketch_constant(sketch *net, const char *name, shape dims, double low, double high);
graph_value *sketch_apply(sketch *net, const op_def *op, graph_value *const *inputs, size_t count);

/* Takes kernel, stride, dilation and padding from `frame`. */
graph_value *sketch_window(sketch *net, const op_def *op, graph_value *input, int64_t filters,
                           int64_t groups, window frame);

/* A square convolution that keeps the image's size, with the given name. */
graph_value *sketch_conv(sketch *net, const char *name, graph_value *input, int64_t filters,
                         int kernel);
graph_value *sketch_batch_norm(sketch *net, graph_value *input);
graph_value *sketch_relu(sketch *net, graph_value *input);

/* Flattens the input first. */
graph_value *sketch_dense(sketch *net, graph_value *input, int64_t outputs);

/* A whole network of convolutions, residual blocks, pooling and a head, with odd sizes. */
sketch sketch_random_network(uint64_t seed);

/* Seeded input for a model's first input, inferred at this batch size. For free(). */
float *random_input(model *subject, int batch_size, uint64_t seed);

/* The first output, by the reference operators or by an engine. For free(). */
float *run_reference(model *subject, int batch_size, const float *input, size_t *count);
float *run_engine(const pare_engine *engine, const context_options *options, const float *input);

/* Calibrates on this one batch, and quantizes in place. */
void quantize_on(model *subject, int batch_size, const float *input);

#endif
