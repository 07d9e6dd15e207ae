/* What is decided about a model's quantization: where integers begin and end, and the weights. */
#ifndef PARE_QUANT_PLAN_H
#define PARE_QUANT_PLAN_H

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
typedef struct quant_plan {
    const quant_profile *profile;
    const quant_scheme *scheme;
    quant_placement places;
    rounded_layer *layers; /* By node index. They also serve a placement with fewer layers. */
} quant_plan;

#endif
