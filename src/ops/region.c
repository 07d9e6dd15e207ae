/* Slice, Pad, Expand and Tile: a part of a tensor, or more than all of it. */
#include "ops/op.h"
#include "ops/strides.h"

#include <string.h>

/* The axis that item `index` of a node's lists is about. */
static pare_status listed_axis(const tensor *axes, int64_t index, int rank, int *axis,
                               pare_error *error) {
    return op_resolve_axis(axes == NULL ? index : tensor_get_integer(axes, index), rank, axis,
                           error);
}

static pare_status check_slice_lists(const graph_node *node, pare_error *error) {
    for (size_t i = 1; i < node->input_count; i++) {
        const tensor *list = op_input(node, i);
        if (list != NULL) {
            TRY(op_require_list(list, "bounds", error));
        }
        if (list != NULL &&
            shape_count(&list->shape) != shape_count(&node->inputs[1]->tensor.shape)) {
            return error_set(error, PARE_BAD_FILE, "its lists differ in length");
        }
    }
    return PARE_OK;
}

pare_status slice_read(const graph_node *node, slice_region *region, pare_error *error) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    TRY(check_slice_lists(node, error));
    *region = (slice_region){.sizes = *dims};
    for (int axis = 0; axis < dims->rank; axis++) {
        region->steps[axis] = 1;
    }
    for (int64_t i = 0; i < shape_count(&node->inputs[1]->tensor.shape); i++) {
        int axis;
        TRY(listed_axis(op_input(node, 3), i, dims->rank, &axis, error));
        int64_t size = dims->dims[axis];
        int64_t step = op_input(node, 4) == NULL ? 1 : tensor_get_integer(op_input(node, 4), i);
        step = CLAMP(step, -INT32_MAX, INT32_MAX);
        if (step == 0) {
            return error_set(error, PARE_BAD_FILE, "a step cannot be 0");
        }
        int64_t start = tensor_get_integer(&node->inputs[1]->tensor, i);
        int64_t end = tensor_get_integer(&node->inputs[2]->tensor, i);
        start += start < 0 ? size : 0;
        end += end < 0 ? size : 0;
        int64_t last = step > 0 ? size : size - 1;
        start = CLAMP(start, 0, last);
        end = CLAMP(end, step > 0 ? 0 : -1, last);
        int64_t distance = step > 0 ? end - start : start - end;
        region->sizes.dims[axis] = divide_up(MAX(distance, 0), step > 0 ? step : -step);
        region->starts[axis] = start;
        region->steps[axis] = step;
    }
    return PARE_OK;
}

static pare_status slice_infer(const graph_node *node, pare_error *error) {
    slice_region region;
    TRY(slice_read(node, &region, error));
    return op_set_output(node, node->inputs[0]->tensor.type, region.sizes);
}

static bool slice_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    slice_region region;
    if (slice_read(node, &region, NULL) != PARE_OK) {
        return false;
    }
    strides layout = strides_broadcast(&input->shape, input->shape.rank);
    int64_t first = 0;
    for (int axis = 0; axis < input->shape.rank; axis++) {
        first += region.starts[axis] * layout.steps[axis];
        layout.steps[axis] *= region.steps[axis];
    }
    strides_gather(op_output(node), &region.sizes, input, first, &layout);
    return true;
}

const op_def op_slice = {
    .name = "Slice",
    .input_count = {.min = 3, .max = 5},
    .shape_inputs = ~1U,
    .infer = slice_infer,
    .forward = slice_forward,
};

pare_status pad_read(const graph_node *node, pad_amounts *amounts, pare_error *error) {
    int rank = node->inputs[0]->tensor.shape.rank;
    const tensor *pads = &node->inputs[1]->tensor;
    const tensor *axes = op_input(node, 3);
    if (axes != NULL) {
        TRY(op_require_list(axes, "axes", error));
    }
    int64_t count = axes == NULL ? rank : shape_count(&axes->shape);
    if (pads->data == NULL || shape_count(&pads->shape) != 2 * count) {
        return error_set(error, PARE_UNSUPPORTED,
                         "two amounts for each axis must be known before the model runs");
    }
    *amounts = (pad_amounts){{0}, {0}};
    for (int64_t i = 0; i < count; i++) {
        int axis;
        TRY(listed_axis(axes, i, rank, &axis, error));
        amounts->before[axis] = CLAMP(tensor_get_integer(pads, i), INT32_MIN, INT32_MAX);
        amounts->after[axis] = CLAMP(tensor_get_integer(pads, count + i), INT32_MIN, INT32_MAX);
    }
    return PARE_OK;
}

static pare_status pad_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *fill = op_input(node, 2);
    pad_amounts amounts;
    TRY(pad_read(node, &amounts, error));
    int mode;
    TRY(op_read_choice(node, "mode", (const char *[]){"constant", "reflect", "edge", "wrap", NULL},
                       &mode, error));
    if ((mode != 0 && shape_count(&input->shape) == 0) ||
        (fill != NULL && shape_count(&fill->shape) != 1)) {
        return error_set(error, PARE_UNSUPPORTED,
                         "it needs one value to fill with, or an input to repeat");
    }
    shape dims = input->shape;
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] += amounts.before[axis] + amounts.after[axis];
    }
    return op_set_output(node, input->type, dims);
}

int64_t pad_source_index(char mode, int64_t position, int64_t size) {
    if (position >= 0 && position < size) {
        return position;
    }
    int64_t period = mode == 'w' ? size : MAX(2 * size - 2, 1);
    int64_t phase = (position % period + period) % period;
    switch (mode) {
    case 'c':
        return -1;
    case 'e':
        return position < 0 ? 0 : size - 1;
    default:
        return phase < size ? phase : period - phase;
    }
}

static bool pad_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    const shape *dims = &output->shape;
    pad_amounts amounts;
    if (pad_read(node, &amounts, NULL) != PARE_OK) {
        return false;
    }
    char mode = node_text(node, "mode", "constant")[0];
    double fill = op_input(node, 2) == NULL ? 0 : tensor_get(op_input(node, 2), 0);
    strides layout = strides_broadcast(&input->shape, dims->rank);
    int last = MAX(dims->rank - 1, 0);
    int64_t length = shape_row_length(dims);
    for (int64_t row = 0; row < shape_count(dims); row += length) {
        int64_t start = 0;
        for (int64_t axis = last - 1, rest = row / length; axis >= 0 && start >= 0;
             rest /= dims->dims[axis--]) {
            int64_t index = pad_source_index(mode, rest % dims->dims[axis] - amounts.before[axis],
                                             input->shape.dims[axis]);
            start = index < 0 ? -1 : start + index * layout.steps[axis];
        }
        for (int64_t i = 0; i < length; i++) {
            int64_t index =
                pad_source_index(mode, i - amounts.before[last], shape_row_length(&input->shape));
            if (start < 0 || index < 0) {
                tensor_set(output, row + i, fill);
            } else {
                tensor_copy_element(output, row + i, input, start + index);
            }
        }
    }
    return true;
}

const op_def op_pad = {
    .name = "Pad",
    .input_count = {.min = 2, .max = 4},
    .shape_inputs = 1U << 1 | 1U << 3,
    .infer = pad_infer,
    .forward = pad_forward,
};

static pare_status expand_infer(const graph_node *node, pare_error *error) {
    shape dims;
    TRY(op_read_shape(&node->inputs[1]->tensor, &dims, error));
    TRY(shape_broadcast(&node->inputs[0]->tensor.shape, &dims, &dims, error));
    return op_set_output(node, node->inputs[0]->tensor.type, dims);
}

static bool expand_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const tensor *output = op_output(node);
    strides layout = strides_broadcast(&input->shape, output->shape.rank);
    strides_gather(output, &output->shape, input, 0, &layout);
    return true;
}

const op_def op_expand = {
    .name = "Expand",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = expand_infer,
    .forward = expand_forward,
};

static pare_status tile_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    shape dims;
    TRY(op_read_shape(&node->inputs[1]->tensor, &dims, error));
    TRY(shape_check(&dims, error));
    if (dims.rank != input->shape.rank) {
        return error_set(error, PARE_BAD_FILE, "it needs a count for each axis");
    }
    for (int axis = 0; axis < dims.rank; axis++) {
        dims.dims[axis] *= input->shape.dims[axis];
    }
    return op_set_output(node, input->type, dims);
}

static bool tile_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const shape *dims = &op_output(node)->shape;
    strides layout = strides_broadcast(&input->shape, dims->rank);
    const int64_t length = shape_row_length(&input->shape);
    const size_t bytes = type_bytes(input->type);
    for (int64_t i = 0; i < shape_count(dims); i += length) {
        int64_t source = 0;
        for (int64_t axis = dims->rank - 1, rest = i; axis >= 0; rest /= dims->dims[axis--]) {
            source += rest % input->shape.dims[axis] * layout.steps[axis];
        }
        memcpy((char *)op_output(node)->data + i * bytes, (char *)input->data + source * bytes,
               length * bytes);
    }
    return true;
}

const op_def op_tile = {
    .name = "Tile",
    .input_count = {.min = 2, .max = 2},
    .shape_inputs = 1U << 1,
    .infer = tile_infer,
    .forward = tile_forward,
};
