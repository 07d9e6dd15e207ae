/* Operators that sum a tensor up where it lies, so that calibration need not fetch it. */
#include "graph/filter_layout.h"
#include "graph/gradient_ops.h"
#include "graph/rounding_math.h"
#include "kernels/elements.h"

shape survey_view(const graph_node *node) {
    const shape *dims = &op_input(node, 0)->shape;
    const int axis = (int)node_int(node, "axis", -1);
    const int64_t images = node_int(node, "images", 1);
    const int64_t size = shape_count(dims) / images;
    const int64_t channels = axis < 0 ? 1 : dims->dims[axis];
    const int64_t run = axis < 0 ? size : shape_product(dims, axis + 1, dims->rank);
    return SHAPE(images, size / MAX(channels * run, 1), channels, run);
}

static pare_status survey_infer(const graph_node *node, pare_error *error) {
    const shape view = survey_view(node);
    op_set_output(node, PARE_FLOAT32,
                  node->op == &op_survey ? SHAPE(view.dims[0], SURVEY_FIGURE_COUNT, view.dims[2])
                                         : SHAPE(view.dims[0], HISTOGRAM_BINS));
    return op_require_floats(node, error);
}

static void survey_channel(const float *x, filter_layout channels, int64_t channel, float *table) {
    double figures[SURVEY_FIGURE_COUNT] = {[SURVEY_LOWS] = INFINITY, [SURVEY_HIGHS] = -INFINITY};
    for (int64_t i = 0; i < channels.size; i++) {
        const double value = x[filter_element(channels, channel, i)];
        figures[SURVEY_LOWS] = fmin(figures[SURVEY_LOWS], value);
        figures[SURVEY_HIGHS] = fmax(figures[SURVEY_HIGHS], value);
        figures[SURVEY_SUMS] += value;
        figures[SURVEY_SQUARES] += value * value;
        figures[SURVEY_ACTIVES] += value != 0;
        if (i % 2 == 1) {
            figures[SURVEY_STEPS] += pow(value - x[filter_element(channels, channel, i - 1)], 2);
        }
    }
    for (int k = 0; k < SURVEY_FIGURE_COUNT; k++) {
        table[k * channels.count + channel] = (float)figures[k];
    }
}

static bool survey_forward(const graph_node *node) {
    const shape view = survey_view(node);
    const filter_layout channels = {view.dims[2], view.dims[1] * view.dims[3], view.dims[3]};
    for (int64_t i = 0; i < view.dims[0] * channels.count; i++) {
        const int64_t first = i - i % channels.count;
        survey_channel(op_floats(node, 0) + first * channels.size, channels, i - first,
                       (float *)op_output(node)->data + first * SURVEY_FIGURE_COUNT);
    }
    return true;
}

const op_def op_survey = {
    .name = "Survey",
    .input_count = {.min = 1, .max = 1},
    .infer = survey_infer,
    .forward = survey_forward,
};

static bool histogram_forward(const graph_node *node) {
    const shape view = survey_view(node);
    const float factor = node_float(node, "factor", 1);
    const float *x = op_floats(node, 0);
    float *counts = op_output(node)->data;
    op_clear_output(node);
    for (int64_t i = 0; i < shape_count(&view); i++) {
        counts[i / view.dims[3] * HISTOGRAM_BINS + histogram_bin(x[i], factor)] +=
            (float)(x[i] != 0);
    }
    return true;
}

const op_def op_histogram = {
    .name = "Histogram",
    .input_count = {.min = 1, .max = 1},
    .infer = survey_infer,
    .forward = histogram_forward,
};
