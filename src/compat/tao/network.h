/* The model that a spec describes. */
#ifndef PARE_COMPAT_TAO_NETWORK_H
#define PARE_COMPAT_TAO_NETWORK_H

#include "base/bytes.h"
#include "data/dataset.h"
#include "formats/json.h"
#include "runtime/model.h"

#define INPUT_NAME "input_1"
#define HEAD_NAME "predictions"
#define OUTPUT_NAME "predictions/Softmax"

/* Starts as {0}. The caller releases the model and frees the bytes, whatever happens. */
typedef struct spec_network {
    model subject;
    bool has_new_head;      /* On pretrained layers. */
    name_map guessed_norms; /* As train_job has them; in the graph's arena. */
    byte_writer attachment; /* Of the pretrained file. */
} spec_network;

/* With its pretrained weights, its preprocessing, and a head for the data's classes. */
pare_status network_from_spec(const json_t *spec, const dataset *data, spec_network *out,
                              pare_error *error);

/* TAO's ResNet, with its names and seeded weights. The model is inferred. With `strides_as_timm`,
 * one of bottlenecks pools after the stem and has its strides on the 3x3 convolutions. */
pare_status resnet_from_spec(const json_t *spec, int class_count, bool strides_as_timm, model *out,
                             pare_error *error);

/* Whether an inferred model is such a ResNet, under TAO's names or timm's. */
bool resnet_strides_as_timm(const model *source);

/* Copies into TAO's ResNet, from another or from timm's. Sets *fits to false, and changes nothing,
 * if the source is neither, or a layer before the head has another shape. Both are inferred. */
void resnet_take_weights(spec_network *target, const model *source, bool takes_head, bool *fits);

/* Makes an inferred model take the other input, and compute the same from the same pixels. */
pare_status network_change_input(model *subject, const preprocess_spec *wanted, pare_error *error);

/* Keeps what a batch norm gives for a channel whose input x has become gain (x + shift). */
void batch_norm_follow_input(const graph_node *norm, int64_t channel, double gain, double shift);

/* As Keras counts them, with batch norm's statistics. For an inferred graph. */
int64_t node_parameter_count(const graph_node *node);
int64_t network_parameter_count(const graph *network);

#endif
