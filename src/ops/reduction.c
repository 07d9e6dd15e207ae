/* ReduceMean and Softmax. */
#include "ops/op.h"
#include "ops/strides.h"

#include <math.h>

static pare_status read_axes(const graph_node *node, unsigned *mask, pare_error *error) {
    int rank = node->inputs[0]->tensor.shape.rank;
    const tensor *axes = op_input(node, 1);
    if (axes != NULL && shape_count(&axes->shape) > 0) {
        return op_axes_mask(axes, rank, mask, error);
    }
    *mask = node_int(node, "noop_with_empty_axes", 0) ? 0 : (1U << rank) - 1;
    return PARE_OK;
}

unsigned reduce_axes(const graph_node *node) {
    unsigned mask = 0;
    read_axes(node, &mask, NULL);
    return mask;
}

static pare_status reduce_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    if (input->type != PARE_FLOAT32) {
        return op_require_floats(node, error);
    }
    unsigned mask;
    TRY(read_axes(node, &mask, error));
    shape dims = {0};
    for (int axis = 0; axis < input->shape.rank; axis++) {
        if (!((mask >> axis) & 1)) {
            dims.dims[dims.rank++] = input->shape.dims[axis];
        } else if (node_int(node, "keepdims", 1)) {
            dims.dims[dims.rank++] = 1;
        }
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

static bool reduce_mean_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    unsigned mask = reduce_axes(node);
    shape kept = input->shape;
    shape reduced = input->shape;
    for (int axis = 0; axis < kept.rank; axis++) {
        ((mask >> axis) & 1 ? &kept : &reduced)->dims[axis] = 1;
    }
    strides layout = strides_broadcast(&input->shape, kept.rank);
    int64_t count = shape_count(&reduced);
    for (int64_t i = 0; i < shape_count(&kept); i++) {
        const float *start = (float *)input->data + strides_offset(&layout, &kept, i);
        double sum = 0;
        for (int64_t k = 0; k < count; k++) {
            sum += start[strides_offset(&layout, &reduced, k)];
        }
        ((float *)op_output(node)->data)[i] = (float)(sum / (double)count);
    }
    return true;
}

const op_def op_reduce_mean = {
    .name = "ReduceMean",
    .input_count = {.min = 1, .max = 2},
    .infer = reduce_infer,
    .forward = reduce_mean_forward,
};

static pare_status softmax_infer(const graph_node *node, pare_error *error) {
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", -1), node->inputs[0]->tensor.shape.rank, &axis,
                        error));
    return op_infer_like_input(node, error);
}

static void softmax_row(const float *input, float *output, int64_t length, int64_t step) {
    float largest = -INFINITY;
    for (int64_t i = 0; i < length; i++) {
        largest = MAX(largest, input[i * step]);
    }
    double sum = 0;
    for (int64_t i = 0; i < length; i++) {
        output[i * step] = expf(input[i * step] - largest);
        sum += output[i * step];
    }
    for (int64_t i = 0; i < length; i++) {
        output[i * step] = (float)(output[i * step] / sum);
    }
}

static bool softmax_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    int axis = op_axis(node, -1, dims->rank);
    int64_t length = dims->dims[axis];
    int64_t step = shape_product(dims, axis + 1, dims->rank);
    for (int64_t block = 0; block < shape_count(dims); block += length * step) {
        for (int64_t start = block; start < block + step; start++) {
            softmax_row((float *)node->inputs[0]->tensor.data + start,
                        (float *)op_output(node)->data + start, length, step);
        }
    }
    return true;
}

const op_def op_softmax = {
    .name = "Softmax",
    .input_count = {.min = 1, .max = 1},
    .infer = softmax_infer,
    .forward = softmax_forward,
};
