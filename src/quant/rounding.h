/* Turns layers' weights into integers, which completes the choices of a model's quantization. */
#ifndef PARE_QUANT_ROUNDING_H
#define PARE_QUANT_ROUNDING_H

#include "compiler/observer.h"
#include "quant/placement.h"

typedef struct rounded_layer {
    /* In the order of the float weights, and without the zero point. NULL for other nodes. */
    int16_t *integers;
    float *scales;  /* For each filter, even where all have the same. */
    int zero_point; /* One for all filters, as ONNX Runtime's convolutions take no more. */
    float *biases;  /* NULL for a layer that has none. */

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

/* Fills in choices->layers, in the graph's arena. Only adaptive rounding needs the source. A weight
 * of zero stays zero. Warns of filters that are all zeros. */
pare_status quant_round_layers(const model *subject, quant_choices *choices,
                               const sample_source *source, int thread_count, pare_error *error);

/* A layer's rounded weights as a constant of the scheme's type, with the zero point added. */
graph_value *quant_add_integers(graph *network, const quant_choices *choices,
                                const graph_node *layer);

#endif
