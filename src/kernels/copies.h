/* The kernels that move elements about: rows of list.h. */
#ifndef PARE_KERNELS_COPIES_H
#define PARE_KERNELS_COPIES_H

#include "kernels/elements.h"

#define COPY_KERNEL_LIST(KERNEL)

#define COPY_ELEMENT_KERNEL_LIST(KERNEL)                                                           \
    /* output[column * output_stride + row] = input[row * size.stride + column] */                 \
    KERNEL(transpose, GROUP_ALWAYS, const void *input, block_size size, void *output,              \
           size_t output_stride)

#endif
