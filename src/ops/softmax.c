/* Softmax and LogSoftmax, along one axis. */
#include "ops/op.h"

#include <math.h>

static pare_status softmax_infer(const graph_node *node, pare_error *error) {
    int axis;
    TRY(op_resolve_axis(node_int(node, "axis", -1), node->inputs[0]->tensor.shape.rank, &axis,
                        error));
    return op_infer_like_input(node, error);
}

static void softmax_row(const float *input, float *output, int64_t length, int64_t step,
                        bool takes_log) {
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
        output[i * step] =
            (float)(takes_log ? input[i * step] - largest - log(sum) : output[i * step] / sum);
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
                        (float *)op_output(node)->data + start, length, step,
                        node->op == &op_log_softmax);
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

const op_def op_log_softmax = {
    .name = "LogSoftmax",
    .input_count = {.min = 1, .max = 1},
    .infer = softmax_infer,
    .forward = softmax_forward,
};
