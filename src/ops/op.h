/* Operators. Each follows ONNX at opset CANONICAL_OPSET; older forms are rewritten on import. */
#ifndef PARE_OPS_OP_H
#define PARE_OPS_OP_H

#include "ops/graph.h"

#define CANONICAL_OPSET 18

struct op_def {
    const char *name;
    struct {
        size_t min;
        size_t max;
    } input_count;

    /* At most this many; 0 stands for one. */
    size_t output_limit;

    /* Checks the inputs and attributes, and sets each output's type and shape. */
    pare_status (*infer)(const graph_node *node, pare_error *error);

    /* Computes the outputs' data from the inputs', in plain C, without allocating. False when the
     * data is invalid, as an index out of range is. NULL for operators that only a training back
     * end runs. */
    bool (*forward)(const graph_node *node);

    /* Multiply-accumulates of an inferred node. NULL where there are none worth counting. */
    int64_t (*count_macs)(const graph_node *node);

    bool reads_only_shapes; /* forward needs no input's data. */
    bool is_view;           /* The output holds the first input's bytes, in the same order. */
};

extern const op_def op_add, op_average_pool, op_batch_normalization, op_cast, op_clip, op_concat,
    op_constant, op_conv, op_dequantize_linear, op_div, op_dropout, op_flatten, op_gather, op_gemm,
    op_global_average_pool, op_hard_sigmoid, op_hard_swish, op_identity, op_leaky_relu, op_matmul,
    op_max_pool, op_mul, op_quantize_linear, op_reduce_mean, op_relu, op_reshape, op_shape,
    op_sigmoid, op_softmax, op_squeeze, op_sub, op_transpose, op_unsqueeze;

/* Every operator that a model may hold, sorted by name. */
extern const op_def *const op_table[];
extern const size_t op_table_count;

/* NULL when there is none. */
const op_def *op_find(const char *name);

/* For writing operators. */

static inline const tensor *op_input(const graph_node *node, size_t index) {
    return node_input(node, index) == NULL ? NULL : &node->inputs[index]->tensor;
}

static inline tensor *op_output(const graph_node *node) {
    return &node->outputs[0]->tensor;
}

/* Sets the first output's type and shape. Always PARE_OK, so that a shape rule can end with it. */
pare_status op_set_output(const graph_node *node, pare_type type, shape dims);

/* Fails unless every input that is present is float32. */
pare_status op_require_floats(const graph_node *node, pare_error *error);

/* The shape rule of an element-wise operator on floats. */
pare_status op_infer_like_input(const graph_node *node, pare_error *error);

/* Turns an axis in -rank .. rank - 1 into one in 0 .. rank - 1. */
pare_status op_resolve_axis(int64_t axis, int rank, int *resolved, pare_error *error);

/* The node's "axis" attribute, counted from the front. For nodes that were inferred. */
int op_axis(const graph_node *node, int64_t fallback, int rank);

/* Fails unless an input that decides a shape is a short list of int64 whose data is known. */
pare_status op_require_list(const tensor *list, const char *role, pare_error *error);

/* Reads an input that lists axes, and whose data is known, into one bit for each axis. */
pare_status op_axes_mask(const tensor *axes, int rank, unsigned *mask, pare_error *error);

/* The forward function of a view. */
bool op_copy_input(const graph_node *node);

/* What other parts need to know of particular operators. */

/* The input axis that an inferred Transpose node puts at `axis`. */
int transpose_source_axis(const graph_node *node, int axis);

/* One bit for each axis that an inferred ReduceMean node averages over. */
unsigned reduce_axes(const graph_node *node);

/* The bounds of a Relu, or of a Clip whose bounds are known. False for any other node. */
bool clamp_bounds(const graph_node *node, float *low, float *high);

/* What an inferred BatchNormalization node does to one channel: y = x * factor + offset. */
typedef struct channel_affine {
    double factor;
    double offset;
} channel_affine;

channel_affine batch_normalization_affine(const graph_node *node, int64_t channel);

#endif
