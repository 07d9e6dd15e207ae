/* Means, sums and extremes along axes. */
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
    return op_set_output(node, input->type, dims);
}

static bool reduce_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    unsigned mask = reduce_axes(node);
    shape kept = input->shape;
    shape reduced = input->shape;
    for (int axis = 0; axis < kept.rank; axis++) {
        ((mask >> axis) & 1 ? &kept : &reduced)->dims[axis] = 1;
    }
    strides layout = strides_broadcast(&input->shape, kept.rank);
    int64_t count = shape_count(&reduced);
    int64_t length = shape_row_length(&reduced);
    bool takes_max = node->op == &op_reduce_max;
    double lowest = input->type == PARE_BOOL ? 0 : -INFINITY;

    for (int64_t i = 0; i < shape_count(&kept); i++) {
        int64_t first = strides_offset(&layout, &kept, i);
        double result = takes_max ? lowest : 0;
        for (int64_t row = 0; row < count; row += length) {
            int64_t start = first + strides_offset(&layout, &reduced, row);
            for (int64_t k = start; k < start + length; k++) {
                result =
                    takes_max ? fmax(result, tensor_get(input, k)) : result + tensor_get(input, k);
            }
        }
        tensor_set(op_output(node), i,
                   node->op == &op_reduce_mean ? result / (double)count : result);
    }
    return true;
}

#define REDUCTION(text)                                                                            \
    {                                                                                              \
        .name = (text), .input_count = {.min = 1, .max = 2}, .shape_inputs = 1U << 1,              \
        .infer = reduce_infer, .forward = reduce_forward, .is_reduction = true                     \
    }

const op_def op_reduce_max = REDUCTION("ReduceMax");
const op_def op_reduce_mean = REDUCTION("ReduceMean");
const op_def op_reduce_sum = REDUCTION("ReduceSum");
