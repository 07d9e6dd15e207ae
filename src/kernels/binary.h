/* The contracts of the kernels for one-bit weights and two-bit activations.
 *
 * A code is an activation of 0 to 3. Packed, a byte holds the codes of four adjacent channels, the
 * first in its lowest bits, and zeros past the last channel. A weight's bit is set for -1.
 *
 * A tally adds up each code whose weight is +1, and 3 minus each of the others. It exceeds the
 * signed sum by a constant for each filter, and is never negative. */
#ifndef PARE_KERNELS_BINARY_H
#define PARE_KERNELS_BINARY_H

#include "kernels/elements.h"

#define CODE_BITS 2
#define CODE_LIMIT 3
#define CODES_IN_BYTE 4

/* With at most this many weights in a filter, a tally is less than INT16_MAX. */
#define BINARY_DEPTH_LIMIT 10900

static inline size_t packed_bytes(size_t code_count) {
    return (code_count + CODES_IN_BYTE - 1) / CODES_IN_BYTE;
}

/* A form of product takes its input in steps of so many channels, staged as it likes them. */
typedef enum binary_form {
    /* A step is a packed byte, staged as the offset of the table that has its tally for each of the
     * 16 ways to set four weights. A filter's weights for it are a byte of 0 to 15, so one shuffle
     * of that table serves a whole vector of filters. */
    BINARY_LOOKUP,

    /* A step is 32 channels, staged as a word of their low bits and one of their high bits. A
     * filter's weights for it are a word, and a tally is two counts of differing bits. */
    BINARY_POPCOUNT,

    BINARY_FORM_COUNT,
} binary_form;

static inline size_t binary_step_channels(binary_form form) {
    return form == BINARY_LOOKUP ? CODES_IN_BYTE : 32;
}

static inline size_t binary_staged_bytes(binary_form form) {
    return form == BINARY_LOOKUP ? sizeof(uint16_t) : 2 * sizeof(uint32_t);
}

/* Of one filter, for one step. */
static inline size_t binary_weight_bytes(binary_form form) {
    return form == BINARY_LOOKUP ? 1 : sizeof(uint32_t);
}

/* Where a channel of a step has its bit in those bytes. */
static inline size_t binary_weight_bit(binary_form form, size_t channel) {
    return form == BINARY_LOOKUP ? channel : channel % 16 * 2 + channel / 16;
}

/* Which filter of a vector of `count` has the weights at a place in it. */
static inline size_t binary_filter_at(binary_form form, size_t place, size_t count) {
    return form == BINARY_LOOKUP ? place / 2 + place % 2 * (count / 2) : place;
}

#define BINARY_PANEL_VECTORS 2

/* tallies[p][f] = the tally over steps s of input[pixel_offsets[p] + step_offsets[s]] under
 * weights[s][f], for each pixel p and each filter f of vector_count vectors. Offsets count bytes.
 */
typedef struct binary_product {
    const char *input;
    const uint32_t *pixel_offsets;
    size_t pixel_count;
    const uint32_t *step_offsets;
    size_t step_count;
    const char *weights;
    int vector_count;
    int16_t *tallies;
    size_t tally_stride;
} binary_product;

/* NULL where the instruction set has nothing for a form. */
typedef struct binary_form_kernels {
    unsigned needs; /* cpu_feature bits beyond the set's. */

    /* Zero codes are staged as zero bytes. */
    void (*stage)(const uint8_t *packed, size_t pixel_count, size_t pixel_bytes, void *output);
    void (*multiply)(const binary_product *job);
} binary_form_kernels;

/* output = clamp((tally - offset) * factor + bias + residual) */
typedef struct tally_scaling {
    const int32_t *offsets;
    const float *factors;
    const float *biases;
    float low;
    float high;
} tally_scaling;

#endif
