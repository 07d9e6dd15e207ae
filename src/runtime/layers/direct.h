/* A layer that is computed by the direct method. */
#ifndef PARE_RUNTIME_LAYERS_DIRECT_H
#define PARE_RUNTIME_LAYERS_DIRECT_H

#include "runtime/layers/convolution.h"

typedef struct narrow_pieces {
    const narrow_piece *items;
    size_t count;
} narrow_pieces;

typedef struct direct_job {
    convolution layer;
    product_kind kind;
    multiply_fn *multiply;
    void (*convert)(const void *input, size_t count, void *output); /* NULL to copy as it is. */
    size_t element_bytes; /* Of the image, or of its copy. So are the next. */
    size_t pixel_bytes;
    bool copies_input;
    size_t row_bytes;

    size_t segment_taps;
    size_t segment_words;
    size_t *segment_offsets;

    /* For a layer that maps pixel to pixel, and so takes its batch as one image: those of any run.
     */
    size_t *pixel_offsets;

    panel_set panels; /* Of one group. */
    char *weights;
    narrow_pieces *pieces; /* For narrow products: those of each panel. */

    const paired_kernels *paired; /* NULL for other products. */
    row_packing packing;          /* All but the rows. */
    size_t packed_pixels;
    size_t packed_at;

    bool is_large; /* Its output has several panels, and is too much for the cache. */
    size_t image_pixels;
    task_grid grid;
    size_t task_pixels; /* At most. */
    size_t offsets_at;  /* In the scratch. */
    size_t copy_at;
} direct_job;

static inline size_t direct_weight_element_bytes(const direct_job *job) {
    return WORD_BYTES / product_depth(job->kind);
}

static inline char *direct_panel_weights(const direct_job *job, size_t group,
                                         const panel *columns) {
    return job->weights + group * job->panels.bytes +
           columns->first_filter * job->panels.column_bytes;
}

/* direct_weights.c: allocates and fills the weights, and what else their kind of product needs. */
void direct_pack_weights(plan *work, direct_job *job);

#endif
