/* Shorthand for building the cases, with seeded weights. As in any graph, a failure shows only at
 * the end. */
#ifndef PARE_DEVICE_CHECK_BUILDER_H
#define PARE_DEVICE_CHECK_BUILDER_H

#include "device/check/cases.h"
#include "ops/op.h"

typedef struct conv_settings {
    const char *name;
    int filters;
    int kernel;
    int stride;
    int groups;
    int dilation;
    bool has_bias;
} conv_settings;

graph_value *case_random_constant(case_builder *builder, const char *name, shape dims, double low,
                                  double high);
graph_value *case_weights(case_builder *builder, const char *name, shape dims, int64_t fan_in);
graph_value *case_integers(case_builder *builder, shape list);
shape case_shape_of(case_builder *builder, const graph_value *value);
graph_value *case_apply(case_builder *builder, const op_def *op, graph_value *const *inputs,
                        size_t count);
graph_value *case_with_int(case_builder *builder, graph_value *output, const char *name,
                           int64_t value);
graph_value *case_with_float(case_builder *builder, graph_value *output, const char *name,
                             float value);
graph_value *case_with_text(case_builder *builder, graph_value *output, const char *name,
                            const char *value);
graph_value *case_with_ints(case_builder *builder, graph_value *output, const char *name,
                            shape list);
graph_value *case_conv(case_builder *builder, graph_value *x, conv_settings settings);
graph_value *case_norm(case_builder *builder, graph_value *x);
graph_value *case_relu(case_builder *builder, graph_value *x);
graph_value *case_pool(case_builder *builder, const op_def *op, graph_value *x, int kernel,
                       int pad);
graph_value *case_dense(case_builder *builder, graph_value *x, int64_t width);
graph_value *case_flat_head(case_builder *builder, graph_value *x);
graph_value *case_pooled_head(case_builder *builder, graph_value *x);
graph_value *case_resized(case_builder *builder, graph_value *x, const char *mode);

/* For a function that has a `builder`. */
#define CONV(x, ...) case_conv(builder, x, (conv_settings){__VA_ARGS__})
#define APPLY(op, ...) case_apply(builder, &(op), INPUTS(__VA_ARGS__))
#define LIST(...) case_integers(builder, SHAPE(__VA_ARGS__))

#endif
