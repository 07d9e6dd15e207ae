/* Measures the means and covariances of layers' inputs, in one pass over the data. The covariance
 * is the Hessian of a layer's squared error, which pruning and rounding both bring down. */
#ifndef PARE_MEASURE_LAYER_SAMPLER_H
#define PARE_MEASURE_LAYER_SAMPLER_H

#include "compiler/observer.h"
#include "numeric/gram.h"

typedef enum sample_unit {
    SAMPLE_PIXELS,  /* The channels of one pixel, in doubles, as their covariance is inverted. */
    SAMPLE_WINDOWS, /* All that one filter reads, in its elements' order, in floats. */
} sample_unit;

/* Inverting takes work in the cube of the channels. */
#define PIXEL_SIZE_LIMIT 2048

/* That of a 3x3 convolution on 512 channels. Memory grows with its square. */
#define WINDOW_SIZE_LIMIT 4608

typedef struct input_statistics {
    const graph_node *layer;

    /* False for a layer that is too wide, or whose outputs are not each the product of one filter
     * with all the channels of one window. */
    bool is_measured;
    gram covariance;
} input_statistics;

/* The caller sets each one's layer. The rest lives in `memory`. */
pare_status layers_sample_inputs(input_statistics *layers, size_t count, sample_unit unit,
                                 const model *subject, const sample_source *source,
                                 int thread_count, arena *memory, pare_error *error);

#endif
