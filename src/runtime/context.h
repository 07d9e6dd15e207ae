/* What the rest of pare may ask of contexts beyond the public header. */
#ifndef PARE_RUNTIME_CONTEXT_H
#define PARE_RUNTIME_CONTEXT_H

#include "base/thread_pool.h"
#include "kernels/kernels.h"
#include "runtime/engine.h"
#include "runtime/image/answers.h"

/* When neighbouring layers run together, a strip of rows at a time. */
typedef enum strip_policy {
    STRIPS_WHERE_FASTER,
    STRIPS_NEVER,  /* For timing each layer. */
    STRIPS_ALWAYS, /* For tests. */
} strip_policy;

/* A tensor that was just made, where it lies. It lasts only for the call. */
typedef struct observed_tensor {
    size_t index; /* Counted from the observer's first output. */
    tensor content;
    bool is_channels_last; /* Axis 1 of its four lies last in memory. */
    thread_pool *pool;     /* The context's, which is idle meanwhile. */
} observed_tensor;

/* The engine's outputs from first_output on are not kept, but shown while they are in the cache.
 * What `see` writes to one is what later layers read. Those that are the same in every run are
 * shown first, and those of the tail never. */
typedef struct tensor_observer {
    void (*see)(void *user, const observed_tensor *made);
    void *user;
    size_t first_output;
} tensor_observer;

typedef struct context_options {
    int batch_size;
    int thread_count;
    const shape *input_shapes; /* One for each input, in place of batch_size; or NULL. */

    /* For tracing and tests: the method to take wherever it applies, whatever the hints say. */
    const char *method;

    /* For tuning: layers without a hint pass over this many of their most promising methods. */
    size_t method_rank;

    /* Other kernels than the fastest, which the CPU must be able to run. */
    const kernel_set *kernels;

    /* For tracing: cuts the work as for this many threads, which is at least thread_count. */
    int planned_thread_count;

    /* Unless this is 0, the context has the memory for images of up to this side from the start,
     * and takes no more unless its size follows the image. */
    int image_side_limit;

    strip_policy strips;
    tensor_observer tap_observer; /* Optional. */
} context_options;

pare_status context_create(const pare_engine *engine, const context_options *options,
                           pare_context **out, pare_error *error);

/* The engine's graph, inferred as for such a context. The caller frees *out, on failure too. */
pare_status context_copy_graph(const pare_engine *engine, const context_options *options,
                               graph **out, pare_error *error);

/* pare_context_create_shaped, with any other options. */
pare_status context_create_shaped(const pare_engine *engine, const int64_t *dims, size_t dim_count,
                                  context_options options, pare_context **out, pare_error *error);

/* For a model that takes one tensor: makes the context one for an input of this shape. It keeps the
 * plans for the last few. Its pare_tensors stay where they are, and get other shapes and data. */
pare_status context_resize(pare_context *context, const shape *first, pare_error *error);

/* One piece of a run: a node, several fused ones, or a change of layout. */
typedef struct operation_info {
    const char *name;
    const char *method;
    const char *shape_key;   /* Set for a convolution or dense layer. Equal for like layers. */
    unsigned method_choices; /* Bit i is set if context_method_name(i) could compute it. */
    size_t contender_count;  /* How many of those are worth timing. */
    bool is_integer;
    bool is_binary;
    product_kind product; /* That its multiply-accumulates run on. */
    int64_t macs;
} operation_info;

size_t context_operation_count(const pare_context *context);
const operation_info *context_operation(const pare_context *context, size_t index);

/* A run that also gives the time of each operation. */
pare_status context_run_timed(pare_context *context, double *seconds, pare_error *error);

/* For tracing: a run that skips the nodes on reference code, and so cannot fail. */
void context_run_kernels(pare_context *context);

/* What a plan is made of. */
typedef struct plan_parts {
    unsigned layers;  /* Bit i is for context_layer_name(i), which is NULL past the last. */
    unsigned methods; /* Likewise, by context_method_name. */
    bool has_integer_products;
} plan_parts;

plan_parts context_parts(const pare_context *context);
const char *context_layer_name(size_t index);

/* How pare_context_set_image prepares images. */
const preprocess_spec *context_preprocess(const pare_context *context);

/* What reads its boxes and masks. */
answer_reader *context_answers(pare_context *context);

const pare_engine *context_engine(const pare_context *context);
const kernel_set *context_kernels(const pare_context *context);
int context_thread_count(const pare_context *context);

/* The names that context_options.method takes; NULL past the last. */
const char *context_method_name(size_t index);

#endif
