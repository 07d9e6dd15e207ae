/* A plan: the operations that run an inferred graph on this CPU, and the memory between them. */
#ifndef PARE_RUNTIME_PLAN_PLAN_H
#define PARE_RUNTIME_PLAN_PLAN_H

#include "base/span.h"
#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "ops/strides.h"
#include "ops/window.h"
#include "runtime/context.h"

typedef enum layout {
    LAYOUT_PLAIN,         /* As ONNX has it. */
    LAYOUT_CHANNELS_LAST, /* Axis 1 of a rank-4 tensor moves last. For elements of 1 or 4 bytes. */
    LAYOUT_PACKED,        /* The same for codes, four to a byte: see kernels/binary.h. */
    LAYOUT_TILED,         /* Only from one sparse layer to others: see kernels/sparse.h. */
    LAYOUT_COUNT,
} layout;

/* The steps along a tensor's own axes; 0 along those of length 1. */
strides layout_strides(const shape *dims, layout chosen);

/* Whether plain and channels-last put the same bytes in the same places: they do unless a tensor
 * has both channels and pixels. */
static inline bool layouts_agree(const shape *dims) {
    return dims->rank != 4 || dims->dims[1] == 1 || shape_product(dims, 2, 4) == 1;
}

/* A packed image is a channels-last one of bytes, with this shape. */
static inline shape shape_when_packed(const shape *dims) {
    return SHAPE(dims->dims[0], (int64_t)packed_bytes((size_t)dims->dims[1]), dims->dims[2],
                 dims->dims[3]);
}

/* Memory for one value in one layout, with slack after it. It may lie within another's. */
typedef struct buffer {
    /* A constant has it from the start, the others once the plan is complete. It is aligned only to
     * an element. */
    void *data;
    size_t bytes; /* Of its own elements; 0 once a ring has taken its place. */

    /* A pixel is all the channels at one place of a channels-last image, or a row along the last
     * axis of a plain tensor. Both sizes are 0 for memory that no value has. */
    size_t width_bytes; /* Of one pixel. */
    size_t pixel_bytes; /* From one to the next. In a slice, other tensors lie between them. */
    bool is_tiled;      /* It is in LAYOUT_TILED, and has no pixels. */

    struct buffer *owner; /* Of the memory: itself, or the buffer in which it starts at `offset`. */
    size_t offset;

    /* Kept for owners, over all that lies within them. */
    size_t first_use; /* Stages. */
    size_t last_use;
    size_t read_count;
} buffer;

static inline bool buffer_is_slice(const buffer *memory) {
    return memory->pixel_bytes != memory->width_bytes;
}

/* The shape of a tensor as it lies in memory, where a byte of packed codes is one element. */
shape layout_shape(const shape *dims, layout chosen);

/* layout_strides for a tensor in this buffer, which may be a slice. */
strides buffer_strides(const buffer *memory, const tensor *content, layout chosen);

/* Row y of an image, or of a ring that holds only its latest rows. */
typedef struct image_rows {
    char *data;
    size_t row_bytes;
    int ring_rows;
} image_rows;

static inline char *image_row(const image_rows *image, int y) {
    return image->data + (size_t)(y % image->ring_rows) * image->row_bytes;
}

/* Output rows first .. end - 1 of one image, which are adjacent from `output` on. */
typedef struct strip {
    size_t image;
    int first;
    int end;
    image_rows input;
    char *output;
} strip;

/* How an operation from one image to another can work a few rows at a time. */
typedef struct row_rule {
    void (*run)(const void *state, const strip *rows, int worker);
    const void *state;
    const buffer *input;
    const buffer *output;
    size_t images;
    window_axis y;
    size_t width; /* Of the output, in pixels. */
    size_t input_row_bytes;
    size_t output_row_bytes;
    size_t weight_bytes;
    bool needs_whole_input;
    bool needs_whole_output;
} row_rule;

typedef struct plan plan;

typedef struct operation {
    operation_info info;
    size_t stage;

    /* The pieces of the work, which threads take in any order. */
    parallel_task *task;
    size_t task_count;
    void *state;

    /* In place of tasks: a node that runs on its reference code. One in the tail has its outputs'
     * memory as the state. */
    const graph_node *node;

    /* In place of both: a tensor to show to the observer, which is the state. */
    const buffer *observed;

    row_rule rows; /* Optional. */
} operation;

struct plan {
    arena memory;
    graph *graph;            /* Borrowed. */
    const mapped_file *file; /* What the constants lie in, if they do. */
    const kernel_set *kernels;
    unsigned features;
    int thread_count;
    const char *forced_method;
    size_t method_rank;
    name_map hinted_methods;
    bool allows_bfloat16;
    strip_policy strips;
    tensor_observer tap_observer;

    operation *operations;
    size_t operation_count;
    plan_parts parts;
    size_t stage; /* Counts layers; a layer's reorders belong to its stage. */
    buffer **buffers;
    size_t buffer_count;
    buffer *(*placements)[LAYOUT_COUNT]; /* By value index; NULL where a value has none. */
    buffer *(*homes)[LAYOUT_COUNT]; /* Likewise: the memory that it will have once it is written. */

    size_t scratch_bytes; /* For each thread. */
    char *scratch;
};

/* The caller sets the members from `graph` to `tap_observer`, and releases `memory` whatever
 * happens. Afterwards the graph's inputs and outputs have their data, and no run reads the
 * engine's. */
pare_status plan_build(plan *work, pare_error *error);

/* The rest is for emitting. When memory runs out, each yields NULL, and plan_build reports it. */

/* The value in a layout. Adds an operation to reorder it if it is not yet at hand in that one. */
const buffer *plan_read(plan *work, const graph_value *value, layout wanted);
const buffer *plan_write(plan *work, const graph_value *value, layout chosen);

/* Memory that no value has: for this stage alone, or zeroed and for good. */
const buffer *plan_temporary(plan *work, size_t bytes);
const buffer *plan_constant(plan *work, size_t bytes);

/* The operation's state is a copy of `state`. */
void plan_add(plan *work, operation next, const void *state, size_t state_bytes);

/* The same for one that is only its tasks. */
void plan_add_tasks(plan *work, operation_info info, parallel_task *task, size_t task_count,
                    const void *state, size_t state_bytes);

/* The same for an operation whose tasks are just bands of its rows. */
void plan_add_rows(plan *work, operation_info info, row_rule rows, const void *state,
                   size_t state_bytes);

/* Replaces each series of such operations that is faster together with one. Comes after the last
 * layer, and before memory is given out. */
void plan_join_strips(plan *work);

bool plan_has(const plan *work, const graph_value *value, layout wanted);

/* The layout, of the first two, in which the value is read with the least work. */
layout plan_layout_of(const plan *work, const graph_value *value);

/* Makes sure that each thread's scratch has this many bytes, and slack after them. */
void plan_reserve_scratch(plan *work, size_t bytes);

static inline char *plan_scratch(const plan *work, int worker) {
    return work->scratch + (size_t)worker * work->scratch_bytes;
}

/* How many tasks to make of this many elements, given at most `limit` pieces to share out. */
size_t plan_task_count(const plan *work, size_t element_count, size_t limit);

/* Sets aside an aligned piece, with slack after it, in a scratch layout of *total bytes so far. */
static inline size_t scratch_piece(size_t *total, size_t bytes) {
    size_t offset = *total;
    *total += (size_t)round_up((int64_t)bytes + KERNEL_SLACK_BYTES, MEMORY_ALIGNMENT);
    return offset;
}

#endif
