/* One-bit weights, by mean scaling (Rastegari and others, 2016). */
#include "graph/binarize.h"

#include "graph/measure.h"

#include <math.h>

static bool binarize_forward(const graph_node *node) {
    const shape *dims = &op_output(node)->shape;
    const filter_layout filters = node_attribute(node, "axis") != NULL
                                      ? filter_layout_along(dims, (int)node_int(node, "axis", 0))
                                      : filter_layout_along(&SHAPE(1, shape_count(dims)), 0);
    const int64_t gap = filters.count * filters.run;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        const float *weights = (const float *)op_input(node, 0)->data + filter * filters.run;
        float *output = (float *)op_output(node)->data + filter * filters.run;
        double sum = 0;
        for (int64_t start = 0; start < filters.count * filters.size; start += gap) {
            for (int64_t i = start; i < start + filters.run; i++) {
                sum += fabsf(weights[i]);
            }
        }
        const float mean = (float)(sum / (double)filters.size);
        for (int64_t start = 0; start < filters.count * filters.size; start += gap) {
            for (int64_t i = start; i < start + filters.run; i++) {
                output[i] = weights[i] < 0 ? -mean : mean;
            }
        }
    }
    return true;
}

const op_def op_binarize = {
    .name = "Binarize",
    .input_count = {.min = 1, .max = 1},
    .infer = op_infer_like_input,
    .forward = binarize_forward,
    .is_internal = true,
};

bool graph_is_low_bit(const graph *network) {
    bool is_low_bit = false;
    for (size_t i = 0; i < network->node_count; i++) {
        is_low_bit |= network->nodes[i]->op == &op_binarize || network->nodes[i]->op == &op_levels;
    }
    return is_low_bit;
}
