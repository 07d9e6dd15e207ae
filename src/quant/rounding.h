/* Turns layers' weights into integers, which completes the choices of a model's quantization. */
#ifndef PARE_QUANT_ROUNDING_H
#define PARE_QUANT_ROUNDING_H

#include "measure/layer_sampler.h"
#include "quant/placement.h"

typedef struct rounded_layer {
    /* In the order of the float weights, and without the zero point. NULL for other nodes. */
    int16_t *integers;
    float *scales;  /* For each filter, even where all have the same. */
    int zero_point; /* One for all filters, as ONNX Runtime's convolutions take no more. */
    float *biases;  /* NULL for a layer that has none. For a MatMul, only their corrections. */

    /* Over all filters, the variance that the rounding adds to an output. An estimate. */
    double noise;
} rounded_layer;

/* All that is decided about a prepared model's quantization. */
typedef struct quant_choices {
    const quant_profile *profile;
    const quant_scheme *scheme;
    quant_placement places;
    rounded_layer *layers; /* By node index. They also serve a placement with fewer layers. */
} quant_choices;

/* What adaptive rounding knows of the layers' inputs. It is measured on first use, and then serves
 * any placement of the same layers. Release its memory whatever happens. */
typedef struct rounding_data {
    const sample_source *source;
    arena memory;
    input_statistics *windows;
} rounding_data;

/* Fills in choices->layers, in the graph's arena. Only adaptive rounding needs the data. A weight
 * of zero stays zero. Warns of filters that are all zeros. */
pare_status quant_round_layers(const model *subject, quant_choices *choices, rounding_data *data,
                               int thread_count, pare_error *error);

/* A layer's rounded weights as a constant of the scheme's type, with the zero point added. */
graph_value *quant_add_integers(graph *network, const quant_choices *choices,
                                const graph_node *layer);

#endif
