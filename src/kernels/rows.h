/* The kernels that work along one axis: rows of list.h. */
#ifndef PARE_KERNELS_ROWS_H
#define PARE_KERNELS_ROWS_H

#include "kernels/elements.h"

#define ROW_KERNEL_LIST(KERNEL)                                                                    \
    /* Down each column. The output may be the input. */                                           \
    KERNEL(softmax, GROUP_SOFTMAX, const float *input, block_size size, float *output)             \
    /* Along each row: (x - mean) / sqrt(variance + epsilon) * scales + biases. */                 \
    KERNEL(normalize, GROUP_NORMALIZE, const float *input, block_size size, float epsilon,         \
           const float *scales, const float *biases, float *output)

#endif
