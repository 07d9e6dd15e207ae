/* What turns a product's sums into a layer's output. */
#ifndef PARE_KERNELS_FINISH_H
#define PARE_KERNELS_FINISH_H

#include "kernels/elements.h"

/* Two quantized terms, in units of their sum's scale:
 *     (a - a's zero point) * a_ratio + (b - b_zero_point) * b_ratio */
typedef struct quantized_sum {
    float a_ratio;
    float b_ratio;
    int32_t b_zero_point;
} quantized_sum;

/* Values of less than this magnitude can be rounded first and clamped afterwards, as bytes. */
#define ROUNDING_LIMIT 0x1p22

/* What turns a layer's sums into its output. */
typedef struct epilogue {
    const void *biases;       /* For each channel, of the sums' type. */
    const float *multipliers; /* For each channel when the sums are int32; otherwise NULL. */
    bool writes_bytes;        /* Only from int32 sums. */
    bool is_bounded;          /* No value reaches ROUNDING_LIMIT, whatever the input. */
    rounding inner;           /* With a residual: the layer's own rounding, before it. */
    quantized_sum sum;
    rounding output;
} epilogue;

/* Some adjacent channels of an output's pixels. */
typedef struct destination {
    const epilogue *rule;
    size_t first_channel; /* Into the biases and multipliers. */
    size_t channel_count;
    size_t pixel_bytes;   /* From one pixel to the next. */
    char *output;         /* The first of these channels, of pixel 0. */
    const char *residual; /* NULL, or the same place in a tensor like the output. */
} destination;

#endif
