/* Convolutions and dense layers, and the methods that compute them. */
#ifndef PARE_RUNTIME_LAYERS_CONVOLUTION_H
#define PARE_RUNTIME_LAYERS_CONVOLUTION_H

#include "ops/window.h"
#include "runtime/layers/layers.h"

/* A dense layer, and any 1x1 convolution of stride 1, is one image that is one pixel wide. */
typedef struct convolution {
    const plan *work;
    window frame;
    size_t images;
    size_t channels;
    size_t filters;
    size_t groups;
    bool is_integer;
    uint8_t zero_point; /* The input's, which is what padding holds. */

    /* [filters][channels / groups][kernel height][kernel width], of float or int8. Valid only while
     * the layer is planned. */
    const void *weights;

    /* For integers: no sum of products of raw bytes is larger than this, whatever the input. */
    int64_t largest_sum;

    epilogue rule;
    const buffer *input;
    const buffer *residual;
    const buffer *output;
} convolution;

typedef struct convolution_method {
    const char *name;

    /* Rough cycles, for choosing without tuning. INFINITY when it cannot compute the layer. */
    double (*estimate)(const convolution *layer, int size);

    /* Packs the weights and sets the task, its count and its state. */
    void (*prepare)(plan *work, const convolution *layer, int size, operation *out);

    int size; /* Passed to both. */
} convolution_method;

extern const convolution_method direct_method, winograd2_method, winograd4_method;

/* The filters, as whole vectors, are cut into near-equal panels: the columns of one product. */
typedef struct panel_set {
    size_t filters;
    size_t lanes;
    size_t vector_count;
    size_t count;
} panel_set;

typedef struct panel {
    size_t first_filter;
    size_t filter_count;
    size_t columns; /* filter_count rounded up to whole vectors. */
    int vector_count;
} panel;

static inline panel_set panel_set_of(const kernel_set *kernels, size_t filters) {
    size_t vectors = (size_t)divide_up((int64_t)filters, kernels->lanes);
    return (panel_set){filters, (size_t)kernels->lanes, vectors,
                       (size_t)divide_up((int64_t)vectors, kernels->panel_vectors)};
}

static inline panel panel_of(const panel_set *panels, size_t index) {
    span vectors = span_of(panels->vector_count, panels->count, index);
    size_t first = vectors.first * panels->lanes;
    size_t end = vectors.end * panels->lanes;
    return (panel){first, MIN(end, panels->filters) - first, end - first,
                   (int)(vectors.end - vectors.first)};
}

/* How a layer's rows (pixels or tiles) and panels are cut into tasks. */
typedef struct task_grid {
    size_t row_blocks;
    size_t panel_blocks;
} task_grid;

/* At least `row_blocks` blocks of rows, and enough tasks for the threads. Threads share out the
 * rows, unless the weights are the larger part to read. */
task_grid task_grid_of(const plan *work, size_t images, size_t rows, size_t row_blocks,
                       size_t panel_count, bool weights_dominate);

/* Cycles for products of this many vector operations over this many bytes of weights. */
double product_cycles(double vector_operations, double weight_bytes);

/* Runs the layer's epilogue on the sums of some pixels, for filters from `first_filter`. */
static inline void convolution_finish(const convolution *layer, const panel *columns,
                                      size_t first_filter, const void *sums, const uint32_t *pixels,
                                      size_t count) {
    finish_block block = {.sums = sums,
                          .sum_stride = columns->columns,
                          .pixels = pixels,
                          .row_count = count,
                          .first_channel = first_filter,
                          .channel_count = columns->filter_count,
                          .pixel_stride = layer->filters,
                          .residual = layer->residual == NULL ? NULL : layer->residual->data,
                          .output = layer->output->data};
    layer->work->kernels->finish(&layer->rule, &block);
}

#endif
