/* Convolutions and dense layers, and the methods that compute them. */
#ifndef PARE_RUNTIME_LAYERS_CONVOLUTION_H
#define PARE_RUNTIME_LAYERS_CONVOLUTION_H

#include "fuse/linear.h"
#include "kernels/panels.h"
#include "runtime/layers/layers.h"

/* A dense layer is a 1x1 convolution of one image that is one pixel wide. */
typedef struct convolution {
    /* What a method is chosen by. */
    const plan *work;
    window frame;
    size_t images;
    size_t channels;
    size_t filters;
    size_t groups;
    bool is_integer;
    bool is_binary; /* Its input is codes, and its weights are single bits. */
    bool has_residual;
    uint8_t zero_point; /* The input's, which is what padding holds. */
    uint8_t input_top;  /* The largest byte that the input or its padding can hold. */

    /* NULL unless a depthwise layer's input channels differ in those. It has slack after it. */
    const uint8_t *zero_points;

    /* From one pixel to the next. Dense, unless the layer is emitted by a method that takes slices.
     */
    size_t input_pixel_bytes;
    size_t residual_pixel_bytes;
    size_t output_pixel_bytes;

    /* The share of the weights' words that are not zero, from a sample; 1 where that is most. */
    double density;

    /* For integers: no sum of products of raw bytes is larger than this, whatever the input. */
    int64_t largest_sum;

    epilogue rule;
    activation activation; /* After the epilogue; so is the table. */

    /* These last only while the plan is built. */
    const int16_t *weight_shifts; /* NULL, or for each filter what to add to its weights. */
    const int32_t *weight_sums;
    const graph_match *match;

    /* The rest is set when the layer is emitted. The weights last only until it is. They are floats
     * or int8: [filters][channels / groups][kernel height][kernel width]. */
    const void *weights;
    const uint8_t *table; /* May be NULL. */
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

    /* The layouts of the input, and of the output and the residual. Only binary layers are read
     * packed, and the codes that they give are written so whatever this says. */
    layout reads;
    layout writes;

    bool takes_slices; /* It follows the layer's three distances between pixels. */

    /* May be NULL. Sets `takes_tiles` on the ports of a Conv that this method would have tiled. */
    void (*offer_tiles)(const convolution *layer, planned_layer *self);
} convolution_method;

extern const convolution_method bfloat16_method, depthwise_method, depthwise_square_method,
    direct_method, lookup_method, narrow_method, paired_method, popcount_method, sparse_deep_method,
    sparse_method, winograd2_method, winograd4_method, winograd_folded_method,
    winograd_strided_method, winograd2_paired_method, winograd4_paired_method,
    winograd_strided_paired_method, winograd_folded_paired_method, winograd2_bfloat16_method;

/* Whether the binary methods take a Conv of this shape. */
bool binary_takes_shape(const graph_node *conv);

/* filters.c: sets what the choice of a method needs to know of the weights. For filters of one tap,
 * that leaves out largest_sum and rule.is_bounded. */
void filters_survey(schedule *order, convolution *layer);

/* Sets the weights, in `scratch`, and the rest of the epilogue. False when out of memory. */
bool filters_read(plan *work, arena *scratch, convolution *layer);

/* The channel of the node's output that a filter makes. They differ for a ConvTranspose. */
size_t filters_output_channel(const convolution *layer, size_t filter);

/* epilogue.c: sets the layer's rule and activation, all but the biases and the multipliers. */
void epilogue_describe(plan *work, convolution *layer);

/* What an integer layer's multiplier for a filter is divided by: the scale of the quantizer that
 * comes next, if no activation comes before that, or else 1. */
float epilogue_unit(const convolution *layer, size_t filter);

/* Says that the stored weights need take no memory for now. */
void filters_evict(const convolution *layer);

/* transposed.c: the window of the ordinary convolution that computes a ConvTranspose. */
window transposed_window(const window *frame);

/* The place in a stored kernel of one phase's tap of that convolution; -1 where it is zero. */
int64_t transposed_tap(const window *frame, size_t phase, size_t tap);

/* Adds the operation that makes the layer's output from that convolution's, its temporary. */
void transposed_interleave(plan *work, const planned_layer *self);

/* Whether the depthwise methods take the layer, in which case no other is worth trying. */
bool convolution_is_depthwise(const convolution *layer);

/* The fastest kind of product that is exact for the layer. */
product_kind convolution_product(const convolution *layer);

/* Whether the engine, the CPU and the layer allow products in bf16. */
bool convolution_suits_bfloat16(const convolution *layer);

/* How the layer runs a strip at a time, all but the function and the weights' size. */
row_rule convolution_rows(const convolution *layer);

static inline size_t convolution_input_bytes(const convolution *layer) {
    return layer->is_integer ? 1 : sizeof(float);
}

static inline size_t convolution_output_bytes(const convolution *layer) {
    return layer->rule.writes_bytes ? 1 : sizeof(float);
}

static inline size_t convolution_residual_bytes(const convolution *layer) {
    return epilogue_reads_bytes(&layer->rule) ? 1 : sizeof(float);
}

/* Some filters of the pixels from number `pixel` of the whole batch on, which go to `output`. */
static inline destination convolution_destination(const convolution *layer, size_t pixel,
                                                  char *output, size_t first_filter,
                                                  size_t filter_count) {
    destination to = {.rule = &layer->rule,
                      .first_channel = first_filter,
                      .channel_count = filter_count,
                      .pixel_bytes = layer->output_pixel_bytes,
                      .output = output + first_filter * convolution_output_bytes(layer)};
    if (layer->residual != NULL) {
        const size_t step = layer->residual_pixel_bytes;
        to.residual = (char *)layer->residual->data + pixel * step +
                      first_filter * convolution_residual_bytes(layer);
        to.residual_pixel_bytes = step == to.pixel_bytes ? 0 : step;
    }
    return to;
}

/* Applies the activation or the table to pixels that were just written. */
void convolution_activate(const convolution *layer, const destination *to, size_t pixel_count);

/* The same for any block of elements of the output's type. */
void convolution_activate_block(const convolution *layer, char *output, block_size size);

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
