/* A plan: the operations that run an inferred graph on this CPU, and the memory between them. */
#ifndef PARE_RUNTIME_PLAN_H
#define PARE_RUNTIME_PLAN_H

#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "runtime/context.h"

typedef enum layout {
    LAYOUT_PLAIN, /* As ONNX has it. */

    /* What the kernels take: axis 1 of a rank-4 tensor moves last, and int8 becomes uint8 by
     * adding 128. For float32, uint8 and int8 only. */
    LAYOUT_CHANNELS_LAST,
    LAYOUT_COUNT,
} layout;

/* Memory for one value in one layout. Views of a value share its buffer. */
typedef struct buffer {
    size_t bytes;
    size_t first_use; /* Stages. */
    size_t last_use;
    size_t offset;
    bool is_constant; /* Its data is the graph's, and has no slack after it. */
    void *data;       /* Set once the plan is complete. */
} buffer;

typedef struct plan plan;

typedef struct operation {
    operation_info info;

    /* The pieces of the work, which threads take in any order. */
    parallel_task *task;
    size_t task_count;
    void *state;

    /* In place of tasks: a node that runs on its reference code. */
    const graph_node *node;
} operation;

struct plan {
    arena memory;
    graph *graph; /* Borrowed. */
    const kernel_set *kernels;
    int thread_count;
    const char *forced_method;
    name_map hinted_methods;

    operation *operations;
    size_t operation_count;
    size_t stage; /* Counts layers; a layer's reorders belong to its stage. */
    buffer **buffers;
    size_t buffer_count;
    buffer *(*placements)[LAYOUT_COUNT]; /* By value index; NULL where a value has none. */

    size_t scratch_bytes; /* For each thread. */
    char *scratch;
};

/* The caller sets graph, kernels, thread_count and the methods, and releases `memory` whatever
 * happens. Afterwards the graph's inputs and outputs have their data. */
pare_status plan_build(plan *work, pare_error *error);

/* For layers. First take the inputs, then the output, then add the operation. Each yields NULL when
 * memory runs out, which plan_build reports. */

/* The value in a layout. Adds an operation to reorder it if it is not yet at hand in that one. */
const buffer *plan_read(plan *work, const graph_value *value, layout wanted);
const buffer *plan_write(plan *work, const graph_value *value, layout chosen);
void plan_add(plan *work, operation next);

bool plan_has(const plan *work, const graph_value *value, layout wanted);

/* Lets a value be another's memory, and returns false if the source is not at hand that way. */
bool plan_alias(plan *work, const graph_value *value, const graph_value *source, layout shared);

/* Makes sure that each thread's scratch has this many bytes, and slack after them. */
void plan_reserve_scratch(plan *work, size_t bytes);

static inline char *plan_scratch(const plan *work, int worker) {
    return work->scratch + (size_t)worker * work->scratch_bytes;
}

/* Sets aside an aligned piece, with slack after it, in a scratch layout of *total bytes so far. */
static inline size_t scratch_piece(size_t *total, size_t bytes) {
    size_t offset = *total;
    *total += (size_t)round_up((int64_t)bytes + KERNEL_SLACK_BYTES, MEMORY_ALIGNMENT);
    return offset;
}

/* Piece `index` of `count` near-equal pieces of 0 .. total - 1. */
typedef struct span {
    size_t first;
    size_t end;
} span;

static inline span span_of(size_t total, size_t count, size_t index) {
    return (span){total * index / count, total * (index + 1) / count};
}

#endif
