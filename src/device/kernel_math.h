/* Operands and arithmetic that the inner loops of both back ends share. A GPU's kernels include
 * this, so it is valid C++ too. */
#ifndef PARE_DEVICE_KERNEL_MATH_H
#define PARE_DEVICE_KERNEL_MATH_H

#include "graph/update_math.h"
#include "kernels/activation.h"

/* Batch norm and its gradient are both y = clamp(x a + addend b + c), with constants a, b and c for
 * each channel. In the gradient, dy takes the place of x, and x that of the addend. Any pointer but
 * x and y may be NULL. */
typedef struct blend_operands {
    const void *x, *addend;
    void *y;
    const float *scale, *bias, *mean, *variance;
    const float *dscale, *dbias;
    float epsilon, low, high;
} blend_operands;

typedef struct blend_constants {
    float x_factor, addend_factor, offset;
} blend_constants;

/* `share` is that of one pixel, 1 / (N H W). The formulas are in device/calls.h. */
SHARED_INLINE blend_constants blend_constants_of(const blend_operands *blend, int64_t channel,
                                                 float share) {
    const float bias = blend->bias == NULL ? 0 : blend->bias[channel];
    if (blend->scale == NULL) {
        return (blend_constants){1, 1, bias};
    }
    /* NOLINTBEGIN(clang-analyzer-core.NullDereference): the vectors are left out in groups. */
    const float rstd = 1 / sqrtf(blend->variance[channel] + blend->epsilon);
    const float factor = blend->scale[channel] * rstd;
    if (blend->dscale == NULL) {
        return (blend_constants){factor, 1,
                                 blend->mean == NULL ? bias : bias - blend->mean[channel] * factor};
    }
    const float slope = -factor * rstd * blend->dscale[channel] * share;
    const float offset = -factor * blend->dbias[channel] * share - slope * blend->mean[channel];
    /* NOLINTEND(clang-analyzer-core.NullDereference) */
    return (blend_constants){factor, slope, offset};
}

/* As gate_params. Any pointer but dy may be NULL. */
typedef struct gate_operands {
    const void *dy, *addend, *y, *x;
    const float *mean;
    void *dx;
    float low, high; /* Both as y holds them. */
} gate_operands;

/* As map_params: with a range it rounds, and with dy it gives the gradient. */
typedef struct map_operands {
    const void *x, *dy;
    void *output;
    const float *range;
    activation activation;
} map_operands;

/* As update_params: AdamW if it has squares, and else SGD. */
typedef struct update_job {
    int64_t count;
    const update_rates *rates;
    bool is_regularized;
    float rate_factor;
    const float *gradient;
    const float *pruned; /* May be NULL. */
    float *weights, *momentum, *squares;
} update_job;

#endif
