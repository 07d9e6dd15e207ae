/* Maxima and averages over the image axes of [N, C, H, W]. */
#include "ops/op.h"
#include "ops/window.h"

#include <math.h>

static pare_status pool_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    bool is_bytes = input->type == PARE_UINT8 || input->type == PARE_INT8;
    if (node->op == &op_average_pool || !is_bytes) {
        TRY(op_require_floats(node, error));
    }
    window frame;
    TRY(window_read(node, &input->shape, NULL, &frame, error));
    const int64_t *dims = input->shape.dims;
    return op_set_output(node, input->type,
                         SHAPE(dims[0], dims[1], frame.y.output, frame.x.output));
}

static double gather_window(const window *frame, const tensor *input, int64_t plane, int y, int x,
                            bool takes_max) {
    double result = takes_max ? -INFINITY : 0;
    for (int ky = 0; ky < frame->y.kernel; ky++) {
        for (int kx = 0; kx < frame->x.kernel; kx++) {
            int64_t pixel = window_pixel(frame, y, x, ky, kx);
            if (pixel >= 0) {
                double value = tensor_get(input, plane * frame->y.input * frame->x.input + pixel);
                result = takes_max ? MAX(result, value) : result + value;
            }
        }
    }
    return result;
}

static bool pool_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    window frame = window_of(node);
    bool takes_max = node->op == &op_max_pool;
    bool counts_padding = node_int(node, "count_include_pad", 0) != 0;
    int64_t index = 0;
    for (int64_t plane = 0; plane < shape_product(&input->shape, 0, 2); plane++) {
        for (int y = 0; y < frame.y.output; y++) {
            for (int x = 0; x < frame.x.output; x++) {
                double result = gather_window(&frame, input, plane, y, x, takes_max);
                if (!takes_max) {
                    result /= window_divisor(&frame, y, x, counts_padding);
                }
                tensor_set(op_output(node), index++, result);
            }
        }
    }
    return true;
}

const op_def op_max_pool = {
    .name = "MaxPool",
    .input_count = {.min = 1, .max = 1},
    .infer = pool_infer,
    .forward = pool_forward,
    .pooling = POOLING_MAX,
};

const op_def op_average_pool = {
    .name = "AveragePool",
    .input_count = {.min = 1, .max = 1},
    .infer = pool_infer,
    .forward = pool_forward,
    .pooling = POOLING_AVERAGE,
};

static pare_status indexed_pool_infer(const graph_node *node, pare_error *error) {
    if (node->output_count != 2) {
        return error_set(error, PARE_BAD_FILE, "it must have two outputs");
    }
    TRY(pool_infer(node, error));
    node->outputs[1]->tensor = (tensor){.type = PARE_INT64, .shape = op_output(node)->shape};
    return PARE_OK;
}

/* The first pixel that holds a window's maximum, or -1 if all of the window is padding. */
static inline int64_t largest_pixel(const window *frame, const tensor *input, int64_t start, int y,
                                    int x) {
    int64_t best = -1;
    float largest = 0;
    for (int ky = 0; ky < frame->y.kernel; ky++) {
        for (int kx = 0; kx < frame->x.kernel; kx++) {
            const int64_t pixel = window_pixel(frame, y, x, ky, kx);
            if (pixel < 0) {
                continue;
            }
            const float value = input->type == PARE_FLOAT32
                                    ? ((const float *)input->data)[start + pixel]
                                    : (float)tensor_get(input, start + pixel);
            if (best < 0) {
                best = pixel;
                largest = value;
            }

            /* As arithmetic, since no CPU can predict which pixel is the largest. */
            best += (pixel - best) * isgreater(value, largest);
            largest = MAX(value, largest);
        }
    }
    return best;
}

static bool indexed_pool_forward(const graph_node *node) {
    const tensor input = node->inputs[0]->tensor;
    const tensor output = *op_output(node);
    const window frame = window_of(node);
    const bool counts_by_column = node_int(node, "storage_order", 0) != 0;
    int64_t *indices = node->outputs[1]->tensor.data;
    int64_t done = 0;
    for (int64_t row = 0; row < shape_product(&output.shape, 0, 3); row++) {
        const int64_t start = row / frame.y.output * frame.y.input * frame.x.input;
        for (int x = 0, y = (int)(row % frame.y.output); x < frame.x.output; x++) {
            const int64_t pixel = largest_pixel(&frame, &input, start, y, x);
            if (pixel < 0) {
                return false;
            }
            if (input.type == PARE_FLOAT32) {
                ((float *)output.data)[done] = ((const float *)input.data)[start + pixel];
            } else {
                tensor_copy_element(&output, done, &input, start + pixel);
            }
            indices[done++] = start + (counts_by_column ? pixel % frame.x.input * frame.y.input +
                                                              pixel / frame.x.input
                                                        : pixel);
        }
    }
    return true;
}

/* ONNX's MaxPool with its second output. It is an operator apart, as no kernel and no rule of
 * MaxPool knows of the indices. */
const op_def op_max_pool_with_indices = {
    .name = "MaxPoolWithIndices",
    .input_count = {.min = 1, .max = 1},
    .output_limit = 2,
    .infer = indexed_pool_infer,
    .forward = indexed_pool_forward,
    .is_internal = true,
};

static pare_status global_infer(const graph_node *node, pare_error *error) {
    TRY(op_require_floats(node, error));
    shape dims = node->inputs[0]->tensor.shape;
    if (dims.rank < 3 || shape_product(&dims, 1, dims.rank) == 0) {
        return error_set(error, PARE_BAD_FILE, "an input of shape %s has no image to pool",
                         shape_text(&dims).text);
    }
    for (int axis = 2; axis < dims.rank; axis++) {
        dims.dims[axis] = 1;
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

static bool global_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const float *values = input->data;
    float *output = op_output(node)->data;
    int64_t pixels = shape_product(&input->shape, 2, input->shape.rank);
    for (int64_t plane = 0; plane < shape_product(&input->shape, 0, 2); plane++) {
        double sum = 0;
        float largest = -INFINITY;
        for (int64_t i = plane * pixels; i < (plane + 1) * pixels; i++) {
            sum += values[i];
            largest = MAX(largest, values[i]);
        }
        output[plane] = node->op == &op_global_max_pool ? largest : (float)(sum / (double)pixels);
    }
    return true;
}

const op_def op_global_average_pool = {
    .name = "GlobalAveragePool",
    .input_count = {.min = 1, .max = 1},
    .infer = global_infer,
    .forward = global_forward,
    .pooling = POOLING_AVERAGE,
};

const op_def op_global_max_pool = {
    .name = "GlobalMaxPool",
    .input_count = {.min = 1, .max = 1},
    .infer = global_infer,
    .forward = global_forward,
    .pooling = POOLING_MAX,
};
