/* Constant and Shape: their outputs are known before the model runs. */
#include "ops/op.h"

#include <string.h>

/* The one attribute is "value", or "value_ints" and its kin; all are held as tensors. */
static pare_status constant_infer(const graph_node *node, pare_error *error) {
    if (node->attribute_count != 1 || node->attributes[0].kind == ATTRIBUTE_TEXT) {
        return error_set(error, PARE_UNSUPPORTED, "it must hold one tensor of numbers");
    }
    return op_set_output(node, node->attributes[0].value.type, node->attributes[0].value.shape);
}

static bool constant_forward(const graph_node *node) {
    memcpy(op_output(node)->data, node->attributes[0].value.data, tensor_bytes(op_output(node)));
    return true;
}

const op_def op_constant = {
    .name = "Constant",
    .infer = constant_infer,
    .forward = constant_forward,
};

static int64_t shape_bound(const graph_node *node, const char *name, int64_t fallback) {
    int64_t rank = node->inputs[0]->tensor.shape.rank;
    int64_t bound = node_int(node, name, fallback);
    return bound < 0 ? MAX(bound + rank, 0) : MIN(bound, rank);
}

static pare_status shape_infer(const graph_node *node, pare_error *error) {
    (void)error;
    int64_t length = shape_bound(node, "end", RANK_LIMIT) - shape_bound(node, "start", 0);
    return op_set_output(node, PARE_INT64, SHAPE(MAX(length, 0)));
}

static bool shape_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    memcpy(op_output(node)->data, dims + shape_bound(node, "start", 0),
           tensor_bytes(op_output(node)));
    return true;
}

const op_def op_shape = {
    .name = "Shape",
    .input_count = {.min = 1, .max = 1},
    .infer = shape_infer,
    .forward = shape_forward,
    .reads_only_shapes = true,
};
