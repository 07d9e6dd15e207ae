/* Operators that follow one axis in order: running sums and products, and ReverseSequence. */
#include "ops/op.h"

#include <string.h>

static pare_status read_scan_axis(const graph_node *node, int *axis, pare_error *error) {
    const tensor *given = &node->inputs[1]->tensor;
    TRY(op_require_list(given, "axis", error));
    if (shape_count(&given->shape) != 1) {
        return error_set(error, PARE_BAD_FILE, "it takes one axis");
    }
    return op_resolve_axis(tensor_get_integer(given, 0), node->inputs[0]->tensor.shape.rank, axis,
                           error);
}

static pare_status scan_infer(const graph_node *node, pare_error *error) {
    int axis;
    TRY(read_scan_axis(node, &axis, error));
    return op_infer_any_like_input(node, error);
}

/* Lines that lie side by side are followed so many at a time. */
#define SCAN_LINE_LIMIT 64

/* `length` places, `step` apart, of `count` lines. */
static void scan_lines(const graph_node *node, int64_t place, int64_t step, int64_t length,
                       int64_t count) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    const bool multiplies = node->op == &op_cum_prod;
    const bool is_exclusive = node_int(node, "exclusive", 0) != 0;
    const bool is_float = input->type == PARE_FLOAT32;
    double totals[SCAN_LINE_LIMIT];
    for (int64_t i = 0; i < count; i++) {
        totals[i] = multiplies;
    }
    for (; length > 0; length--, place += step) {
        for (int64_t i = 0; i < count; i++) {
            const double value =
                is_float ? ((const float *)input->data)[place + i] : tensor_get(input, place + i);
            const double next = multiplies ? totals[i] * value : totals[i] + value;
            if (is_float) {
                ((float *)output->data)[place + i] = (float)(is_exclusive ? totals[i] : next);
            } else {
                tensor_set(output, place + i, is_exclusive ? totals[i] : next);
            }
            totals[i] = next;
        }
    }
}

static bool scan_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    int axis;
    if (read_scan_axis(node, &axis, NULL) != PARE_OK) {
        return false;
    }
    const bool is_reversed = node_int(node, "reverse", 0) != 0;
    const int64_t length = dims->dims[axis];
    const int64_t step = shape_product(dims, axis + 1, dims->rank);
    for (int64_t block = 0; block < shape_count(dims); block += length * step) {
        for (int64_t line = 0; line < step; line += SCAN_LINE_LIMIT) {
            scan_lines(node, block + line + (is_reversed ? (length - 1) * step : 0),
                       is_reversed ? -step : step, length, MIN(step - line, SCAN_LINE_LIMIT));
        }
    }
    return true;
}

const op_def op_cum_prod = {
    .name = "CumProd",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = scan_infer,
    .forward = scan_forward,
    .needs_float32 = true,
};

const op_def op_cum_sum = {
    .name = "CumSum",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = scan_infer,
    .forward = scan_forward,
    .needs_float32 = true,
};

/* The first two axes are time and the batch. Each sequence is reversed up to its own length. */
static pare_status reverse_sequence_infer(const graph_node *node, pare_error *error) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const int64_t batch_axis = node_int(node, "batch_axis", 1);
    if (dims->rank < 2 || batch_axis < 0 || batch_axis > 1 ||
        node_int(node, "time_axis", 0) != 1 - batch_axis) {
        return error_set(error, PARE_BAD_FILE, "its first two axes must be time and the batch");
    }
    TRY(op_require_input(node, 1, PARE_INT64, SHAPE(dims->dims[batch_axis]), error));
    return op_infer_any_like_input(node, error);
}

static bool reverse_sequence_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const int64_t *dims = input->shape.dims;
    const int64_t *lengths = node->inputs[1]->tensor.data;
    const bool is_time_first = node_int(node, "batch_axis", 1) == 1;
    const size_t bytes =
        shape_product(&input->shape, 2, input->shape.rank) * type_bytes(input->type);
    for (int64_t i = 0; i < dims[0] * dims[1]; i++) {
        const int64_t time = is_time_first ? i / dims[1] : i % dims[1];
        const int64_t length = lengths[is_time_first ? i % dims[1] : i / dims[1]];
        if (length < 0 || length > dims[!is_time_first]) {
            return false;
        }
        const int64_t shift = time < length ? length - 1 - 2 * time : 0;
        const int64_t source = i + shift * (is_time_first ? dims[1] : 1);
        memcpy((char *)op_output(node)->data + i * bytes, (char *)input->data + source * bytes,
               bytes);
    }
    return true;
}

const op_def op_reverse_sequence = {
    .name = "ReverseSequence",
    .input_count = {.min = 2, .max = 2},
    .infer = reverse_sequence_infer,
    .forward = reverse_sequence_forward,
};
