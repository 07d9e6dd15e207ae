/* Folds a change of preprocessing into a model's first layer. Only its border differs then, since
 * the zeros that pad the image stand for another colour. */
#include "compat/tao/network.h"

#include "graph/edit.h"
#include "graph/layer.h"
#include "models/families/backbone.h"
#include "ops/op.h"

#include <math.h>

/* The wanted channel that holds the pixels of an old one. Grey stands in for each colour, and
 * green for grey. */
static int channel_for(const preprocess_spec *old, const preprocess_spec *wanted, int channel) {
    return wanted->channels == 1           ? 0
           : old->channels == 1            ? 1
           : old->is_bgr == wanted->is_bgr ? channel
                                           : 2 - channel;
}

void batch_norm_follow_input(const graph_node *norm, int64_t channel, double gain, double shift) {
    const double factor = batch_normalization_affine(norm, channel).factor;
    const double variance = gain * gain * tensor_get(op_input(norm, 4), channel);
    tensor_set(op_input(norm, 1), channel,
               factor * sqrt(variance + node_float(norm, "epsilon", 1e-5F)) / gain);
    tensor_set(op_input(norm, 3), channel, gain * (tensor_get(op_input(norm, 3), channel) + shift));
    tensor_set(op_input(norm, 4), channel, variance);
}

/* Where batch norm follows, it takes the change of scale, so that the weights keep their size, and
 * with it the pace at which they learn. */
static pare_status fold(graph *network, graph_node *layer, const preprocess_spec *old,
                        const preprocess_spec *wanted, pare_error *error) {
    const graph_node *norm = batch_norm_after(layer);
    const double gain = norm == NULL ? 1 : (double)wanted->scale[0] / old->scale[0];
    const tensor before = *op_input(layer, 1);
    shape dims = before.shape;
    dims.dims[1] = wanted->channels;
    const int64_t taps = shape_product(&dims, 2, dims.rank);
    float *weights = arena_allocate(&network->memory, (size_t)shape_count(&dims), sizeof *weights);
    float *bias =
        norm == NULL || node_input(layer, 2) != NULL ? layer_own_bias(network, layer) : NULL;
    TRY(graph_check(network, error));
    for (int64_t filter = 0; filter < dims.dims[0]; filter++) {
        double offset = 0;
        for (int channel = 0; channel < old->channels; channel++) {
            const int place = channel_for(old, wanted, channel);
            for (int64_t tap = 0; tap < taps; tap++) {
                const double weight =
                    tensor_get(&before, (filter * old->channels + channel) * taps + tap) *
                    old->scale[channel];
                weights[(filter * wanted->channels + place) * taps + tap] +=
                    (float)(gain * weight / wanted->scale[place]);
                offset += weight * (wanted->mean[place] - old->mean[channel]);
            }
        }
        if (bias != NULL) {
            bias[filter] = (float)(gain * (bias[filter] + offset));
        }
        if (norm != NULL) {
            batch_norm_follow_input(norm, filter, gain, bias == NULL ? -offset : 0);
        }
    }
    graph_set_constant(network, layer->inputs[1], PARE_FLOAT32, dims, weights);
    network->inputs[0]->declared.dims[1] = wanted->channels;
    return graph_tidy(network, error);
}

pare_status network_change_input(model *subject, const preprocess_spec *wanted, pare_error *error) {
    const preprocess_spec old = subject->preprocess;
    if (!preprocess_normalizes_alike(&old, wanted)) {
        graph_node *layer = value_sole_consumer(subject->graph->inputs[0]);
        if (layer == NULL || layer->op != &op_conv || layer_weights(layer) == NULL ||
            node_int(layer, "group", 1) != 1 || old.is_standardized) {
            return error_set(error, PARE_UNSUPPORTED,
                             "it was made for other preprocessing than the spec's, and does not "
                             "start with a convolution that could make up for that");
        }
        TRY(fold(subject->graph, layer, &old, wanted, error));
    }
    subject->preprocess = *wanted;
    subject->preprocess.is_channels_last = old.is_channels_last;
    model_set_image_size(subject, wanted->width, wanted->height);
    return model_infer(subject, 2, error);
}
