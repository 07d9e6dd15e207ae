/* Reads the weights of a convolution: a little of them to choose its method, and then all of them,
 * in the one form that every method packs from. */
#include "ops/op.h"
#include "runtime/layers/convolution.h"

#include <math.h>
#include <stdlib.h>

/* Of the weights' words, for their density. A short look tells a dense layer, which must not cost
 * it time at each start. */
#define FIRST_SAMPLE_COUNT 64
#define SAMPLE_COUNT 2048

/* The weights as the node stores them, seen as the filters of the convolution. */
typedef struct stored_filters {
    scaled_constant source;
    int filter_axis;
    size_t stored_count; /* The length of that axis. */
    size_t channels;     /* In a filter. */
    size_t taps;
    size_t channel_step; /* In the stored tensor. */

    bool is_transposed; /* For a ConvTranspose, whose own window this is. */
    window frame;
    size_t phase_count;
} stored_filters;

static stored_filters stored_filters_of(const convolution *layer) {
    const graph_node *node = layer->match->inner.core;
    const shape *dims = &node->inputs[1]->tensor.shape;
    const int axis = linear_filter_axis(node);
    stored_filters set = {.filter_axis = axis,
                          .stored_count = (size_t)dims->dims[axis],
                          .channels = layer->channels / layer->groups,
                          .taps = (size_t)layer->frame.y.kernel * layer->frame.x.kernel,
                          .channel_step = (size_t)shape_product(dims, 2 - axis, dims->rank),
                          .is_transposed = node->op == &op_conv_transpose,
                          .phase_count = layer->filters / linear_output_channels(node)};
    scaled_constant_of(node->inputs[1], &set.source);
    set.frame = set.is_transposed ? window_of(node) : layer->frame;
    return set;
}

static size_t group_of(const stored_filters *set, size_t filter) {
    return filter / (set->stored_count * set->phase_count);
}

size_t filters_output_channel(const convolution *layer, size_t filter) {
    const graph_node *node = layer->match->inner.core;
    if (node->op != &op_conv_transpose) {
        return filter;
    }
    const size_t group_channels = linear_output_channels(node) / layer->groups;
    return filter / (layer->filters / layer->groups) * group_channels + filter % group_channels;
}

static int64_t zero_point_of(const stored_filters *set, size_t filter) {
    return scaled_constant_zero_point(&set->source, filter % set->stored_count);
}

/* Where a filter's tap is stored for its first channel; -1 for a tap that is zero. */
static int64_t tap_start(const stored_filters *set, size_t filter, size_t tap) {
    if (!set->is_transposed) {
        return (int64_t)(set->filter_axis == 0 ? filter * set->channels * set->taps + tap : filter);
    }
    const int64_t place =
        transposed_tap(&set->frame, filter / set->stored_count % set->phase_count, tap);
    const size_t kernel =
        group_of(set, filter) * set->channels * set->stored_count + filter % set->stored_count;
    return place < 0 ? -1 : (int64_t)kernel * set->frame.y.kernel * set->frame.x.kernel + place;
}

/* As the kernels will get it: a float layer's weights are dequantized. */
static bool weight_is_zero(const stored_filters *set, const convolution *layer, size_t filter,
                           size_t index) {
    const double stored = tensor_get(set->source.stored, (int64_t)index);
    if (set->source.scales == NULL) {
        return stored == 0;
    }
    return stored == (double)zero_point_of(set, filter) ||
           (!layer->is_integer &&
            scaled_constant_scale(&set->source, filter % set->stored_count) == 0);
}

/* A word is one float, or the bytes of four adjacent channels. */
static double sample_density(const stored_filters *set, const convolution *layer) {
    const size_t word_channels = layer->is_integer ? WORD_BYTES : 1;
    const size_t words = (set->channels + word_channels - 1) / word_channels;
    size_t found = 0;
    for (uint64_t i = 0; i < SAMPLE_COUNT; i++) {
        /* Multiples of the golden ratio spread evenly, and share no period with a pattern. */
        const size_t place =
            (i * 0x9E3779B97F4A7C15 >> 32) * (layer->filters * set->taps * words) >> 32;
        const size_t filter = place / words / set->taps;
        const int64_t start = tap_start(set, filter, place / words % set->taps);
        const size_t first = place % words * word_channels;
        const size_t end = start < 0 ? first : MIN(first + word_channels, set->channels);
        bool is_zero = true;
        for (size_t c = first; c < end && is_zero; c++) {
            is_zero = weight_is_zero(set, layer, filter, (size_t)start + c * set->channel_step);
        }
        found += !is_zero;
        if (i + 1 == FIRST_SAMPLE_COUNT && found > FIRST_SAMPLE_COUNT * 7 / 8) {
            return 1;
        }
    }
    return (double)found / SAMPLE_COUNT;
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

static void gather_filter(const stored_filters *set, size_t filter, const tensor *rows) {
    for (size_t tap = 0; tap < set->taps; tap++) {
        const int64_t start = tap_start(set, filter, tap);
        for (size_t c = 0; c < set->channels; c++) {
            const int64_t target = (int64_t)((filter * set->channels + c) * set->taps + tap);
            if (start >= 0) {
                tensor_copy_element(rows, target, set->source.stored,
                                    start + (int64_t)(c * set->channel_step));
            } else if (set->source.zero_points != NULL) {
                tensor_set_integer(rows, target, zero_point_of(set, filter));
            }
        }
    }
}

/* The stored elements, with a row for each filter. It has no data when memory runs out. */
static tensor filter_rows(const stored_filters *set, const convolution *layer, arena *scratch) {
    tensor rows = *set->source.stored;
    if (set->filter_axis == 0) {
        return rows;
    }
    rows.data =
        arena_allocate(scratch, layer->filters * set->channels * set->taps, type_bytes(rows.type));
    if (rows.data != NULL && !set->is_transposed) {
        transpose_matrix(layer->work, set->source.stored, &rows);
    }
    for (size_t filter = 0; rows.data != NULL && set->is_transposed && filter < layer->filters;
         filter++) {
        gather_filter(set, filter, &rows);
    }
    return rows;
}

static bool read_floats(plan *work, arena *scratch, const stored_filters *set, const tensor *rows,
                        convolution *layer) {
    const size_t depth = set->channels * set->taps;
    const bool is_ready = set->source.scales == NULL;
    float *values =
        is_ready ? rows->data : arena_allocate(scratch, layer->filters * depth, sizeof *values);
    float *biases =
        arena_allocate(&work->memory, layer->filters + work->kernels->lanes, sizeof *biases);
    if (values == NULL || biases == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < layer->filters; filter++) {
        biases[filter] = (float)linear_bias(layer->match, filters_output_channel(layer, filter));
        double zero_point = (double)zero_point_of(set, filter);
        float scale = scaled_constant_scale(&set->source, filter % set->stored_count);
        for (size_t i = filter * depth; i < (filter + 1) * depth && !is_ready; i++) {
            values[i] = (float)(tensor_get(rows, (int64_t)i) - zero_point) * scale;
        }
    }
    layer->weights = values;
    layer->rule.biases = biases;
    return true;
}

typedef struct weight_totals {
    int32_t sum;
    int32_t magnitude;
} weight_totals;

/* Of int8, or of uint8 less 128. In this form, the compiler sums sixteen at a time. */
static weight_totals totals_of(const tensor *rows, size_t first, size_t count) {
    const uint8_t *bytes = (const uint8_t *)rows->data + first;
    const uint8_t flip = rows->type == PARE_INT8 ? 0x80 : 0;
    int raised = 0;
    int magnitude = 0;
    for (size_t i = 0; i < count; i++) {
        uint8_t value = bytes[i] ^ flip;
        raised += abs(value - UINT8_MAX);
        magnitude += abs(value - 128);
    }
    return (weight_totals){127 * (int32_t)count - raised, magnitude};
}

/* Sets the sums of the weights, in `memory`, and from them the epilogue and the bounds. */
static bool sum_integers(plan *work, arena *memory, const stored_filters *set, const tensor *rows,
                         convolution *layer) {
    const graph_match *found = layer->match;
    const operand *input = &found->inputs[LINEAR_INPUT];
    const size_t depth = set->channels * set->taps;
    const general_epilogue *general = layer->rule.general;
    const bool has_float_biases = general != NULL && general->offsets != NULL;
    const size_t padded = layer->filters + work->kernels->lanes;
    int32_t *sums = arena_allocate(memory, layer->filters, sizeof *sums);
    uint32_t *biases = arena_allocate(&work->memory, padded, sizeof *biases);
    float *multipliers = arena_allocate(&work->memory, padded, sizeof *multipliers);
    if (rows->data == NULL || sums == NULL || biases == NULL || multipliers == NULL) {
        return false;
    }
    for (size_t filter = 0; filter < layer->filters; filter++) {
        weight_totals totals = totals_of(rows, filter * depth, depth);
        int32_t shifted =
            layer->weight_shifts == NULL ? 0 : layer->weight_shifts[filter] * (int32_t)depth;
        sums[filter] = totals.sum + shifted;
        int64_t magnitude = (int64_t)totals.magnitude + abs(shifted);
        layer->largest_sum =
            MAX(layer->largest_sum, (magnitude + abs(sums[filter])) / 2 * UINT8_MAX);

        /* The kernels multiply raw bytes, so the input's zero point is taken out here. */
        const size_t channel = filters_output_channel(layer, filter);
        const int64_t zero_point = operand_zero_point(input, linear_input_channel(found, channel));
        const double bias = has_float_biases ? 0 : linear_integer_bias(found, channel);
        biases[filter] = (uint32_t)((int64_t)bias - zero_point * sums[filter]);
        multipliers[filter] = linear_sum_scale(found, channel) / epilogue_unit(layer, filter);
        layer->rule.is_bounded &=
            (fabs(bias) + (double)magnitude * UINT8_MAX) * fabsf(multipliers[filter]) <
            ROUNDING_LIMIT;
    }
    layer->weight_sums = sums;
    layer->rule.biases = biases;
    layer->rule.multipliers = multipliers;
    return true;
}

/* NULL if the weights as int8 have no zero points. */
static const int16_t *find_shifts(const stored_filters *set, size_t filters, arena *memory) {
    const int middle = set->source.stored->type == PARE_UINT8 ? 128 : 0;
    int16_t *shifts = NULL;
    for (size_t filter = 0; filter < filters; filter++) {
        const int16_t shift = (int16_t)(middle - zero_point_of(set, filter));
        if (shift != 0 && shifts == NULL) {
            shifts = arena_allocate(memory, filters, sizeof *shifts);
        }
        if (shifts != NULL) {
            shifts[filter] = shift;
        }
    }
    return shifts;
}

void filters_survey(schedule *order, convolution *layer) {
    const stored_filters set = stored_filters_of(layer);
    if (layer->is_integer) {
        layer->weight_shifts = find_shifts(&set, layer->filters, &order->memory);
    }

    /* No method for one tap depends on the sums. Those wait until the weights are packed, so that
     * most weights of most models come from memory, and are transposed, only once. */
    if (layer->is_integer && set.taps > 1) {
        arena scratch = {0};
        const tensor rows = filter_rows(&set, layer, &scratch);
        order->memory.failed |= !sum_integers(order->work, &order->memory, &set, &rows, layer);
        arena_release(&scratch);
    }
    if (layer->groups == 1 && layer->weight_shifts == NULL &&
        layer->work->kernels->sparse != NULL) {
        layer->density = sample_density(&set, layer);
    }

    /* The pages that were read stay, and later give way to packed weights of at least their size.
     * Those in bf16 are half that. */
    if (layer->work->allows_bfloat16) {
        filters_evict(layer);
    }
}

bool filters_read(plan *work, arena *scratch, convolution *layer) {
    const stored_filters set = stored_filters_of(layer);
    const tensor rows = filter_rows(&set, layer, scratch);
    if (rows.data == NULL) {
        return false;
    }
    if (!layer->is_integer) {
        return read_floats(work, scratch, &set, &rows, layer);
    }
    layer->weights = rows.data;
    if (rows.type == PARE_UINT8) {
        const size_t count = layer->filters * set.channels * set.taps;
        uint8_t *lowered = arena_copy(scratch, rows.data, count, 1);
        for (size_t i = 0; i < count && lowered != NULL; i++) {
            lowered[i] ^= 0x80;
        }
        layer->weights = lowered;
    }
    return layer->weights != NULL &&
           (layer->weight_sums != NULL || sum_integers(work, scratch, &set, &rows, layer));
}

void filters_evict(const convolution *layer) {
    scaled_constant weights;
    scaled_constant_of(layer->match->inner.core->inputs[1], &weights);
    mapped_file_evict(layer->work->file, weights.stored->data, tensor_bytes(weights.stored));
}
