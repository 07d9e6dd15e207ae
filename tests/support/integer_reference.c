/* Runs the reference operators, and recomputes each integer node's results from the integers. */
#include "support/integer_reference.h"

#include "ops/infer.h"
#include "ops/op.h"
#include "ops/window.h"
#include "support/check.h"

#include <math.h>

static bool is_dequantized(const graph_value *value) {
    return value->producer != NULL && value->producer->op == &op_dequantize_linear;
}

static float scale_of(const graph_node *conversion, int64_t channel) {
    return ((float *)conversion->inputs[1]->tensor.data)[channel];
}

static int64_t stored(const graph_value *dequantized, int64_t index) {
    return tensor_get_integer(&dequantized->producer->inputs[0]->tensor, index);
}

static int64_t centered(const graph_value *dequantized, int64_t index) {
    return stored(dequantized, index) -
           tensor_get_integer(&dequantized->producer->inputs[2]->tensor, 0);
}

static int64_t convolution_sum(const graph_node *node, const window *frame, int64_t index,
                               int64_t filter) {
    const tensor *input_bytes = &node->inputs[0]->producer->inputs[0]->tensor;
    const tensor *weight_bytes = &node->inputs[1]->producer->inputs[0]->tensor;
    const int64_t *input = input_bytes->shape.dims;
    const int64_t *weights = weight_bytes->shape.dims;
    int zero = tensor_get_byte(&node->inputs[0]->producer->inputs[2]->tensor, 0);
    int64_t image = index / shape_product(&op_output(node)->shape, 1, 4);
    int64_t first_channel = filter / (weights[0] / node_int(node, "group", 1)) * weights[1];
    int64_t channels = weights[1];
    int64_t plane_size = input[2] * input[3];
    int64_t start = (image * input[1] + first_channel) * plane_size;
    int64_t taps = weights[2] * weights[3];
    int64_t sum = 0;
    for (int tap = 0; tap < taps; tap++) {
        int64_t pixel = window_pixel(frame, (int)(index / frame->x.output % frame->y.output),
                                     (int)(index % frame->x.output), tap / frame->x.kernel,
                                     tap % frame->x.kernel);
        for (int64_t c = 0; pixel >= 0 && c < channels; c++) {
            sum += (tensor_get_byte(input_bytes, start + c * plane_size + pixel) - zero) *
                   tensor_get_byte(weight_bytes, (filter * channels + c) * taps + tap);
        }
    }
    return sum;
}

static int64_t dense_sum(const graph_node *node, int64_t index, int64_t filter) {
    int64_t depth = node->inputs[0]->tensor.shape.dims[1];
    int64_t filters = op_output(node)->shape.dims[1];
    bool is_transposed = node_int(node, "transB", 0) != 0;
    int64_t sum = 0;
    for (int64_t k = 0; k < depth; k++) {
        sum += centered(node->inputs[0], index / filters * depth + k) *
               stored(node->inputs[1], is_transposed ? filter * depth + k : k * filters + filter);
    }
    return sum;
}

static float window_average(const graph_node *node, const window *frame, int64_t index) {
    int x = (int)(index % frame->x.output);
    int y = (int)(index / frame->x.output % frame->y.output);
    int64_t plane = index / frame->x.output / frame->y.output * frame->y.input * frame->x.input;
    bool counts_padding = node_int(node, "count_include_pad", 0) != 0;
    float total = 0;
    for (int tap_x = 0; tap_x < frame->x.kernel; tap_x++) {
        float column = 0;
        for (int tap_y = 0; tap_y < frame->y.kernel; tap_y++) {
            int64_t pixel = window_pixel(frame, y, x, tap_y, tap_x);
            column += (float)(pixel < 0 ? 0 : centered(node->inputs[0], plane + pixel)) *
                      (1 / (float)window_counted_taps(&frame->y, y, counts_padding));
        }
        total += column * (1 / (float)window_counted_taps(&frame->x, x, counts_padding));
    }
    return total;
}

/* One result of an integer node, in units of output_scale and not yet rounded. */
static float integer_result(const graph_node *node, const window *frame, int64_t index,
                            float output_scale) {
    const graph_value *input = node->inputs[0];
    float input_scale = scale_of(input->producer, 0);
    if (node->op == &op_add) {
        const graph_value *other = node->inputs[1];
        return (float)centered(input, index) * (input_scale / output_scale) +
               (float)centered(other, index) * (scale_of(other->producer, 0) / output_scale);
    }
    if (node->op == &op_average_pool) {
        return window_average(node, frame, index) * (input_scale / output_scale);
    }
    if (node->op == &op_global_average_pool) {
        int64_t pixels = shape_product(&input->tensor.shape, 2, 4);
        int64_t sum = 0;
        for (int64_t i = 0; i < pixels; i++) {
            sum += centered(input, index * pixels + i);
        }
        return (float)sum * (input_scale / (output_scale * (float)pixels));
    }
    const shape *dims = &op_output(node)->shape;
    int64_t filter = index / shape_product(dims, 2, dims->rank) % dims->dims[1];
    int64_t sum = stored(node->inputs[2], filter) +
                  (node->op == &op_conv ? convolution_sum(node, frame, index, filter)
                                        : dense_sum(node, index, filter));
    return (float)sum * (input_scale * scale_of(node->inputs[1]->producer, filter) / output_scale);
}

static void recompute(const graph_node *node) {
    bool is_rounded = node->op == &op_quantize_linear;
    const graph_node *core = is_rounded ? node->inputs[0]->producer : node;
    float low = -INFINITY;
    float high = INFINITY;
    if (core != NULL && is_rounded && (core->op == &op_relu || core->op == &op_clip)) {
        clamp_bounds(core, &low, &high);
        core = core->inputs[0]->producer;
    }
    if (core == NULL || !is_dequantized(core->inputs[0]) ||
        !(core->op == &op_gemm || core->op == &op_conv ||
          (is_rounded && (core->op == &op_add || core->op == &op_average_pool ||
                          core->op == &op_global_average_pool))) ||
        (core->op == &op_add && !is_dequantized(core->inputs[1]))) {
        return;
    }

    float scale = is_rounded ? scale_of(node, 0) : 1;
    bool has_window = core->op == &op_conv || core->op == &op_average_pool;
    const window_axis point = {.input = 1, .output = 1, .kernel = 1};
    const window frame = has_window ? window_of(core) : (window){point, point};
    for (int64_t i = 0; i < shape_count(&op_output(node)->shape); i++) {
        float value =
            fminf(fmaxf(integer_result(core, &frame, i, scale), low / scale), high / scale);
        tensor_set(op_output(node), i,
                   is_rounded ? rintf(value) + tensor_get(&node->inputs[2]->tensor, 0) : value);
    }
}

const tensor *run_integer_reference(model *subject, int batch_size, const float *input) {
    graph *network = subject->graph;
    assert_ok(model_infer(subject, batch_size, &test_error));
    network->inputs[0]->tensor.data = (void *)input;
    for (size_t i = 0; i < network->node_count; i++) {
        assert_ok(node_evaluate(network->nodes[i], &test_error));
        recompute(network->nodes[i]);
    }
    return &network->outputs[0]->tensor;
}
