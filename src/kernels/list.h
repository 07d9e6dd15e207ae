/* The generic kernels that every instruction set has, with their contracts. The members of a
 * kernel_set, each set's table, the tracer's stand-ins and what an emitted library keeps are all
 * made from these rows:
 *
 *     KERNEL(the function in generic/, its group, its parameters...)
 *
 * The kernels that multiply by weights differ from set to set: see kernels.h. */
#ifndef PARE_KERNELS_LIST_H
#define PARE_KERNELS_LIST_H

#include "kernels/copies.h"
#include "kernels/images.h"
#include "kernels/rows.h"
#include "kernels/winograd.h"

/* An emitted library keeps or drops a group as a whole. So each must serve only layers or methods
 * that the library then leaves out with it. */
typedef enum kernel_group {
    GROUP_ALWAYS = 0,
    GROUP_POOL = 1 << 0,
    GROUP_SUM_PIXELS = 1 << 1,
    GROUP_SOFTMAX = 1 << 2,
    GROUP_NORMALIZE = 1 << 3,
    GROUP_STATISTICS = 1 << 4,
    GROUP_WINOGRAD = 1 << 5,
    GROUP_SQUARE = 1 << 6,
    GROUP_SPARSE = 1 << 7,
    GROUP_CODES = 1 << 8,
    GROUP_LOOKUP = 1 << 9,
    GROUP_POPCOUNT = 1 << 10,
    GROUP_ATTENTION = 1 << 11,
    GROUP_IMAGE_NORM = 1 << 12,
    GROUP_REDUCE = 1 << 13,
    GROUP_RECURRENT = 1 << 14,
    GROUP_UNARY = 1 << 15,
    GROUP_SELECT = 1 << 16,
    GROUP_CHAIN = 1 << 17,
    GROUP_SPARSE_BLOCKS = 1 << 18,
    GROUP_NARROW = 1 << 19,
    GROUP_PAIRED = 1 << 20, /* Moved up by the kind of product. */
    GROUPS_PAIRED = 15 * GROUP_PAIRED,

    /* Likewise: the epilogue in a tile's registers, without which sums go through `finish`. */
    GROUP_EPILOGUE = 1 << 24,
    GROUPS_EPILOGUE = 15 * GROUP_EPILOGUE,
} kernel_group;

#define KERNEL_LIST(KERNEL)                                                                        \
    ELEMENTWISE_KERNEL_LIST(KERNEL)                                                                \
    ROW_KERNEL_LIST(KERNEL)                                                                        \
    IMAGE_KERNEL_LIST(KERNEL)                                                                      \
    COPY_KERNEL_LIST(KERNEL)                                                                       \
    /* Adds each column to the figures that the table, size.columns wide, has for it. */           \
    KERNEL(statistics, GROUP_STATISTICS, const float *input, block_size size, float *table)        \
    /* A packed code counts the bounds that its tally exceeds. Those are CODE_LIMIT rows, which    \
     * like the tallies' are whole pairs of vectors; past the last column they are INT16_MAX.      \
     * Here and in the next, only the tallies have a stride. */                                    \
    KERNEL(threshold_tallies, GROUP_CODES, const int16_t *tallies, block_size size,                \
           const int16_t *bounds, uint8_t *output)                                                 \
    KERNEL(scale_tallies, GROUP_CODES, const int16_t *tallies, block_size size,                    \
           const tally_scaling *rule, const float *residual, float *output)                        \
    /* codes = floor(clamp(input, 0, top) * factor + 0.5), a byte each; 0 for a NaN. */            \
    KERNEL(round_to_codes, GROUP_CODES, const float *input, size_t count, float top, float factor, \
           uint8_t *codes)                                                                         \
    /* Between dense rows of bytes and packed ones. */                                             \
    KERNEL(pack_codes, GROUP_CODES, const uint8_t *codes, size_t row_count, size_t channel_count,  \
           uint8_t *packed)                                                                        \
    KERNEL(unpack_codes, GROUP_CODES, const uint8_t *packed, size_t row_count,                     \
           size_t channel_count, uint8_t *codes)

/* Those that come in two, for images of floats and of bytes: NAME_floats and NAME_bytes. */
#define ELEMENT_KERNEL_LIST(KERNEL)                                                                \
    IMAGE_ELEMENT_KERNEL_LIST(KERNEL)                                                              \
    COPY_ELEMENT_KERNEL_LIST(KERNEL)                                                               \
    /* B' and A'. Integers come in as bytes, go on as int16, and come back as int32. */            \
    KERNEL(winograd_input, GROUP_WINOGRAD, const winograd_pass *pass)                              \
    KERNEL(winograd_output, GROUP_WINOGRAD, const winograd_pass *pass)

#endif
