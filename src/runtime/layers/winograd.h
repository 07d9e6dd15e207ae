/* A layer that is computed by Winograd's method.
 *
 * A stride of 2 is folded away: each 2x2 pixels count as one with four times the channels, as
 * [row phase][column phase][channel], under a filter of half the taps. Where the kernel's side is
 * odd, the second phase lacks the last tap, and so has no share in the last point along that axis.
 */
#ifndef PARE_RUNTIME_LAYERS_WINOGRAD_H
#define PARE_RUNTIME_LAYERS_WINOGRAD_H

#include "runtime/layers/convolution.h"

#define WINOGRAD_POINT_LIMIT (WINOGRAD_SIDE_LIMIT * WINOGRAD_SIDE_LIMIT)

typedef struct winograd_job {
    /* Each group of a layer has a job, which sees it as a layer between slices of the images. */
    convolution layer;
    size_t group;

    winograd_kind kind;
    const winograd_form *form;
    int stride;
    size_t point_count;
    size_t tile_columns;
    size_t image_tiles;

    product_kind product;
    multiply_fn *multiply;
    const paired_kernels *paired; /* NULL for plain products. */

    /* The weights lie as [panel][point][row phase][word][column]. */
    panel_set panels[2][2]; /* By whether a point lacks a row phase, and a column phase. */
    size_t point_starts[WINOGRAD_POINT_LIMIT + 1]; /* In the bytes of one filter. */
    char *weights;
    const float *word_scales[WINOGRAD_POINT_LIMIT]; /* For paired floats. */

    /* Transformed tiles lie as [point][tile][row phase], each phase in whole vectors. */
    size_t element_bytes;
    size_t phase_bytes;
    size_t input_point_bytes;
    size_t *tile_offsets;
    size_t phase_offsets[2];

    task_grid grid;
    size_t input_run; /* The most tiles that are transformed at a time, in either direction. */
    size_t output_run;
    char *padding; /* A row of it, as long as such a run reads. */
    size_t band_row_bytes;
    size_t product_point_bytes;
    size_t half_row_bytes;
    size_t band_at; /* In the scratch. */
    size_t inputs_at;
    size_t products_at;
    size_t halves_at;
} winograd_job;

/* How many phases have a share in the points with this index along an axis. */
static inline int winograd_phase_count(const winograd_job *job, int index) {
    return index + 1 == job->form->side && job->layer.frame.x.kernel % 2 == 1 ? 1 : job->stride;
}

static inline const panel_set *winograd_point_panels(const winograd_job *job, int y, int x) {
    return &job->panels[job->stride - winograd_phase_count(job, y)]
                       [job->stride - winograd_phase_count(job, x)];
}

/* The words of one row phase of the points in column x. */
static inline size_t winograd_phase_words(const winograd_job *job, int x) {
    return (size_t)divide_up(winograd_phase_count(job, x) * (int64_t)job->layer.channels,
                             product_depth(job->product));
}

static inline char *winograd_point_weights(const winograd_job *job, const panel *columns,
                                           size_t point) {
    return job->weights + columns->first_filter * job->point_starts[job->point_count] +
           columns->columns * job->point_starts[point];
}

static inline size_t winograd_weight_bytes(const winograd_job *job) {
    return job->panels[0][0].vector_count * job->panels[0][0].lanes *
           job->point_starts[job->point_count];
}

/* winograd_weights.c: fills in the weights. */
void winograd_pack_weights(plan *work, winograd_job *job);

#endif
