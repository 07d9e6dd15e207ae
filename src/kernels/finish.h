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
    float a_rounder; /* ROUNDER; or 0 where a has no quantizer of its own, and is not rounded. */
} quantized_sum;

/* Values of less than this magnitude can be rounded first and clamped afterwards, as bytes. */
#define ROUNDING_LIMIT 0x1p22

/* Adding this to such a value leaves no bits for a fraction, so the addition rounds it. */
#define ROUNDER 0x1.8p23F

/* For each channel, clamp(value * factor, low, high). Bytes are that, rounded, plus the zero point.
 */
typedef struct channel_rounding {
    const float *factors;
    const float *lows;
    const float *highs;
    const int32_t *zero_points;
} channel_rounding;

/* activation(own * own_factor + other * other_factor). The other term is the destination's
 * residual, less its zero point if it is bytes; without a residual it is 1. */
typedef struct channel_sum {
    channel_rounding own; /* Its zero points play no part. */
    bool rounds_own;
    const float *own_factors;
    const float *other_factors;
    const int32_t *zero_points; /* NULL unless the residual is bytes. */
    activation activation;
} channel_sum;

/* The steps, in order, after the biases and the multipliers. All arrays have an element for each
 * channel, in whole vectors. */
typedef struct general_epilogue {
    const float *offsets; /* NULL, or the biases of an integer layer where no int32 holds them. */
    activation activation;
    bool has_sum;
    channel_sum sum;
    channel_rounding output;
} general_epilogue;

/* What turns a layer's sums into its output. */
typedef struct epilogue {
    const void *biases;       /* For each channel, of the sums' type. */
    const float *multipliers; /* For each channel when the sums are int32; otherwise NULL. */
    bool writes_bytes;

    /* Takes the place of the members below, which are then zero. Only `finish` knows it. */
    const general_epilogue *general;

    /* The simple epilogue makes bytes only from int32 sums, and its residual has the output's type.
     */
    bool is_bounded; /* No value reaches ROUNDING_LIMIT, whatever the input. */
    rounding inner;  /* With a residual: the layer's own rounding, before it. */
    quantized_sum sum;
    rounding output;
} epilogue;

/* Whether its residual, if it has one, is bytes. */
static inline bool epilogue_reads_bytes(const epilogue *rule) {
    return rule->general == NULL ? rule->writes_bytes : rule->general->sum.zero_points != NULL;
}

/* Some adjacent channels of an output's pixels. */
typedef struct destination {
    const epilogue *rule;
    size_t first_channel; /* Into the biases and multipliers. */
    size_t channel_count;
    size_t pixel_bytes;          /* From one pixel to the next. */
    char *output;                /* The first of these channels, of pixel 0. */
    const char *residual;        /* NULL, or the same place in a tensor of the output's shape. */
    size_t residual_pixel_bytes; /* 0 stands for pixel_bytes. */
} destination;

static inline size_t destination_residual_step(const destination *to) {
    return to->residual_pixel_bytes == 0 ? to->pixel_bytes : to->residual_pixel_bytes;
}

/* The same destination, so many pixels and channels on. The count of channels stays as it is. */
static inline destination destination_at(const destination *to, size_t pixel, size_t channel) {
    destination moved = *to;
    moved.first_channel += channel;
    moved.output +=
        pixel * to->pixel_bytes + channel * (to->rule->writes_bytes ? 1 : sizeof(float));
    if (to->residual != NULL) {
        moved.residual += pixel * destination_residual_step(to) +
                          channel * (epilogue_reads_bytes(to->rule) ? 1 : sizeof(float));
    }
    return moved;
}

#endif
