/* All of it works without data. */
#include "compat/tao/layer_start.h"

#include "compat/tao/network.h"
#include "graph/layer.h"
#include "models/families/layers.h"
#include "ops/op.h"

#include <math.h>
#include <string.h>

/* At the sample spec's rate, weights of Glorot's own size lose part of their pretraining in the
 * first epoch. */
#define GLOROT_MULTIPLE 3

/* Most of the first layer's filters answer to faint edges, and a small step toward brightness or
 * colour drowns those. At Glorot's size one epoch turns them ten times as far as any other layer.
 */
#define FIRST_LAYER_LENGTH 10

/* A window's largest value is taken as max(its middle, POOLING_GAIN * its mean). Their difference
 * has about this share of a value's variance. */
#define POOLING_GAIN 1.3
#define DIFFERENCE_VARIANCE 0.5

/* Such layers carry all of the signal in a few weights. Large ones change the more slowly. */
#define STAND_IN_GAIN 16

typedef struct channel_moments {
    double mean;
    double variance;
} channel_moments;

/* An estimate from the batch norms before it, as if their outputs were normal and independent. */
static channel_moments moments_of(const graph_value *value, int64_t channel) {
    const graph_node *node = value->producer;
    if (node->op == &op_batch_normalization) {
        return (channel_moments){tensor_get(op_input(node, 2), channel),
                                 pow(tensor_get(op_input(node, 1), channel), 2)};
    }
    const channel_moments first = moments_of(node->inputs[0], channel);
    if (node->op == &op_add) {
        const channel_moments second = moments_of(node->inputs[1], channel);
        return (channel_moments){first.mean + second.mean, first.variance + second.variance};
    }
    const double deviation = sqrt(first.variance) + 1e-12;
    const double z = first.mean / deviation;
    if (node->op == &op_max_pool) {
        /* The largest of a window of neighbours lies about a deviation above their mean. */
        return (channel_moments){first.mean + deviation, first.variance};
    }
    const double share = erfc(-z / M_SQRT2) / 2;
    const double density = exp(-z * z / 2) / sqrt(2 * M_PI);
    const double mean = first.mean * share + deviation * density;
    const double squares =
        (first.mean * first.mean + first.variance) * share + first.mean * deviation * density;
    return (channel_moments){mean, fmax(squares - mean * mean, 0)};
}

/* It passes its input on, exactly so for inference. In training, batch norm takes off the batch's
 * own mean and deviation, so its scale and bias must put about those back. */
static void start_as_neutral(const graph_node *norm, int64_t channel, channel_moments input) {
    const double numbers[] = {sqrt(input.variance + node_float(norm, "epsilon", 0)), input.mean,
                              input.mean, input.variance};
    for (size_t i = 0; i < ARRAY_COUNT(numbers); i++) {
        tensor_set(op_input(norm, i + 1), channel, numbers[i]);
    }
}

static void scale_filter(const graph_node *layer, int64_t filter, double gain) {
    for (size_t k = 1; k < layer->input_count; k++) {
        const tensor *numbers = op_input(layer, k);
        const int64_t size = shape_product(&numbers->shape, 1, numbers->shape.rank);
        for (int64_t i = filter * size; i < (filter + 1) * size; i++) {
            ((float *)numbers->data)[i] *= (float)gain;
        }
    }
    batch_norm_follow_input(batch_norm_after(layer), filter, gain, 0);
}

/* Each filter gives `own` times the middle of its channel's window, and `mean` times its mean. */
static void start_by_channel(const graph_node *layer, double own, double mean,
                             double variance_share) {
    const tensor *weights = op_input(layer, 1);
    const graph_node *norm = batch_norm_after(layer);
    const int64_t count = weights->shape.dims[0];
    const int64_t taps = shape_product(&weights->shape, 2, 4);
    memset(weights->data, 0, tensor_bytes(weights));
    for (int64_t channel = 0; channel < count; channel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            tensor_set(weights, (channel * count + channel) * taps + tap,
                       mean / (double)taps + (tap == taps / 2 ? own : 0));
        }
        if (norm != NULL) {
            const channel_moments input = moments_of(layer->inputs[0], channel);
            start_as_neutral(
                norm, channel,
                (channel_moments){(own + mean) * input.mean, variance_share * input.variance});
            scale_filter(layer, channel, STAND_IN_GAIN);
        }
    }
}

void layer_start_as_identity(const graph_node *layer) {
    start_by_channel(layer, 1, 0, 1);
}

/* max(a, b) = a + relu(b - a), and the shortcut brings a. */
void layer_start_as_pooling(const graph_node *layer) {
    start_by_channel(layer, -1, POOLING_GAIN, DIFFERENCE_VARIANCE);
}

static double filter_length(const graph_node *layer, int64_t filter) {
    const tensor *weights = op_input(layer, 1);
    const int64_t size = shape_product(&weights->shape, 1, weights->shape.rank);
    double squares = 0;
    for (int64_t i = filter * size; i < (filter + 1) * size; i++) {
        squares += pow(tensor_get(weights, i), 2);
    }
    return sqrt(squares);
}

/* Their root mean square. */
static double typical_length(const graph_node *layer) {
    const int64_t count = op_input(layer, 1)->shape.dims[0];
    double squares = 0;
    for (int64_t filter = 0; filter < count; filter++) {
        squares += pow(filter_length(layer, filter), 2);
    }
    return sqrt(squares / (double)count);
}

void layer_bring_to_usual_size(const graph_node *layer) {
    const shape *dims = &op_input(layer, 1)->shape;
    const double length = typical_length(layer);
    const double usual = layer->inputs[0]->kind == VALUE_INPUT
                             ? FIRST_LAYER_LENGTH
                             : GLOROT_MULTIPLE * layer_glorot_bound(dims) *
                                   sqrt((double)shape_product(dims, 1, dims->rank) / 3);
    for (int64_t filter = 0;
         batch_norm_after(layer) != NULL && length > 0 && filter < dims->dims[0]; filter++) {
        scale_filter(layer, filter, usual / length);
    }
}

/* The variance that one of its input channels gives a layer's normalized outputs. */
static double importance_to(const graph_node *next, int64_t channel) {
    const tensor *weights = op_input(next, 1);
    const int64_t taps = shape_product(&weights->shape, 2, 4);
    double squares = 0;
    for (int64_t filter = 0; filter < weights->shape.dims[0]; filter++) {
        const double factor = batch_normalization_affine(batch_norm_after(next), filter).factor;
        const int64_t first = (filter * weights->shape.dims[1] + channel) * taps;
        for (int64_t i = first; i < first + taps; i++) {
            squares += pow(factor * tensor_get(weights, i), 2);
        }
    }
    return squares * moments_of(next->inputs[0], channel).variance;
}

/* The convolution that alone reads a layer's rectified output, or NULL. */
static const graph_node *next_in_block(const graph_node *norm) {
    const graph_node *relu = value_sole_consumer(norm->outputs[0]);
    const graph_node *next =
        relu == NULL || relu->op != &op_relu ? NULL : value_sole_consumer(relu->outputs[0]);
    return next != NULL && next->op == &op_conv ? next : NULL;
}

void layer_size_by_importance(const graph_node *layer, arena *memory) {
    const graph_node *norm = batch_norm_after(layer);
    const int64_t count = op_input(layer, 1)->shape.dims[0];
    double *importances =
        norm == NULL ? NULL : arena_allocate(memory, (size_t)count, sizeof(double));
    if (importances == NULL) {
        return;
    }
    const graph_node *next = next_in_block(norm);
    for (int64_t filter = 0; next != NULL && filter < count; filter++) {
        importances[filter] = importance_to(next, filter);
    }
    /* The shortest over the longest. Wide layers have the most to spare: a threshold of 0.6 takes
     * none of 128 filters, a fifth of 256, and over a third of 512. */
    const double least = next == NULL ? 1 : CLAMP(0.8 - 0.15 * log2((double)count / 64), 0.35, 0.8);
    const double typical = typical_length(layer);
    for (int64_t filter = 0; filter < count; filter++) {
        int64_t rank = 0;
        for (int64_t other = 0; other < count; other++) {
            rank += importances[other] <= importances[filter];
        }
        const double share = least + (1 - least) * (double)rank / (double)count;
        const double length = filter_length(layer, filter);

        /* A dead filter stays so. */
        if (length > typical / 100) {
            scale_filter(layer, filter, typical * share * 2 / (1 + least) / length);
        }
    }
}
