/* The preparation that calibration and quantization share. It simplifies a model, and gives each
 * tensor a record: first of its place in the graph, then of its values on data. */
#ifndef PARE_QUANT_PROFILE_H
#define PARE_QUANT_PROFILE_H

#include "graph/layer.h"
#include "kernels/elements.h"
#include "models/fingerprint.h"
#include "quant/scheme.h"
#include "runtime/model.h"

/* A float tensor that depends on the model's input. Accepts NULL. */
static inline bool value_is_activation(const graph_value *value) {
    return value != NULL && value->tensor.type == PARE_FLOAT32 && value->tensor.data == NULL &&
           !value->is_in_tail;
}

/* Whether the node is a layer with constant parameters, in a form that has integer kernels. */
bool layer_is_quantizable(const graph_node *node);

/* So many first inputs are rounded where the node runs in integers. The others are settings. */
static inline size_t node_data_input_count(const graph_node *node) {
    return rules_of(node)->quant_rule == QUANT_OWN_RANGE ? node->input_count : 1;
}

/* The node's output, or that of the ReLU or Clip which alone reads it. */
graph_value *node_clamped_output(const graph_node *node);

/* Of one channel over all images. Calibration caches store these as they are. */
typedef struct channel_statistics {
    float low;
    float high;
    float usual_low; /* The means of each image's extremes. */
    float usual_high;
    float mean;
    float variance;
    float active;      /* The share that is not zero. */
    float correlation; /* Between neighbours in a row. */
} channel_statistics;

typedef struct tensor_profile {
    const char *name;
    int axis; /* Of the channels. With NO_AXIS, the whole tensor counts as one. */
    size_t channel_count;
    double pixel_count; /* Elements in one channel of one image. */

    bool is_observed; /* Some scheme may need its range. */
    bool is_final;    /* No layer comes after it. */

    /* For the result of an activation, however many nodes spell that: which, and of what value. */
    activation curve;
    size_t curve_source;
    bool is_inside_curve;
    bool feeds_only_curve;
    bool has_gains; /* The curve's last node multiplies each channel by a constant: see gains.h. */

    /* One number for each channel, on the way from a pooled image to the factors by which that
     * image is multiplied: squeeze-and-excite. */
    bool is_in_gate;

    /* Above 0, it is narrow: the weights that read it lie within this limit of zero, and its
     * largest byte is 255 - 2 * limit. */
    int narrow_weight_limit;

    bool is_rounded_for_attention; /* It is queries, keys or values, which are to be bytes. */

    bool has_range;
    value_range range;
    channel_statistics *channels; /* NULL until it is calibrated, and after a cache without them. */

    /* Of the error that rounding it causes, or NULL: see drift.h. */
    const channel_statistics *drift;
} tensor_profile;

/* Lives in the prepared graph's arena, and serves that graph's clones too. */
typedef struct quant_profile {
    tensor_profile *tensors; /* By value index. */
    size_t tensor_count;
    size_t image_count;
    bool has_inner_curves;     /* Between its layers are activations other than ReLU and Clip. */
    bool has_estimated_ranges; /* They were weighed for the channels as they are now. */

    /* What the ranges depend on, beside the images. */
    fingerprint network;
    fingerprint preprocessing;
} quant_profile;

/* The same model always gives the same profile. Each observed tensor has a range, of zeros. */
pare_status quant_prepare(model *subject, quant_profile *out, pare_error *error);

/* Where it saves a good share of a prepared model's work, puts 1x1 convolutions before upsampling,
 * as the compiler does only for float layers, and prepares the model again. No cache fits it then.
 */
pare_status quant_postpone_upsampling(model *subject, quant_profile *profile, pare_error *error);

static inline tensor_profile *profile_of(const quant_profile *profile, const graph_value *value) {
    return &profile->tensors[value->index];
}

/* Pixels have no outliers, and a model's largest outputs are the ones that count. */
static inline bool profile_may_clip(const quant_profile *profile, const graph_value *value) {
    const tensor_profile *record = profile_of(profile, value);
    return record->channels != NULL && !record->is_final && value->kind != VALUE_INPUT;
}

/* A guess from the range where the channel was not measured. */
channel_statistics profile_channel(const tensor_profile *record, size_t channel);

double profile_mean_square(const tensor_profile *record);

/* Whether some channel has less than a sixteenth of the whole tensor's range. */
bool profile_is_uneven(const tensor_profile *record);

/* The `count` channels of a node's input from `first` on go to its output from `offset` on, each to
 * `repeat` adjacent ones. The repeat is 0 where they do not correspond. */
typedef struct channel_route {
    size_t first;
    size_t count;
    size_t offset;
    size_t repeat;
} channel_route;

channel_route profile_route(const quant_profile *profile, const graph_node *node, size_t input,
                            size_t output);

/* Whether the node is a normalization that gives each of the profile's channels a constant scale
 * and bias. */
bool node_sets_scale(const quant_profile *profile, const graph_node *node);

/* Whether the profile of the layer's input is by the channels that the layer reads. */
bool layer_reads_channels(const quant_profile *profile, const graph_node *node);

/* Statistics for each channel of the layer's input. NULL when out of memory. */
channel_statistics *layer_input_statistics(const quant_profile *profile, const graph_node *node,
                                           arena *memory);

#endif
