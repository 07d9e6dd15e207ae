/* Microkernels: one table of them for each instruction set. The five headers below give their
 * contracts.
 *
 * Images are dense and channels-last, of float32 or uint8. A kernel never allocates, cannot fail
 * and writes only what its contract says, but it may read up to KERNEL_SLACK_BYTES past the end of
 * any input. docs/quantization.md defines the integer arithmetic; every set gives the same bytes.
 */
#ifndef PARE_KERNELS_KERNELS_H
#define PARE_KERNELS_KERNELS_H

#include "base/error.h"
#include "kernels/binary.h"
#include "kernels/elements.h"
#include "kernels/products.h"
#include "kernels/sparse.h"
#include "kernels/windows.h"

#define KERNEL_SLACK_BYTES 64

/* The operations that differ between float images and byte images. */
typedef struct element_kernels {
    winograd_input_fn *winograd_input;
    winograd_output_fn *winograd_output;
    pool_fn *maximum;
    sum_pixels_fn *sum_pixels;
    transpose_fn *transpose;
} element_kernels;

/* NULL where the instruction set has nothing for a kind. */
typedef struct product_kernels {
    unsigned needs; /* cpu_feature bits beyond the set's. */
    multiply_fn *multiply;
    depthwise_fn *depthwise;
    spread_fn *spread;

    /* Turns `count` elements of an image, bytes or floats, into those of this kind. */
    void (*convert)(const void *input, size_t count, void *output);
} product_kernels;

typedef struct kernel_set {
    const char *name;
    unsigned needs;    /* cpu_feature bits. */
    int lanes;         /* 32-bit elements in a vector. */
    int panel_vectors; /* The widest product. */

    int paired_vector_limit;

    /* What PRODUCT_BYTES takes off each input, where the instruction is one for signed bytes. */
    int byte_offset;

    product_kernels products[PRODUCT_KIND_COUNT];
    depthwise_square_fn *depthwise_square; /* May be NULL. */
    const sparse_kernels *sparse;          /* May be NULL. */
    binary_kernels binary;
    finish_fn *finish;
    element_kernels floats;
    element_kernels bytes;
    pool_fn *blend;

    quantize_fn *quantize;
    combine_fn *combine;
    activate_fn *activate;
    look_up_fn *look_up;
    softmax_fn *softmax;
    normalize_fn *normalize;
    statistics_fn *statistics;
} kernel_set;

/* Fastest first. The engine takes the first that the CPU can run; tests take every such one. */
extern const kernel_set *const kernel_sets[];
extern const size_t kernel_set_count;

/* The fastest set that this CPU and PARE_ISA allow. */
pare_status kernel_set_select(const kernel_set **out, pare_error *error);

static inline bool kernel_set_can_multiply(const kernel_set *kernels, unsigned features,
                                           product_kind kind) {
    const product_kernels *row = &kernels->products[kind];
    return row->multiply != NULL && (row->needs & ~features) == 0;
}

#endif
