/* Layers for the cases. */
#include "device/check/cases.h"

graph_value *case_random_constant(case_builder *builder, const char *name, shape dims, double low,
                                  double high) {
    graph_value *value = graph_add_constant(builder->network, name, PARE_FLOAT32, dims, NULL);
    for (int64_t i = 0; value != NULL && i < shape_count(&dims); i++) {
        tensor_set(&value->tensor, i, random_uniform(&builder->random, low, high));
    }
    return value;
}

graph_value *case_weights(case_builder *builder, const char *name, shape dims, int64_t fan_in) {
    double bound = sqrt(3 / (double)fan_in);
    return case_random_constant(builder, name, dims, -bound, bound);
}

graph_value *case_integers(case_builder *builder, shape list) {
    return graph_add_constant(builder->network, "list", PARE_INT64, SHAPE(list.rank), list.dims);
}

shape case_shape_of(case_builder *builder, const graph_value *value) {
    const bool is_known =
        value != NULL && model_infer(builder->subject, CASE_BATCH_SIZE, NULL) == PARE_OK;
    return is_known ? value->tensor.shape : SHAPE(1, 1, 1, 1);
}

graph_value *case_apply(case_builder *builder, const op_def *op, graph_value *const *inputs,
                        size_t count) {
    return graph_apply(builder->network, op, op->name, inputs, count);
}

graph_value *case_with_int(case_builder *builder, graph_value *output, const char *name,
                           int64_t value) {
    node_set_int(builder->network, value_producer(output), name, value);
    return output;
}

graph_value *case_with_float(case_builder *builder, graph_value *output, const char *name,
                             float value) {
    node_set_float(builder->network, value_producer(output), name, value);
    return output;
}

graph_value *case_with_text(case_builder *builder, graph_value *output, const char *name,
                            const char *value) {
    node_set_text(builder->network, value_producer(output), name, value);
    return output;
}

graph_value *case_with_ints(case_builder *builder, graph_value *output, const char *name,
                            shape list) {
    node_set_ints(builder->network, value_producer(output), name, list.dims, (size_t)list.rank);
    return output;
}

graph_value *case_conv(case_builder *builder, graph_value *x, conv_settings settings) {
    const int groups = MAX(settings.groups, 1);
    const int stride = MAX(settings.stride, 1);
    const int dilation = MAX(settings.dilation, 1);
    const int pad = settings.kernel / 2 * dilation;
    const shape dims = SHAPE(settings.filters, case_shape_of(builder, x).dims[1] / groups,
                             settings.kernel, settings.kernel);
    graph_value *inputs[3] = {x, case_weights(builder,
                                              settings.name == NULL ? "filters" : settings.name,
                                              dims, shape_product(&dims, 1, 4))};
    if (settings.has_bias) {
        inputs[2] = case_random_constant(builder, "bias", SHAPE(settings.filters), -0.3, 0.3);
    }
    graph_value *y = case_with_int(
        builder, case_apply(builder, &op_conv, inputs, 2 + settings.has_bias), "group", groups);
    case_with_ints(builder, y, "strides", SHAPE(stride, stride));
    case_with_ints(builder, y, "dilations", SHAPE(dilation, dilation));
    return case_with_ints(builder, y, "pads", SHAPE(pad, pad, pad, pad));
}

graph_value *case_norm(case_builder *builder, graph_value *x) {
    const shape dims = SHAPE(case_shape_of(builder, x).dims[1]);
    graph_value *inputs[5] = {x};
    static const char *const names[] = {"scale", "shift", "mean", "variance"};
    for (int i = 0; i < 4; i++) {
        const double middle = i == 0 || i == 3 ? 1 : 0;
        inputs[i + 1] = case_random_constant(builder, names[i], dims, middle - 0.4, middle + 0.4);
    }
    return case_apply(builder, &op_batch_normalization, inputs, 5);
}

graph_value *case_relu(case_builder *builder, graph_value *x) {
    return case_apply(builder, &op_relu, INPUTS(x));
}

graph_value *case_pool(case_builder *builder, const op_def *op, graph_value *x, int kernel,
                       int pad) {
    graph_value *y = case_apply(builder, op, INPUTS(x));
    case_with_ints(builder, y, "kernel_shape", SHAPE(kernel, kernel));
    case_with_ints(builder, y, "pads", SHAPE(pad, pad, pad, pad));
    return case_with_ints(builder, y, "strides", SHAPE(2, 2));
}

graph_value *case_dense(case_builder *builder, graph_value *x, int64_t width) {
    const int64_t depth = case_shape_of(builder, x).dims[1];
    graph_value *matrix = case_weights(builder, "dense.weight", SHAPE(width, depth), depth);
    graph_value *bias = case_random_constant(builder, "dense.bias", SHAPE(width), -0.3, 0.3);
    return case_with_int(builder, case_apply(builder, &op_gemm, INPUTS(x, matrix, bias)), "transB",
                         1);
}

graph_value *case_flat_head(case_builder *builder, graph_value *x) {
    return case_dense(builder, case_apply(builder, &op_flatten, INPUTS(x)), CASE_CLASS_COUNT);
}

graph_value *case_pooled_head(case_builder *builder, graph_value *x) {
    return case_flat_head(builder, case_apply(builder, &op_global_average_pool, INPUTS(x)));
}

graph_value *case_resized(case_builder *builder, graph_value *x, const char *mode) {
    graph_value *scales = graph_add_constant(builder->network, "scales", PARE_FLOAT32, SHAPE(4),
                                             (const float[]){1, 1, 2, 1.5F});
    return case_with_text(builder, case_apply(builder, &op_resize, INPUTS(x, NULL, scales)), "mode",
                          mode);
}
