/* The kernels that work across the pixels of an image: rows of list.h. */
#ifndef PARE_KERNELS_IMAGES_H
#define PARE_KERNELS_IMAGES_H

#include "kernels/elements.h"

typedef struct pool_tap {
    size_t offset; /* In bytes, from the start of a row. */
    float weight;
} pool_tap;

/* One row of output. Its pixel x comes from taps[tap_starts[x] .. tap_starts[x + 1] - 1] in each of
 * the input rows; there is at least one of each. */
typedef struct pool_row {
    const char *const *rows;
    const float *row_weights;
    size_t row_count;
    const pool_tap *taps;
    const uint32_t *tap_starts;
    size_t width;
    size_t channel_count;
    char *output;

    /* A maximum ignores these and the weights. */
    number_format format;
    bool writes_bytes;
    rounding rule;
} pool_row;

#define IMAGE_KERNEL_LIST(KERNEL)                                                                  \
    /* The weighted sum of the taps. */                                                            \
    KERNEL(blend, GROUP_POOL, const pool_row *job)

#define IMAGE_ELEMENT_KERNEL_LIST(KERNEL)                                                          \
    /* The largest of the taps. */                                                                 \
    KERNEL(maximum, GROUP_POOL, const pool_row *job)                                               \
    /* The sum of each column, of at most a panel; `sums` holds a whole one. Floats are then       \
     * multiplied by `factor`; bytes give int32 and ignore it. */                                  \
    KERNEL(sum_pixels, GROUP_SUM_PIXELS, const void *input, block_size size, float factor,         \
           void *sums)

#endif
