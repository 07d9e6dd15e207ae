/* Prepares a layer's weights for the paired products of kernels/paired.h. */
#ifndef PARE_RUNTIME_LAYERS_PAIRING_H
#define PARE_RUNTIME_LAYERS_PAIRING_H

#include "runtime/layers/convolution.h"

/* NULL where the instruction set has none. */
const paired_kernels *pairing_kernels(const plan *work, product_kind kind);

/* The panels for filters of this many words. Each column has its header before them. */
panel_set pairing_panels(const plan *work, size_t filters, size_t word_count);

/* Rough cycles for packing some rows and multiplying them by some vectors of columns. The words
 * include a column's header. */
double pairing_cycles(const plan *work, product_kind kind, double rows, double words,
                      size_t vector_count, double weight_bytes);

/* One matrix of weights, as [word][column] after each panel's header. */
typedef struct paired_matrix {
    product_kind kind;
    const panel_set *panels;

    /* It may be one of several that lie as [panel][matrix]. */
    char *weights;
    size_t filter_bytes; /* Of one filter in them all, */
    size_t filter_start; /* and in those before this one. */

    int largest_input; /* Of int16. A panel that leaves no room for it is not paired. */
    byte_shifts shifts;
} paired_matrix;

/* Scales or shifts the weights, and fills in the headers. For floats, returns the rows'
 * word_scales, in the plan's arena. */
const float *pairing_prepare(plan *work, const paired_matrix *matrix);

#endif
