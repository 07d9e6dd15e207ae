/* Operators whose outputs are known before the model runs. */
#include "ops/op.h"

#include <math.h>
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

static pare_status fill_infer(const graph_node *node, pare_error *error) {
    const attribute *fill = node_attribute(node, "value");
    shape dims;
    TRY(op_read_shape(&node->inputs[0]->tensor, &dims, error));
    if (fill != NULL && shape_count(&fill->value.shape) != 1) {
        return error_set(error, PARE_BAD_FILE, "its value must be one number");
    }
    return op_set_output(node, fill == NULL ? PARE_FLOAT32 : fill->value.type, dims);
}

static bool fill_forward(const graph_node *node) {
    const attribute *fill = node_attribute(node, "value");
    float zero = 0;
    tensor source = fill == NULL ? (tensor){.type = PARE_FLOAT32, .data = &zero} : fill->value;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        tensor_copy_element(op_output(node), i, &source, 0);
    }
    return true;
}

const op_def op_constant_of_shape = {
    .name = "ConstantOfShape",
    .input_count = {.min = 1, .max = 1},
    .shape_inputs = 1U,
    .infer = fill_infer,
    .forward = fill_forward,
};

/* The inputs are the start, the limit and the step. */
static pare_status range_infer(const graph_node *node, pare_error *error) {
    double numbers[3];
    for (size_t i = 0; i < 3; i++) {
        const tensor *input = &node->inputs[i]->tensor;
        if (input->data == NULL || shape_count(&input->shape) != 1) {
            return error_set(error, PARE_UNSUPPORTED,
                             "its three numbers must be known before the model runs");
        }
        numbers[i] = tensor_get(input, 0);
    }
    double count = ceil((numbers[1] - numbers[0]) / numbers[2]);
    if (!(count <= ELEMENT_COUNT_LIMIT) || numbers[2] == 0) {
        return error_set(error, PARE_BAD_FILE, "its range has no end");
    }
    return op_set_output(node, node->inputs[0]->tensor.type, SHAPE((int64_t)fmax(count, 0)));
}

static bool range_forward(const graph_node *node) {
    double start = tensor_get(&node->inputs[0]->tensor, 0);
    double step = tensor_get(&node->inputs[2]->tensor, 0);
    for (int64_t i = 0; i < op_output(node)->shape.dims[0]; i++) {
        tensor_set(op_output(node), i, start + (double)i * step);
    }
    return true;
}

const op_def op_range = {
    .name = "Range",
    .input_count = {.min = 3, .max = 3},
    .shape_inputs = ~0U,
    .infer = range_infer,
    .forward = range_forward,
};
