/* The kinds of layer that run on the kernels. Each is a file here and a row in plan.c. */
#ifndef PARE_RUNTIME_LAYERS_LAYERS_H
#define PARE_RUNTIME_LAYERS_LAYERS_H

#include "runtime/fusion.h"
#include "runtime/plan.h"

typedef struct layer_type layer_type;

/* Nodes that run as one operation. */
typedef struct layer_match {
    const layer_type *type;
    const graph_node *last;
    chain chain;
    operand inputs[2]; /* What it reads when it runs; weights are not among them. */
    chain inner;       /* For a convolution with a fused sum: the chain before that sum. */
} layer_match;

struct layer_type {
    /* Given `last` and its chain, says whether this type can compute it, and sets the rest. */
    bool (*match)(layer_match *found);

    /* Adds its operations. A failure shows in the plan's arena. */
    void (*plan)(plan *work, const layer_match *found);
};

extern const layer_type conversion_layer, convolution_layer, global_average_layer, max_pool_layer,
    sum_layer, view_layer;

/* Adds the operation that copies a value from one layout's buffer to the other's. */
void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted);

/* Elements for one task of an element-wise operation: some microseconds of work. */
#define ELEMENTS_PER_TASK 16384

/* A tensor of any rank as images of pixels of channels. Only rank 4 has more than one channel. */
typedef struct image_sizes {
    size_t images;
    size_t channels;
    size_t pixels;
} image_sizes;

static inline image_sizes image_sizes_of(const shape *dims) {
    if (dims->rank != 4) {
        return (image_sizes){1, 1, (size_t)shape_count(dims)};
    }
    return (image_sizes){(size_t)dims->dims[0], (size_t)dims->dims[1],
                         (size_t)shape_product(dims, 2, 4)};
}

static inline const element_kernels *element_kernels_for(const plan *work, pare_type type) {
    return type == PARE_FLOAT32 ? &work->kernels->floats : &work->kernels->bytes;
}

#endif
