/* The shape rule and the plain C of GridSample. */
#include "ops/grid_sample.h"

#include "ops/op.h"
#include "ops/resize.h"
#include "ops/strides.h"

#include <math.h>

#define GRID_AXIS_LIMIT 3

pare_status grid_sampler_read(const graph_node *node, grid_sampler *out, pare_error *error) {
    int method;
    int padding;
    /* Opset 20 dropped the "bi". */
    TRY(op_read_choice(node, "mode", NAMES("linear", "cubic", "nearest", "bilinear", "bicubic"),
                       &method, error));
    TRY(op_read_choice(node, "padding_mode", NAMES("zeros", "border", "reflection"), &padding,
                       error));
    *out = (grid_sampler){(grid_method)(method % GRID_METHOD_COUNT), (grid_padding)padding,
                          node_int(node, "align_corners", 0) != 0};
    return PARE_OK;
}

static pare_status grid_sample_infer(const graph_node *node, pare_error *error) {
    const shape *input = &node->inputs[0]->tensor.shape;
    const shape *grid = &node->inputs[1]->tensor.shape;
    grid_sampler sampler;
    TRY(op_require_floats(node, error));
    TRY(grid_sampler_read(node, &sampler, error));
    if (input->rank < 3 || input->rank > 2 + GRID_AXIS_LIMIT || grid->rank != input->rank ||
        grid->dims[0] != input->dims[0] || shape_row_length(grid) != input->rank - 2 ||
        shape_product(input, 2, input->rank) == 0) {
        return error_set(error, PARE_BAD_FILE, "a grid of shape %s cannot sample the shape %s",
                         shape_text(grid).text, shape_text(input).text);
    }
    shape dims = *input;
    for (int axis = 2; axis < dims.rank; axis++) {
        dims.dims[axis] = grid->dims[axis - 1];
    }
    return op_set_output(node, PARE_FLOAT32, dims);
}

/* The pixel that stands for one which may be outside, or -1 for a zero. */
static int64_t grid_pixel(const grid_sampler *sampler, int64_t pixel, int64_t size) {
    if (pixel >= 0 && pixel < size) {
        return pixel;
    }
    if (sampler->padding != GRID_REFLECTION) {
        return sampler->padding == GRID_ZEROS ? -1 : CLAMP(pixel, 0, size - 1);
    }
    const int64_t period = sampler->aligns_corners ? MAX(2 * size - 2, 1) : 2 * size;
    const int64_t phase = (pixel % period + period) % period;
    return phase < size ? phase : period - phase - !sampler->aligns_corners;
}

/* Extends the taps of the earlier axes by one axis. */
static void grid_taps_extend(const grid_sampler *sampler, const grid_taps *from, float coordinate,
                             int64_t size, grid_taps *to) {
    float place = grid_place(sampler, coordinate, size);
    place = sampler->method == GRID_NEAREST ? rintf(place) : place;
    const float below = floorf(place);
    const bool is_cubic = sampler->method == GRID_CUBIC;
    const int last = is_cubic ? 2 : sampler->method == GRID_LINEAR;
    to->count = 0;
    for (int step = is_cubic ? -1 : 0; step <= last; step++) {
        const int64_t pixel = grid_pixel(sampler, (int64_t)below + step, size);
        const float distance = fabsf(place - below - (float)step);
        const float weight =
            is_cubic ? (float)cubic_weight(distance, CUBIC_USUAL_SHARPNESS) : 1 - distance;
        for (int i = 0; i < from->count && pixel >= 0; i++) {
            to->offsets[to->count] = from->offsets[i] * size + pixel;
            to->weights[to->count++] = from->weights[i] * weight;
        }
    }
}

void grid_taps_of(const grid_sampler *sampler, const shape *dims, const float *point,
                  grid_taps *out) {
    static const grid_taps whole = {.count = 1, .weights = {1}};
    const int last = dims->rank - 3;
    grid_taps stages[GRID_AXIS_LIMIT];
    const grid_taps *from = &whole;
    for (int axis = 0; axis < last; axis++) {
        grid_taps_extend(sampler, from, point[last - axis], dims->dims[2 + axis], &stages[axis]);
        from = &stages[axis];
    }
    grid_taps_extend(sampler, from, point[0], dims->dims[2 + last], out);
}

static bool grid_sample_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const shape *dims = &input->shape;
    const int axis_count = dims->rank - 2;
    const int64_t plane_size = shape_product(dims, 2, dims->rank);
    const int64_t point_count = shape_product(&op_output(node)->shape, 2, dims->rank);
    const float *point = node->inputs[1]->tensor.data;
    grid_sampler sampler;
    if (grid_sampler_read(node, &sampler, NULL) != PARE_OK) {
        return false;
    }
    for (int64_t image = 0; image < dims->dims[0]; image++) {
        for (int64_t i = 0; i < point_count; i++, point += axis_count) {
            grid_taps taps;
            grid_taps_of(&sampler, dims, point, &taps);
            for (int64_t plane = image * dims->dims[1]; plane < (image + 1) * dims->dims[1];
                 plane++) {
                const float *pixels = (const float *)input->data + plane * plane_size;
                float sum = 0;
                for (int k = 0; k < taps.count; k++) {
                    sum += pixels[taps.offsets[k]] * taps.weights[k];
                }
                ((float *)op_output(node)->data)[plane * point_count + i] = sum;
            }
        }
    }
    return true;
}

const op_def op_grid_sample = {
    .name = "GridSample",
    .input_count = {.min = 2, .max = 2},
    .infer = grid_sample_infer,
    .forward = grid_sample_forward,
    .needs_float32 = true,
};
