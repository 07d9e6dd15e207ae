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

    /* One bit for each input whose data decides the output's shape. */
    unsigned shape_inputs;

    /* Checks the inputs and attributes, and sets each output's type and shape. */
    pare_status (*infer)(const graph_node *node, pare_error *error);

    /* Computes the outputs' data from the inputs', in plain C, without allocating. False when the
     * data is invalid, as an index out of range is. NULL for operators that only a training back
     * end runs. */
    bool (*forward)(const graph_node *node);

    /* Multiply-accumulates of an inferred node. NULL where there are none worth counting. */
    int64_t (*count_macs)(const graph_node *node);

    /* The inferred length of the output's first axis is a bound, and forward sets the real one. */
    bool has_varying_length;

    bool reads_only_shapes; /* forward needs no input's data. */
    bool is_view;           /* The output holds the first input's bytes, in the same order. */
    bool is_internal;       /* ONNX has no such operator. */
};

extern const op_def op_abs, op_add, op_argmax, op_average_pool, op_batch_normalization, op_cast,
    op_ceil, op_clip, op_concat, op_constant, op_constant_of_shape, op_conv, op_conv_integer,
    op_conv_transpose, op_depth_to_space, op_dequantize_linear, op_div, op_dropout,
    op_dynamic_quantize_linear, op_elu, op_equal, op_erf, op_exp, op_expand, op_flatten, op_floor,
    op_gather, op_gelu, op_gemm, op_global_average_pool, op_global_max_pool, op_greater,
    op_hard_sigmoid, op_hard_swish, op_identity, op_instance_normalization, op_layer_normalization,
    op_leaky_relu, op_less, op_levels, op_log, op_log_softmax, op_lrn, op_matmul, op_matmul_integer,
    op_max, op_max_pool, op_min, op_mod, op_mul, op_neg, op_non_max_suppression, op_not, op_pad,
    op_pow, op_prelu, op_quantize_linear, op_range, op_reciprocal, op_reduce_max, op_reduce_mean,
    op_reduce_sum, op_relu, op_reshape, op_resize, op_round, op_shape, op_sigmoid, op_sign,
    op_slice, op_softmax, op_softplus, op_space_to_depth, op_split, op_sqrt, op_squeeze, op_sub,
    op_sum, op_swish, op_tanh, op_tile, op_top_k, op_transpose, op_unsqueeze, op_where;

/* Every operator that a model may hold, sorted by name. */
extern const op_def *const op_table[];
extern const size_t op_table_count;

/* NULL when there is none. */
const op_def *op_find(const char *name);

/* Whether each output element comes from the same place of the inputs alone, after broadcasting.
 * Only for the operators that activations and their quantization are written in. */
bool op_is_elementwise(const op_def *op);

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

/* The same on any type. */
pare_status op_infer_any_like_input(const graph_node *node, pare_error *error);

/* Fails unless each input after the first has one number for each of its channels. */
pare_status op_require_channel_vectors(const graph_node *node, pare_error *error);

/* For ConvInteger and MatMulInteger: two inputs of bytes, one zero point for the first, and for the
 * second one or one for each index of `filter_axis`. */
pare_status op_require_byte_product(const graph_node *node, int filter_axis, pare_error *error);
int64_t op_zero_point(const graph_node *node, size_t input, int64_t filter);

/* The index of a text attribute's value in a list that ends with NULL; the first is the default. */
pare_status op_read_choice(const graph_node *node, const char *name, const char *const *choices,
                           int *index, pare_error *error);

/* Turns an axis in -rank .. rank - 1 into one in 0 .. rank - 1. */
pare_status op_resolve_axis(int64_t axis, int rank, int *resolved, pare_error *error);

/* The node's "axis" attribute, counted from the front. For nodes that were inferred. */
int op_axis(const graph_node *node, int64_t fallback, int rank);

/* Fails unless an input that decides a shape is a short list of integers whose data is known. */
pare_status op_require_list(const tensor *list, const char *role, pare_error *error);

/* Reads such a list as a shape, which is not checked. */
pare_status op_read_shape(const tensor *list, shape *dims, pare_error *error);

/* Reads an input that lists axes, and whose data is known, into one bit for each axis. */
pare_status op_axes_mask(const tensor *axes, int rank, unsigned *mask, pare_error *error);

/* The forward function of a view. */
bool op_copy_input(const graph_node *node);

/* What other parts need to know of particular operators. */

/* The input axis that an inferred Transpose node puts at `axis`. */
int transpose_source_axis(const graph_node *node, int axis);

/* Along each axis, a Slice node takes sizes.dims elements, `steps` apart, from `starts`. */
typedef struct slice_region {
    shape sizes;
    int64_t starts[RANK_LIMIT];
    int64_t steps[RANK_LIMIT];
} slice_region;

pare_status slice_read(const graph_node *node, slice_region *region, pare_error *error);

typedef struct pad_amounts {
    int64_t before[RANK_LIMIT];
    int64_t after[RANK_LIMIT];
} pad_amounts;

pare_status pad_read(const graph_node *node, pad_amounts *amounts, pare_error *error);

/* One bit for each axis that an inferred reduction works along. */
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
