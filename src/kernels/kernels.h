/* Microkernels: one table of them for each instruction set. The headers below give their contracts.
 *
 * Images are dense and channels-last, of float32 or uint8. A kernel never allocates, cannot fail
 * and writes only what its contract says, but it may read up to KERNEL_SLACK_BYTES past the end of
 * any input. docs/quantization.md defines the integer arithmetic; every set gives the same bytes.
 */
#ifndef PARE_KERNELS_KERNELS_H
#define PARE_KERNELS_KERNELS_H

#include "base/error.h"
#include "kernels/binary.h"
#include "kernels/depthwise.h"
#include "kernels/elements.h"
#include "kernels/list.h"
#include "kernels/paired.h"
#include "kernels/products.h"
#include "kernels/sparse.h"

#define KERNEL_SLACK_BYTES 64

#define KERNEL_MEMBER(name, group, ...) void (*name)(__VA_ARGS__);

typedef struct element_kernels {
    ELEMENT_KERNEL_LIST(KERNEL_MEMBER)
} element_kernels;

/* The sums that a product keeps in registers. panels.h cuts and packs weights to fit. */
typedef struct tile_shape {
    int lanes;               /* Columns in a vector. */
    int panel_vectors;       /* At most. */
    int paired_vector_limit; /* Panels of up to this many vectors may have a paired tail. */
    int rows;                /* For the widest panel. */
    int narrow_rows;         /* For the others. */
} tile_shape;

/* One kind of product. `multiply` is NULL where the instruction set has nothing for it. */
typedef struct product_kernels {
    unsigned needs; /* cpu_feature bits beyond the set's. */
    tile_shape tile;

    /* What it takes off each input, where the instruction is one for signed bytes. */
    int input_offset;

    multiply_fn *multiply;
    void (*depthwise)(const depthwise_product *job);

    /* Turns `count` elements of an image, bytes or floats, into those of this kind. */
    void (*convert)(const void *input, size_t count, void *output);
} product_kernels;

typedef struct kernel_set {
    const char *name;
    unsigned needs;    /* cpu_feature bits. */
    int lanes;         /* 32-bit elements in a vector. */
    int panel_vectors; /* A panel for the kernels of list.h. No product's is wider. */

    product_kernels products[PRODUCT_KIND_COUNT];
    paired_kernels paired[PRODUCT_KIND_COUNT];

    /* NULL, or PRODUCT_BYTES by an instruction that saturates, in the tiles of PRODUCT_INT16. */
    multiply_fn *multiply_narrow;

    void (*depthwise_square)(const depthwise_square *job); /* May be NULL. */
    const sparse_kernels *sparse;                          /* May be NULL. */
    binary_form_kernels binary_forms[BINARY_FORM_COUNT];

    element_kernels floats;
    element_kernels bytes;
    KERNEL_LIST(KERNEL_MEMBER)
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
