/* The gradients of Slice, Gather and Resize, which send dy back to where each output was taken
 * from. */
#include "graph/gradient_ops.h"
#include "ops/resize.h"
#include "ops/strides.h"

static pare_status infer_like_first(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, node->inputs[0]->tensor.shape);
}

static bool slice_gradient_forward(const graph_node *node) {
    graph_node slice = *node;
    slice.input_count = GRADIENT_INPUT;
    slice_region region;
    if (slice_read(&slice, &region, NULL) != PARE_OK) {
        return false;
    }
    const shape *dims = &op_output(node)->shape;
    strides layout = strides_broadcast(dims, dims->rank);
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int axis = 0; axis < dims->rank; axis++) {
        dx += region.starts[axis] * layout.steps[axis];
        layout.steps[axis] *= region.steps[axis];
    }
    const int64_t length = shape_row_length(&region.sizes);
    const int64_t step = strides_row_step(&layout, dims);
    for (int64_t row = 0; row < shape_count(&region.sizes); row += length) {
        float *target = dx + strides_offset(&layout, &region.sizes, row);
        for (int64_t i = 0; i < length; i++) {
            target[i * step] = op_floats(node, GRADIENT_INPUT)[row + i];
        }
    }
    return true;
}

const op_def op_slice_gradient = {
    .name = "SliceGradient",
    .input_count = {.min = 3, .max = GRADIENT_INPUT + 1},
    .infer = infer_like_first,
    .forward = slice_gradient_forward,
};

static bool gather_gradient_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const int axis = op_axis(node, 0, dims->rank);
    const int64_t size = dims->dims[axis];
    const int64_t length = shape_product(dims, axis + 1, dims->rank);
    const float *dy = op_floats(node, GRADIENT_INPUT);
    float *dx = op_output(node)->data;
    op_clear_output(node);
    for (int64_t outer = 0; outer < shape_product(dims, 0, axis); outer++, dx += size * length) {
        for (int64_t i = 0; i < shape_count(&op_input(node, 1)->shape); i++, dy += length) {
            const int64_t index = tensor_get_integer(op_input(node, 1), i);
            if (index < -size || index >= size) {
                return false;
            }
            for (int64_t k = 0; k < length; k++) {
                dx[(index + size) % size * length + k] += dy[k];
            }
        }
    }
    return true;
}

const op_def op_gather_gradient = {
    .name = "GatherGradient",
    .input_count = {.min = 2, .max = GRADIENT_INPUT + 1},
    .infer = infer_like_first,
    .forward = gather_gradient_forward,
};

/* Spreads the part of dy under one index of each earlier axis, and returns where that part ends. */
static const float *spread(const resize_mapping *mapping, int axis, const float *dy, float share,
                           float *dx) {
    if (axis == mapping->input.rank) {
        *dx += share * *dy;
        return dy + 1;
    }
    const int64_t step = shape_product(&mapping->input, axis + 1, mapping->input.rank);
    for (int64_t i = 0; i < mapping->output.dims[axis]; i++) {
        const resize_taps taps = resize_taps_of(mapping, axis, i);
        if (taps.weight != 0) {
            spread(mapping, axis + 1, dy, share * taps.weight, dx + taps.second * step);
        }
        dy = spread(mapping, axis + 1, dy, share * (1 - taps.weight), dx + taps.first * step);
    }
    return dy;
}

static bool resize_gradient_forward(const graph_node *node) {
    const resize_mapping mapping = resize_mapping_of(node);
    op_clear_output(node);
    spread(&mapping, 0, op_floats(node, GRADIENT_INPUT), 1, op_output(node)->data);
    return true;
}

const op_def op_resize_gradient = {
    .name = "ResizeGradient",
    .input_count = {.min = 1, .max = GRADIENT_INPUT + 1},
    .infer = infer_like_first,
    .forward = resize_gradient_forward,
};
