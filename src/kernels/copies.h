/* The kernels that move elements about: rows of list.h. */
#ifndef PARE_KERNELS_COPIES_H
#define PARE_KERNELS_COPIES_H

#include "kernels/elements.h"

/* Element (row, column) is `column * step` elements past data + row * row_bytes. */
typedef struct strided_rows {
    char *data;
    ptrdiff_t row_bytes;
    ptrdiff_t step;
} strided_rows;

/* All are always kept, since what is a view at one batch size may be a copy at another. */
#define COPY_KERNEL_LIST(KERNEL)                                                                   \
    /* Rows of adjacent bytes. It ignores the steps. */                                            \
    KERNEL(copy_runs, GROUP_ALWAYS, const strided_rows *source, size_t row_count,                  \
           size_t run_bytes, const strided_rows *target)

#define COPY_ELEMENT_KERNEL_LIST(KERNEL)                                                           \
    /* output[column * output_stride + row] = input[row * size.stride + column] */                 \
    KERNEL(transpose, GROUP_ALWAYS, const void *input, block_size size, void *output,              \
           size_t output_stride)                                                                   \
    /* Column c of source 0 goes to 2 c, and of source 1 to 2 c + 1. It ignores the steps. */      \
    KERNEL(interleave, GROUP_ALWAYS, const strided_rows sources[2], size_t row_count,              \
           size_t column_count, const strided_rows *target)                                        \
    KERNEL(copy_strided, GROUP_ALWAYS, const strided_rows *source, size_t row_count,               \
           size_t column_count, const strided_rows *target)

#endif
