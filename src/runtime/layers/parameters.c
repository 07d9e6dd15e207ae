/* Reads layers' parameters, whether they are floats or integers behind DequantizeLinear. */
#include "runtime/layers/parameters.h"

#include "ops/op.h"

#include <math.h>

/* A constant whose element i stands for (stored[i] - zero_points[c]) * scales[c], where c is its
 * index along `axis`. Floats have no scales. */
typedef struct parameter {
    const tensor *stored;
    const tensor *scales;
    const tensor *zero_points;
    int axis;
} parameter;

static bool parameter_of(const graph_value *value, parameter *out) {
    const graph_node *node = value->producer;
    if (node == NULL || node->op != &op_dequantize_linear) {
        *out = (parameter){.stored = &value->tensor};
        return value->tensor.data != NULL;
    }
    *out = (parameter){&node->inputs[0]->tensor, &node->inputs[1]->tensor, op_input(node, 2),
                       op_axis(node, 1, value->tensor.shape.rank)};
    return out->stored->data != NULL && out->scales->data != NULL &&
           (out->zero_points == NULL || out->zero_points->data != NULL);
}

static bool is_per_tensor(const parameter *source) {
    return source->scales == NULL || shape_count(&source->scales->shape) == 1;
}

static float scale_of(const parameter *source, size_t filter) {
    return source->scales == NULL
               ? 1
               : ((float *)source->scales->data)[is_per_tensor(source) ? 0 : filter];
}

static int64_t zero_point_of(const parameter *source, size_t filter) {
    return source->zero_points == NULL
               ? 0
               : tensor_get_integer(source->zero_points,
                                    is_per_tensor(source) ? 0 : (int64_t)filter);
}

static int filter_axis(const graph_node *node) {
    return node->op == &op_conv || node_int(node, "transB", 0) ? 0 : 1;
}

size_t parameters_filter_count(const graph_node *node) {
    return (size_t)node->inputs[1]->tensor.shape.dims[filter_axis(node)];
}

bool parameters_are_constant(const graph_node *node) {
    if (node->op != &op_conv && node->op != &op_gemm && node->op != &op_matmul) {
        return false;
    }
    const shape *input = &node->inputs[0]->tensor.shape;
    bool is_plain_product = node->inputs[1]->tensor.shape.rank == 2 && input->rank != 4 &&
                            shape_count(input) > 0 && !node_int(node, "transA", 0) &&
                            node_float(node, "alpha", 1) == 1 && node_float(node, "beta", 1) == 1;
    parameter weights;
    if ((node->op != &op_conv && !is_plain_product) || !parameter_of(node->inputs[1], &weights) ||
        !(is_per_tensor(&weights) || weights.axis == filter_axis(node))) {
        return false;
    }
    parameter bias;
    const graph_value *given = node_input(node, 2);
    const shape *dims = given == NULL ? NULL : &given->tensor.shape;
    return given == NULL || (parameter_of(given, &bias) && dims->rank > 0 &&
                             (size_t)dims->dims[dims->rank - 1] == parameters_filter_count(node) &&
                             (size_t)shape_count(dims) == parameters_filter_count(node));
}

static double real_bias(const graph_node *node, size_t filter) {
    parameter bias;
    if (node_input(node, 2) == NULL || !parameter_of(node->inputs[2], &bias)) {
        return 0;
    }
    return (tensor_get(bias.stored, (int64_t)filter) - (double)zero_point_of(&bias, filter)) *
           scale_of(&bias, filter);
}

/* In units of the sums. A bias stored with that very scale comes back as it was stored. */
static double integer_bias(const graph_node *node, size_t filter, float sum_scale) {
    return rint(real_bias(node, filter) / sum_scale);
}

bool parameters_suit_integers(const graph_node *node, const operand *input) {
    parameter weights;
    if (!input->is_quantized || !parameter_of(node->inputs[1], &weights) ||
        weights.scales == NULL || type_bytes(weights.stored->type) != 1) {
        return false;
    }
    size_t filters = parameters_filter_count(node);
    int64_t depth = shape_count(&weights.stored->shape) / (int64_t)filters;
    int64_t middle = weights.stored->type == PARE_UINT8 ? 128 : 0;
    for (size_t filter = 0; filter < filters; filter++) {
        double bias = integer_bias(node, filter, input->scale * scale_of(&weights, filter));
        double worst_sum = fabs(bias) + (double)depth * UINT8_MAX * 128;
        if (zero_point_of(&weights, filter) != middle || !(worst_sum <= INT32_MAX)) {
            return false;
        }
    }
    return true;
}

/* Where element `index` of a filter is stored. */
static size_t stored_index(const graph_node *node, size_t filter, size_t index, size_t filters,
                           size_t depth) {
    return filter_axis(node) == 0 ? filter * depth + index : index * filters + filter;
}

static bool read_floats(plan *work, arena *scratch, const graph_node *node,
                        const parameter *weights, convolution *layer) {
    size_t filters = layer->filters;
    size_t depth = (size_t)shape_count(&weights->stored->shape) / filters;
    bool is_ready = weights->scales == NULL && filter_axis(node) == 0;
    float *values =
        is_ready ? weights->stored->data : arena_allocate(scratch, filters * depth, sizeof *values);
    float *biases = arena_allocate(&work->memory, filters + work->kernels->lanes, sizeof *biases);
    if (values == NULL || biases == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < filters; filter++) {
        biases[filter] = (float)real_bias(node, filter);
        size_t first = stored_index(node, filter, 0, filters, depth);
        size_t step = stored_index(node, 0, 1, filters, depth);
        double zero_point = (double)zero_point_of(weights, filter);
        float scale = scale_of(weights, filter);
        for (size_t i = 0; i < depth && !is_ready; i++) {
            values[filter * depth + i] =
                (float)(tensor_get(weights->stored, (int64_t)(first + i * step)) - zero_point) *
                scale;
        }
    }
    layer->weights = values;
    layer->rule.biases = biases;
    return true;
}

static const int8_t *signed_filters(arena *scratch, const graph_node *node, const tensor *stored,
                                    size_t filters, size_t depth) {
    if (stored->type == PARE_INT8 && filter_axis(node) == 0) {
        return stored->data;
    }
    uint8_t *values = arena_allocate(scratch, filters, depth);
    uint8_t flip = stored->type == PARE_UINT8 ? 0x80 : 0;
    size_t step = stored_index(node, 0, 1, filters, depth);
    for (size_t filter = 0; values != NULL && filter < filters; filter++) {
        const uint8_t *source =
            (uint8_t *)stored->data + stored_index(node, filter, 0, filters, depth);
        for (size_t i = 0; i < depth; i++) {
            values[filter * depth + i] = source[i * step] ^ flip;
        }
    }
    return (const int8_t *)values;
}

bool parameters_read(plan *work, arena *scratch, const graph_node *node, const operand *input,
                     float output_scale, convolution *layer) {
    parameter weights;
    parameter_of(node->inputs[1], &weights);
    if (!layer->is_integer) {
        return read_floats(work, scratch, node, &weights, layer);
    }
    size_t filters = layer->filters;
    size_t depth = (size_t)shape_count(&weights.stored->shape) / filters;
    size_t padded = filters + work->kernels->lanes;
    const int8_t *values = signed_filters(scratch, node, weights.stored, filters, depth);
    uint32_t *biases = arena_allocate(&work->memory, padded, sizeof *biases);
    float *multipliers = arena_allocate(&work->memory, padded, sizeof *multipliers);
    if (values == NULL || biases == NULL || multipliers == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < filters; filter++) {
        int32_t total = 0;
        int32_t positive = 0;
        for (size_t i = filter * depth; i < (filter + 1) * depth; i++) {
            total += values[i];
            positive += MAX(values[i], 0);
        }
        int64_t largest = (int64_t)MAX(positive, positive - total) * UINT8_MAX;
        layer->largest_sum = MAX(layer->largest_sum, largest);

        /* The kernels multiply raw bytes, so the input's zero point is taken out here. */
        float sum_scale = input->scale * scale_of(&weights, filter);
        biases[filter] = (uint32_t)((int64_t)integer_bias(node, filter, sum_scale) -
                                    (int64_t)input->zero_point * total);
        multipliers[filter] = sum_scale / output_scale;
    }
    layer->weights = values;
    layer->rule.biases = biases;
    layer->rule.multipliers = multipliers;
    return true;
}
