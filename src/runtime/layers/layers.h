/* The kinds of layer that run on the kernels, and what they see of the planner's three phases. Each
 * kind is a file here and a row in plan/planner.c. */
#ifndef PARE_RUNTIME_LAYERS_LAYERS_H
#define PARE_RUNTIME_LAYERS_LAYERS_H

#include "fuse/match.h"
#include "runtime/plan/plan.h"

typedef struct layer_type layer_type;

/* A tensor that a layer reads or writes. */
typedef struct layer_port {
    const graph_value *value; /* NULL for an input that is left out. */
    layout layout;            /* Assigned in phase 2. */
    bool takes_slice;         /* Phase 2 sets it if the layer follows `memory->pixel_bytes`. */
    bool takes_tiles;         /* Phase 2 sets it if LAYOUT_TILED would suit the layer better. */
    const buffer *memory;     /* Given in phase 3, before the layer emits. */
} layer_port;

/* A match on its way to becoming operations. */
typedef struct planned_layer {
    const layer_type *type; /* NULL for a node that runs on its reference code. */
    const graph_match *match;
    layer_port *inputs; /* One for each of the match's. */
    layer_port *outputs;

    /* Phase 2 may set these. */
    bool is_view;           /* Its first output is its first input's memory, and nothing runs. */
    bool packs_output;      /* Its first output is also packed at once. */
    size_t temporary_bytes; /* For a result between two of its own operations. */
    void *details;          /* The type's own, such as its method. */

    const buffer *temporary; /* Given in phase 3. */
} planned_layer;

/* The layers of a plan in the order in which they run. It lasts only while the plan is built. */
typedef struct schedule {
    plan *work;
    arena memory;
    planned_layer *layers;
    size_t layer_count;

    /* In phase 2, by value index: a bit for each layout that the layers so far leave it in. */
    uint8_t *layouts;
} schedule;

/* A lack of memory shows in the schedule's arena or the plan's. */
struct layer_type {
    const char *name;

    /* Phase 1: a pattern of fuse/, and the limits of the kernels. */
    match_pattern *match;

    /* Phase 2: chooses the method, and sets the layout of each port. NULL leaves them all plain.
     * An input that is not at hand in its port's layout costs a reorder. */
    void (*assign)(schedule *order, planned_layer *self);

    /* Phase 3: packs the weights, and adds the operations. */
    void (*emit)(plan *work, const planned_layer *self);
};

extern const layer_type arithmetic_layer, attention_layer, binary_layer, convolution_layer,
    copy_layer, dynamic_layer, global_average_layer, image_norm_layer, levels_layer, matmul_layer,
    normalization_layer, pad_layer, pool_layer, recurrent_layer, reduction_layer, sample_layer,
    search_layer, softmax_layer, table_layer, unary_layer, view_layer;

/* Phase 2, and what layers may call during it. */
pare_status schedule_assign(schedule *order, pare_error *error);

bool schedule_has(const schedule *order, const graph_value *value, layout wanted);

/* Plain or channels-last, whichever the value is read in with less work. */
layout schedule_layout_at_hand(const schedule *order, const graph_value *value);

/* Gives all the layer's ports one layout. */
void assign_layout(planned_layer *self, layout chosen);

/* The `assign` of a layer that works in any layout: it keeps that of its first input. */
void assign_layout_at_hand(schedule *order, planned_layer *self);

/* Phase 3, and what layers share during it. */
pare_status schedule_emit(const schedule *order, pare_error *error);

/* Adds the operation that copies a value from one layout's buffer to the other's. */
void plan_reorder(plan *work, const graph_value *value, const buffer *source, const buffer *target,
                  layout wanted);

/* Adds the operation that packs channels-last codes, or unpacks them. */
void plan_repack(plan *work, const graph_value *value, const buffer *source, layout wanted);

/* Emits a layer that quantizes the planes of an image and interleaves them. */
void quantize_planes_emit(plan *work, const planned_layer *self);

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
