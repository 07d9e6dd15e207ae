/* Operators that sum a tensor up where it lies, so that calibration need not fetch it. */
#include "graph/filter_layout.h"
#include "graph/gradient_ops.h"
#include "graph/rounding_math.h"
#include "kernels/elements.h"

shape statistics_view(const graph_node *node) {
    const shape *dims = &op_input(node, 0)->shape;
    const int axis = (int)node_int(node, "axis", -1);
    const int64_t images = node_int(node, "images", 1);
    const int64_t size = shape_count(dims) / images;
    const int64_t channels = axis < 0 ? 1 : dims->dims[axis];
    const int64_t run = axis < 0 ? size : shape_product(dims, axis + 1, dims->rank);
    return SHAPE(images, size / MAX(channels * run, 1), channels, run);
}

static pare_status statistics_infer(const graph_node *node, pare_error *error) {
    const shape view = statistics_view(node);
    op_set_output(node, PARE_FLOAT32,
                  node->op == &op_statistics ? SHAPE(view.dims[0], STATISTIC_COUNT, view.dims[2])
                                             : SHAPE(view.dims[0], HISTOGRAM_BINS));
    return op_require_floats(node, error);
}

static void statistics_channel(const float *x, filter_layout channels, int64_t channel,
                               float *table) {
    double figures[STATISTIC_COUNT] = {[STATISTIC_LOWS] = INFINITY, [STATISTIC_HIGHS] = -INFINITY};
    for (int64_t i = 0; i < channels.size; i++) {
        const double value = x[filter_element(channels, channel, i)];
        figures[STATISTIC_LOWS] = fmin(figures[STATISTIC_LOWS], value);
        figures[STATISTIC_HIGHS] = fmax(figures[STATISTIC_HIGHS], value);
        figures[STATISTIC_SUMS] += value;
        figures[STATISTIC_SQUARES] += value * value;
        figures[STATISTIC_ACTIVES] += value != 0;
        if (i % 2 == 1) {
            figures[STATISTIC_STEPS] += pow(value - x[filter_element(channels, channel, i - 1)], 2);
        }
    }
    for (int k = 0; k < STATISTIC_COUNT; k++) {
        table[k * channels.count + channel] = (float)figures[k];
    }
}

static bool statistics_forward(const graph_node *node) {
    const shape view = statistics_view(node);
    const filter_layout channels = {view.dims[2], view.dims[1] * view.dims[3], view.dims[3]};
    for (int64_t i = 0; i < view.dims[0] * channels.count; i++) {
        const int64_t first = i - i % channels.count;
        statistics_channel(op_floats(node, 0) + first * channels.size, channels, i - first,
                           (float *)op_output(node)->data + first * STATISTIC_COUNT);
    }
    return true;
}

const op_def op_statistics = {
    .name = "Statistics",
    .input_count = {.min = 1, .max = 1},
    .infer = statistics_infer,
    .forward = statistics_forward,
};

static bool histogram_forward(const graph_node *node) {
    const shape view = statistics_view(node);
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
    .infer = statistics_infer,
    .forward = histogram_forward,
};
