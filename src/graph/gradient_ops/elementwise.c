/* The gradients of activations, broadcasting and averaging. */
#include "graph/activation_math.h"
#include "graph/gradient_ops.h"
#include "ops/strides.h"

#include <math.h>

static bool clamp_gradient_forward(const graph_node *node) {
    const float low = node_float(node, "low", -INFINITY);
    const float high = node_float(node, "high", INFINITY);
    const float *y = op_floats(node, 0);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        dx[i] = y[i] <= low || y[i] >= high ? 0 : op_floats(node, 1)[i];
    }
    return true;
}

const op_def op_clamp_gradient = {
    .name = "ClampGradient",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = clamp_gradient_forward,
};

activation activation_of_gradient(const graph_node *node) {
    return (activation){(activation_kind)node_int(node, "kind", ACTIVATION_NONE),
                        node_float(node, "alpha", 0), node_float(node, "beta", 0)};
}

static bool activation_gradient_forward(const graph_node *node) {
    const activation rule = activation_of_gradient(node);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        dx[i] = op_floats(node, 1)[i] * activation_at(rule, op_floats(node, 0)[i]).slope;
    }
    return true;
}

const op_def op_activation_gradient = {
    .name = "ActivationGradient",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = activation_gradient_forward,
};

shape broadcast_gradient_source(const graph_node *node) {
    const shape *x = &node->inputs[0]->tensor.shape;
    shape source = {.rank = node->inputs[1]->tensor.shape.rank};
    int first = (int)node_int(node, "axis", source.rank - x->rank);
    for (int axis = 0; axis < source.rank; axis++) {
        source.dims[axis] = axis >= first && axis < first + x->rank ? x->dims[axis - first] : 1;
    }
    return source;
}

static bool broadcast_gradient_forward(const graph_node *node) {
    const shape source = broadcast_gradient_source(node);
    const strides layout = strides_broadcast(&source, source.rank);
    const shape *dims = &node->inputs[1]->tensor.shape;
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int64_t i = 0; i < shape_count(dims); i++) {
        dx[strides_offset(&layout, dims, i)] += op_floats(node, 1)[i];
    }
    return true;
}

const op_def op_broadcast_gradient = {
    .name = "BroadcastGradient",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = broadcast_gradient_forward,
};

static bool mean_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    shape kept = *dims;
    for (int axis = 0; axis < kept.rank; axis++) {
        kept.dims[axis] = (node_int(node, "axis_mask", 0) >> axis) & 1 ? 1 : kept.dims[axis];
    }
    const strides layout = strides_broadcast(&kept, kept.rank);
    const float share = (float)shape_count(&kept) / (float)shape_count(dims);
    float *dx = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(dims); i++) {
        dx[i] = op_floats(node, 1)[strides_offset(&layout, dims, i)] * share;
    }
    return true;
}

const op_def op_mean_gradient = {
    .name = "MeanGradient",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = mean_gradient_forward,
};
