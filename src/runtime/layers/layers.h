/* The kinds of layer that run on the kernels. Each is a file here and a row in planner.c. */
#ifndef PARE_RUNTIME_LAYERS_LAYERS_H
#define PARE_RUNTIME_LAYERS_LAYERS_H

#include "fuse/chain.h"
#include "runtime/plan.h"

typedef struct layer_type layer_type;

/* Nodes that run as one operation. */
typedef struct layer_match {
    const layer_type *type;
    const graph_node *last;
    chain chain;

    /* What it reads when it runs; weights are not among them. If none is set, the inputs of `last`.
     */
    operand inputs[2];

    /* For a convolution: its own chain, which is the one before a fused sum; and its bias. */
    chain inner;
    const graph_value *bias;
} layer_match;

struct layer_type {
    const char *name;

    /* Given `last` and its chain, says whether this type can compute it, and sets the rest. */
    bool (*match)(layer_match *found);

    /* Adds its operations. A failure shows in the plan's arena. */
    void (*plan)(plan *work, const layer_match *found);
};

extern const layer_type arithmetic_layer, binary_layer, convolution_layer, copy_layer,
    dynamic_layer, global_average_layer, levels_layer, matmul_layer, normalization_layer,
    pool_layer, shuffle_layer, softmax_layer, table_layer, view_layer;

/* Adds the operation that copies a value from one layout's buffer to the other's. */
void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted);

/* Adds the operation that packs channels-last codes, or unpacks them. */
void plan_repack(plan *work, const graph_value *value, const buffer *source, layout wanted);

/* Adds the operation that quantizes the planes of an image and interleaves them. */
void plan_quantize_planes(plan *work, const graph_value *input, const chain *fused);

/* The table of the curve that ends in this node, in the plan's arena. */
const uint8_t *plan_table(plan *work, const graph_node *last);

/* Whether the kernels can move elements of this type about. */
static inline bool type_is_movable(pare_type type) {
    return type == PARE_FLOAT32 || type_bytes(type) == 1;
}

static inline const element_kernels *element_kernels_for(const plan *work, pare_type type) {
    return type == PARE_FLOAT32 ? &work->kernels->floats : &work->kernels->bytes;
}

/* For rows that follow one another. */
static inline window_axis window_axis_of_rows(int64_t count) {
    return (window_axis){
        .input = (int)count, .output = (int)count, .kernel = 1, .stride = 1, .dilation = 1};
}

#endif
