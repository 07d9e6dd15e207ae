/* Gives a float model one-bit weights and activations of a few bits, for training to make good. */
#ifndef PARE_QUANT_LOW_BIT_H
#define PARE_QUANT_LOW_BIT_H

#include "runtime/model.h"

#define FLOAT_BITS 32

typedef struct low_bit_options {
    int activation_bits; /* 1 to 8, or FLOAT_BITS. */
    float activation_top;
    bool scales_channels; /* Each filter has a magnitude of its own. */

    /* Whether the layers that no other comes before, or after, are among those changed. */
    bool takes_first;
    bool takes_last;
    const char *const *float_layers; /* Names or shell patterns. */
    size_t float_layer_count;
} low_bit_options;

/* Reads a text such as "w1a2". */
pare_status low_bit_parse(const char *text, int *activation_bits, pare_error *error);

/* Sets *count to the layers that it changed. Leaves the model inferred. */
pare_status low_bit_apply(model *subject, const low_bit_options *options, size_t *count,
                          pare_error *error);

#endif
