/* Reads layers' parameters, whether they are floats or integers behind DequantizeLinear. */
#include "runtime/layers/parameters.h"

#include "ops/op.h"
#include "runtime/layers/transposed.h"

#include <math.h>
#include <stdlib.h>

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

/* As many as the weights can have scales. A grouped ConvTranspose uses them again for each group.
 */
static size_t stored_filter_count(const graph_node *node) {
    return (size_t)node->inputs[1]->tensor.shape.dims[filter_axis(node)];
}

static size_t output_channel_count(const graph_node *node) {
    return node->op == &op_conv_transpose ? (size_t)op_output(node)->shape.dims[1]
                                          : stored_filter_count(node);
}

static size_t phase_count(const graph_node *node) {
    return node->op == &op_conv_transpose ? transposed_phase_count(node) : 1;
}

size_t parameters_filter_count(const graph_node *node) {
    return output_channel_count(node) * phase_count(node);
}

/* With strides or dilations far past the kernel, the ordinary convolution would be nearly all
 * zeros. */
static bool transposes_well(const graph_node *node) {
    window frame = transposed_window(node);
    return (double)phase_count(node) * frame.y.kernel * frame.x.kernel <=
           16.0 * (double)shape_product(&node->inputs[1]->tensor.shape, 2, 4);
}

bool parameters_are_constant(const graph_node *node, const graph_value *bias) {
    bool is_plain_product = (node->op == &op_gemm || node->op == &op_matmul) &&
                            node->inputs[1]->tensor.shape.rank == 2 &&
                            !node_int(node, "transA", 0) && node_float(node, "alpha", 1) == 1 &&
                            node_float(node, "beta", 1) == 1;
    bool is_layer = node->op == &op_conv || is_plain_product ||
                    (node->op == &op_conv_transpose && transposes_well(node));
    parameter source;
    if (!is_layer || op_output(node)->type != PARE_FLOAT32 ||
        shape_count(&node->inputs[0]->tensor.shape) == 0 ||
        !parameter_of(node->inputs[1], &source) ||
        !(is_per_tensor(&source) || source.axis == filter_axis(node))) {
        return false;
    }
    if (bias == NULL) {
        return true;
    }
    const shape *dims = &bias->tensor.shape;
    bool is_per_channel = (size_t)shape_count(dims) == output_channel_count(node) &&
                          shape_row_length(dims) == shape_count(dims);
    return parameter_of(bias, &source) && (is_per_channel || shape_count(dims) == 1) &&
           (is_per_tensor(&source) || source.axis == dims->rank - 1);
}

static double real_bias(const graph_value *given, size_t channel) {
    parameter bias;
    if (given == NULL || !parameter_of(given, &bias)) {
        return 0;
    }
    channel %= (size_t)shape_count(&bias.stored->shape);
    return (tensor_get(bias.stored, (int64_t)channel) - (double)zero_point_of(&bias, channel)) *
           scale_of(&bias, channel);
}

/* In units of the sums. A bias stored with that very scale comes back as it was stored. */
static double integer_bias(const graph_value *given, size_t channel, float sum_scale) {
    return rint(real_bias(given, channel) / sum_scale);
}

bool parameters_suit_integers(const graph_node *node, const graph_value *bias,
                              const operand *input) {
    parameter weights;
    if (!input->is_quantized || !parameter_of(node->inputs[1], &weights) ||
        weights.scales == NULL || type_bytes(weights.stored->type) != 1) {
        return false;
    }
    size_t channels = output_channel_count(node);
    int64_t depth = shape_count(&weights.stored->shape) / (int64_t)channels;
    size_t stored_count = stored_filter_count(node);
    int64_t middle = weights.stored->type == PARE_UINT8 ? 128 : 0;
    for (size_t channel = 0; channel < channels; channel++) {
        size_t filter = channel % stored_count;
        double largest_weight = 128 + fabs((double)(zero_point_of(&weights, filter) - middle));
        double offset = integer_bias(bias, channel, input->scale * scale_of(&weights, filter));
        if (!(fabs(offset) + (double)depth * UINT8_MAX * largest_weight <= INT32_MAX)) {
            return false;
        }
    }
    return true;
}

/* The stored weights with a row for each filter of the convolution. */
typedef struct filter_matrix {
    parameter source;
    tensor rows;
    size_t depth;
    size_t stored_count;
    size_t phase_count;
} filter_matrix;

static size_t output_channel_of(const filter_matrix *matrix, size_t filter) {
    return filter / (matrix->stored_count * matrix->phase_count) * matrix->stored_count +
           filter % matrix->stored_count;
}

/* The kernel reads past the end of its input, so it gets all but the last rows. */
static void transpose_matrix(const plan *work, const tensor *stored, const tensor *rows) {
    size_t bytes = type_bytes(stored->type);
    size_t depth = (size_t)stored->shape.dims[0];
    size_t filters = (size_t)stored->shape.dims[1];
    size_t spared = (size_t)divide_up(KERNEL_SLACK_BYTES, (int64_t)(filters * bytes));
    size_t first_spared = type_is_movable(stored->type) && depth > spared ? depth - spared : 0;
    element_kernels_for(work, stored->type)
        ->transpose(stored->data, (block_size){first_spared, filters, filters}, rows->data, depth);
    for (size_t i = first_spared * filters; i < depth * filters; i++) {
        tensor_copy_element(rows, (int64_t)(i % filters * depth + i / filters), stored, (int64_t)i);
    }
}

static bool read_matrix(arena *scratch, const graph_node *node, const convolution *layer,
                        filter_matrix *out) {
    *out = (filter_matrix){.depth = layer->channels / layer->groups * layer->frame.y.kernel *
                                    layer->frame.x.kernel,
                           .stored_count = stored_filter_count(node),
                           .phase_count = phase_count(node)};
    parameter_of(node->inputs[1], &out->source);
    const tensor *stored = out->source.stored;
    out->rows = *stored;
    if (filter_axis(node) == 0) {
        return true;
    }
    out->rows.data = arena_allocate(scratch, layer->filters * out->depth, type_bytes(stored->type));
    if (out->rows.data != NULL && node->op == &op_conv_transpose) {
        for (size_t i = 0; i < layer->filters * out->depth && out->source.zero_points != NULL;
             i++) {
            tensor_set_integer(&out->rows, (int64_t)i,
                               zero_point_of(&out->source, i / out->depth % out->stored_count));
        }
        transposed_gather(node, stored, &out->rows);
    } else if (out->rows.data != NULL) {
        transpose_matrix(layer->work, stored, &out->rows);
    }
    return out->rows.data != NULL;
}

static bool read_floats(plan *work, arena *scratch, const filter_matrix *matrix,
                        const graph_value *bias, convolution *layer) {
    bool is_ready = matrix->source.scales == NULL;
    float *values = is_ready
                        ? matrix->rows.data
                        : arena_allocate(scratch, layer->filters * matrix->depth, sizeof *values);
    float *biases =
        arena_allocate(&work->memory, layer->filters + work->kernels->lanes, sizeof *biases);
    if (values == NULL || biases == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < layer->filters; filter++) {
        biases[filter] = (float)real_bias(bias, output_channel_of(matrix, filter));
        double zero_point = (double)zero_point_of(&matrix->source, filter % matrix->stored_count);
        float scale = scale_of(&matrix->source, filter % matrix->stored_count);
        for (size_t i = filter * matrix->depth; i < (filter + 1) * matrix->depth && !is_ready;
             i++) {
            values[i] = (float)(tensor_get(&matrix->rows, (int64_t)i) - zero_point) * scale;
        }
    }
    layer->weights = values;
    layer->rule.biases = biases;
    return true;
}

static const int8_t *signed_weights(arena *scratch, const tensor *rows, size_t count) {
    if (rows->type == PARE_INT8) {
        return rows->data;
    }
    uint8_t *values = arena_copy(scratch, rows->data, count, 1);
    for (size_t i = 0; i < count && values != NULL; i++) {
        values[i] ^= 0x80;
    }
    return (const int8_t *)values;
}

typedef struct weight_totals {
    int32_t sum;
    int32_t magnitude;
} weight_totals;

/* In this form, the compiler sums sixteen at a time. */
static weight_totals totals_of(const int8_t *weights, size_t count) {
    const uint8_t *bytes = (const uint8_t *)weights;
    int raised = 0;
    int magnitude = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t value = bytes[i] ^ 0x80;
        raised += abs(value - UINT8_MAX);
        magnitude += abs(value - 128);
    }
    return (weight_totals){127 * (int32_t)count - raised, magnitude};
}

static bool read_integers(plan *work, arena *scratch, const filter_matrix *matrix,
                          const layer_match *found, convolution *layer) {
    size_t filters = layer->filters;
    const operand *input = &found->inputs[0];
    const int8_t *values = signed_weights(scratch, &matrix->rows, filters * matrix->depth);
    int16_t *shifts = arena_allocate(scratch, filters, sizeof *shifts);
    int32_t *sums = arena_allocate(scratch, filters, sizeof *sums);
    uint32_t *biases =
        arena_allocate(&work->memory, filters + work->kernels->lanes, sizeof *biases);
    float *multipliers =
        arena_allocate(&work->memory, filters + work->kernels->lanes, sizeof *multipliers);
    if (values == NULL || shifts == NULL || sums == NULL || biases == NULL || multipliers == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < filters; filter++) {
        size_t stored = filter % matrix->stored_count;
        shifts[filter] = (int16_t)((matrix->rows.type == PARE_UINT8 ? 128 : 0) -
                                   zero_point_of(&matrix->source, stored));
        layer->weight_shifts = shifts[filter] != 0 ? shifts : layer->weight_shifts;
        weight_totals totals = totals_of(values + filter * matrix->depth, matrix->depth);
        int32_t shifted = shifts[filter] * (int32_t)matrix->depth;
        sums[filter] = totals.sum + shifted;
        int64_t magnitude = (int64_t)totals.magnitude + abs(shifted);
        layer->largest_sum =
            MAX(layer->largest_sum, (magnitude + abs(sums[filter])) / 2 * UINT8_MAX);

        /* The kernels multiply raw bytes, so the input's zero point is taken out here. */
        float sum_scale = input->scale * scale_of(&matrix->source, stored);
        double bias = integer_bias(found->bias, output_channel_of(matrix, filter), sum_scale);
        biases[filter] = (uint32_t)((int64_t)bias - (int64_t)input->zero_point * sums[filter]);
        multipliers[filter] = sum_scale / operand_format(&found->inner.output).factor;
        layer->rule.is_bounded &=
            (fabs(bias) + (double)magnitude * UINT8_MAX) * fabsf(multipliers[filter]) <
            ROUNDING_LIMIT;
    }
    layer->weights = values;
    layer->weight_sums = sums;
    layer->rule.biases = biases;
    layer->rule.multipliers = multipliers;
    return true;
}

bool parameters_read(plan *work, arena *scratch, const layer_match *found, convolution *layer) {
    filter_matrix matrix;
    return read_matrix(scratch, found->inner.core, layer, &matrix) &&
           (layer->is_integer ? read_integers(work, scratch, &matrix, found, layer)
                              : read_floats(work, scratch, &matrix, found->bias, layer));
}

void parameters_evict(const plan *work, const graph_node *node) {
    parameter weights;
    parameter_of(node->inputs[1], &weights);
    mapped_file_evict(work->file, weights.stored->data, tensor_bytes(weights.stored));
}
