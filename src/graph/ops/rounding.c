/* Operators that imitate quantization in floats, and their rules and Binarize's. */
#include "graph/binarize.h"
#include "graph/gradient.h"
#include "graph/rounding_math.h"

static bool fake_quantize_forward(const graph_node *node) {
    const byte_grid grid = byte_grid_of(op_floats(node, 1)[0], op_floats(node, 1)[1]);
    const float *x = op_floats(node, 0);
    float *output = op_output(node)->data;
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        output[i] = node->op == &op_fake_quantize
                        ? byte_grid_round(grid, x[i])
                        : byte_grid_gradient(grid, x[i], op_floats(node, 2)[i]);
    }
    return true;
}

const op_def op_fake_quantize = LIKE_FIRST_INPUT("FakeQuantize", 2, fake_quantize_forward);
const op_def op_fake_quantize_gradient =
    LIKE_FIRST_INPUT("FakeQuantizeGradient", 3, fake_quantize_forward);

/* Scaling a filter does not change how it rounds, so this holds after batch norm is folded too. */
static bool filters_forward(const graph_node *node) {
    const filter_layout filters =
        filter_layout_along(&op_output(node)->shape, (int)node_int(node, "axis", 0));
    const float *weights = op_floats(node, 0);
    float *rounded = op_output(node)->data;
    for (int64_t filter = 0; filter < filters.count; filter++) {
        float largest = 0;
        for (int64_t i = 0; i < filters.size; i++) {
            const float size = fabsf(weights[filter_element(filters, filter, i)]);
            largest = MAX(size, largest);
        }
        const float scale = filter_step(largest);
        for (int64_t i = 0; i < filters.size; i++) {
            const int64_t at = filter_element(filters, filter, i);
            rounded[at] = round_small(weights[at] / scale) * scale;
        }
    }
    return true;
}

const op_def op_fake_quantize_filters = LIKE_FIRST_INPUT("FakeQuantizeFilters", 1, filters_forward);

static bool observe_forward(const graph_node *node) {
    float low = 0;
    float high = 0;
    for (int64_t i = 0; i < shape_count(&op_input(node, 1)->shape); i++) {
        low = fminf(low, op_floats(node, 1)[i]);
        high = fmaxf(high, op_floats(node, 1)[i]);
    }
    op_copy_input(node);
    range_observe(op_output(node)->data, low, high, node_int(node, "is_symmetric", 0) != 0);
    return true;
}

const op_def op_observe_range = {
    .name = "ObserveRange",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = observe_forward,
    .is_update = true,
};

static void fake_quantize_append_gradient(gradient_builder *builder, const graph_node *node) {
    gradient_add_node(builder, node->inputs[0], &op_fake_quantize_gradient,
                      INPUTS(node->inputs[0], node->inputs[1], builder->dy));
}

/* The straight-through estimator: weights learn as if they were not rounded. */
static void weights_append_gradient(gradient_builder *builder, const graph_node *node) {
    gradient_add(builder, node->inputs[0], builder->dy);
}

const op_rules rounding_rules[] = {
    {&op_fake_quantize, .append_gradient = fake_quantize_append_gradient},
    {&op_fake_quantize_filters, weights_append_gradient, .parameter_inputs = 1U << 0},
    {&op_binarize, weights_append_gradient, .parameter_inputs = 1U << 0},
    {0},
};
