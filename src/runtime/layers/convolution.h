/* Convolutions and dense layers, and the methods that compute them. */
#ifndef PARE_RUNTIME_LAYERS_CONVOLUTION_H
#define PARE_RUNTIME_LAYERS_CONVOLUTION_H

#include "runtime/layers/layers.h"
#include "runtime/layers/panels.h"

/* A dense layer is a 1x1 convolution of one image that is one pixel wide. */
typedef struct convolution {
    const plan *work;
    window frame;
    size_t images;
    size_t channels;
    size_t filters;
    size_t groups;
    bool is_integer;
    uint8_t zero_point; /* The input's, which is what padding holds. */

    /* These three are valid only while the layer is planned. The weights are floats or int8:
     * [filters][channels / groups][kernel height][kernel width]. */
    const void *weights;
    const int16_t *weight_shifts; /* NULL, or for each filter what to add to its weights. */
    const int32_t *weight_sums;

    const struct binary_rule *binary; /* Likewise; NULL unless its weights are single bits. */

    double density; /* See sparse_density. */

    /* For integers: no sum of products of raw bytes is larger than this, whatever the input. */
    int64_t largest_sum;

    epilogue rule;
    activation activation; /* After the epilogue; so is the table, which may be NULL. */
    const uint8_t *table;

    const buffer *input;
    const buffer *residual;
    const buffer *output;
} convolution;

typedef struct convolution_method {
    const char *name;

    /* Rough cycles, for choosing without tuning. INFINITY when it cannot compute the layer. */
    double (*estimate)(const convolution *layer, int variant);

    /* Packs the weights and adds the operation; sets the kind of product in its description. */
    void (*prepare)(plan *work, const convolution *layer, int variant, operation_info *info);

    int variant; /* Passed to both. */
} convolution_method;

extern const convolution_method bfloat16_method, depthwise_method, depthwise_square_method,
    direct_method, lookup_method, popcount_method, sparse_deep_method, sparse_method,
    winograd2_method, winograd4_method, winograd_folded_method, winograd_strided_method;

/* Sets the frame and the counts. */
void convolution_read_geometry(const graph_node *node, convolution *layer);

/* Picks the method for a layer that is otherwise complete, and lets that add the operation. */
void convolution_add_operation(plan *work, const graph_node *core, convolution *layer);

/* Whether the depthwise methods take the layer, in which case no other is worth trying. */
bool convolution_is_depthwise(const convolution *layer);

/* The fastest kind of product that is exact for the layer. */
product_kind convolution_product(const convolution *layer);

/* How the layer runs a strip at a time, all but the function and the weights' size. */
row_rule convolution_rows(const convolution *layer);

static inline size_t convolution_input_bytes(const convolution *layer) {
    return layer->is_integer ? 1 : sizeof(float);
}

static inline size_t convolution_output_bytes(const convolution *layer) {
    return layer->rule.writes_bytes ? 1 : sizeof(float);
}

/* Some filters of the pixels from number `pixel` of the whole batch on, which go to `output`. */
static inline destination convolution_destination(const convolution *layer, size_t pixel,
                                                  char *output, size_t first_filter,
                                                  size_t filter_count) {
    size_t bytes = convolution_output_bytes(layer);
    destination to = {&layer->rule,
                      first_filter,
                      filter_count,
                      layer->filters * bytes,
                      output + first_filter * bytes,
                      NULL};
    if (layer->residual != NULL) {
        to.residual = (char *)layer->residual->data + pixel * to.pixel_bytes + first_filter * bytes;
    }
    return to;
}

/* Applies the activation or the table to pixels that were just written. */
void convolution_activate(const convolution *layer, const destination *to, size_t pixel_count);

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

#endif
