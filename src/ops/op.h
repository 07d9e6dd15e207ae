/* Operators. Each follows ONNX at opset CANONICAL_OPSET; older forms are rewritten on import. */
#ifndef PARE_OPS_OP_H
#define PARE_OPS_OP_H

#include "kernels/activation.h"
#include "ops/graph.h"

#define CANONICAL_OPSET 18

typedef enum op_pooling {
    POOLING_NONE,
    POOLING_MAX,
    POOLING_AVERAGE,
} op_pooling;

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

    /* Traits. Other code asks these, and keeps no list of operators of its own. */

    /* Which of the kernels' activations it is, if any. That alone lets the engine run it on vectors
     * and fuse it, both training back ends differentiate it, and pruning and quantization pass it.
     */
    activation_kind activation;

    /* The inferred length of one axis of the output is a bound. forward sets the real one, and
     * leaves no gaps in the data. */
    bool has_varying_length;

    bool reads_only_shapes; /* forward needs no input's data. */
    bool is_view;           /* The output holds the first input's bytes, in the same order. */
    bool is_elementwise;    /* For those without an activation kind; see op_is_elementwise. */
    bool is_reduction;      /* It works along the axes that reduce_axes gives. */
    bool is_normalization;  /* It standardizes, then applies a learned scale and bias. */
    bool needs_float32;     /* Half precision would make ties, or move its coordinates. */
    bool picks;             /* Which elements it gives depends on how they compare. */
    bool is_update;         /* Output i is the next value of input i, which it overwrites. */
    bool is_internal;       /* ONNX has no such operator. */
    op_pooling pooling;     /* Over the image axes, in windows or as a whole. */
};

/* Every operator that a model may hold, sorted by name. The list makes both the declarations and
 * op_table. */
/* clang-format off */
#define EACH_OPERATOR(X) \
    X(op_abs), X(op_acos), X(op_acosh), X(op_add), X(op_and), X(op_argmax), X(op_argmin), \
    X(op_asin), X(op_asinh), X(op_atan), X(op_atanh), X(op_average_pool), \
    X(op_batch_normalization), X(op_bit_shift), X(op_bitwise_and), X(op_bitwise_not), \
    X(op_bitwise_or), X(op_bitwise_xor), X(op_cast), X(op_ceil), X(op_clip), X(op_col2im), \
    X(op_compress), X(op_concat), X(op_constant), X(op_constant_of_shape), X(op_conv), \
    X(op_conv_integer), X(op_conv_transpose), X(op_cos), X(op_cosh), X(op_cum_prod), \
    X(op_cum_sum), X(op_deform_conv), X(op_depth_to_space), X(op_dequantize_linear), X(op_div), \
    X(op_dropout), X(op_dynamic_quantize_linear), X(op_einsum), X(op_elu), X(op_equal), X(op_erf), \
    X(op_exp), X(op_expand), X(op_eye_like), X(op_flatten), X(op_floor), X(op_gather), \
    X(op_gather_elements), X(op_gather_nd), X(op_gelu), X(op_gemm), X(op_global_average_pool), \
    X(op_global_max_pool), X(op_greater), X(op_greater_or_equal), X(op_grid_sample), X(op_gru), \
    X(op_hard_sigmoid), X(op_hard_swish), X(op_identity), X(op_instance_normalization), \
    X(op_is_inf), X(op_is_nan), X(op_layer_normalization), X(op_leaky_relu), X(op_less), \
    X(op_less_or_equal), X(op_levels), X(op_log), X(op_log_softmax), X(op_lrn), X(op_lstm), \
    X(op_matmul), X(op_matmul_integer), X(op_max), X(op_max_pool), X(op_max_pool_with_indices), \
    X(op_min), X(op_mish), X(op_mod), X(op_mul), X(op_neg), X(op_non_max_suppression), \
    X(op_non_zero), X(op_not), X(op_one_hot), X(op_or), X(op_pad), X(op_pow), X(op_prelu), \
    X(op_quantize_linear), X(op_range), X(op_reciprocal), X(op_reduce_max), X(op_reduce_mean), \
    X(op_reduce_min), X(op_reduce_prod), X(op_reduce_sum), X(op_relu), X(op_reshape), \
    X(op_resize), X(op_reverse_sequence), X(op_rnn), X(op_roi_align), X(op_round), \
    X(op_scatter_elements), X(op_scatter_nd), X(op_shape), X(op_sigmoid), X(op_sign), X(op_sin), \
    X(op_sinh), X(op_slice), X(op_softmax), X(op_softplus), X(op_space_to_depth), X(op_split), \
    X(op_sqrt), X(op_squeeze), X(op_sub), X(op_sum), X(op_swish), X(op_tanh), X(op_tile), \
    X(op_top_k), X(op_transpose), X(op_trilu), X(op_unsqueeze), X(op_where), X(op_xor)
/* clang-format on */

#define OPERATOR_NAME(symbol) symbol
extern const op_def EACH_OPERATOR(OPERATOR_NAME);

extern const op_def *const op_table[];
extern const size_t op_table_count;

/* NULL when there is none. */
const op_def *op_find(const char *name);

/* Whether each output element comes from the same place of the inputs alone, after broadcasting.
 * Only for the operators that activations and their quantization are written in. */
static inline bool op_is_elementwise(const op_def *op) {
    return op->is_elementwise ||
           (op->activation != ACTIVATION_NONE && op->activation != ACTIVATION_LEVELS);
}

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

/* Fails unless the input is left out, or has this type and shape. */
pare_status op_require_input(const graph_node *node, size_t index, pare_type type, shape dims,
                             pare_error *error);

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

/* An attribute that holds one of ONNX's numbers for an element type. */
pare_status op_read_type(const graph_node *node, const char *name, pare_type fallback,
                         pare_type *type, pare_error *error);

/* Turns an axis in -rank .. rank - 1 into one in 0 .. rank - 1. */
pare_status op_resolve_axis(int64_t axis, int rank, int *resolved, pare_error *error);

/* Fails if the shape has RANK_LIMIT axes already. */
pare_status op_append_axis(shape *dims, int64_t size, pare_error *error);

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

/* Typed attributes, with ONNX's defaults. A node of another operator gives those defaults. */

static inline int64_t conv_groups(const graph_node *node) {
    return node_int(node, "group", 1);
}

/* For a convolution whose input and weights have four axes. */
pare_status conv_check_groups(const graph_node *node, pare_error *error);
int64_t conv_macs(const graph_node *node);

static inline float normalization_epsilon(const graph_node *node) {
    return node_float(node, "epsilon", 1e-5F);
}

/* y = alpha a b + beta c, where a and b may be stored transposed. */
typedef struct gemm_attributes {
    bool transposes_a;
    bool transposes_b;
    float alpha;
    float beta;
} gemm_attributes;

static inline gemm_attributes gemm_attributes_of(const graph_node *node) {
    return (gemm_attributes){node_int(node, "transA", 0) != 0, node_int(node, "transB", 0) != 0,
                             node_float(node, "alpha", 1), node_float(node, "beta", 1)};
}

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

/* The index that a position reads, by the first letter of the mode; -1 for the constant. */
int64_t pad_source_index(char mode, int64_t position, int64_t size);

/* One bit for each axis that an inferred reduction works along. */
unsigned reduce_axes(const graph_node *node);

/* The activation that a node computes, with its settings. The kind is ACTIVATION_NONE for others.
 */
activation activation_of(const graph_node *node);

/* The settings that ONNX gives an activation whose node has no attributes. */
activation activation_default(activation_kind kind);

/* The bounds of a Relu, or of a Clip whose bounds are known. False for any other node. */
bool clamp_bounds(const graph_node *node, float *low, float *high);

/* What an inferred BatchNormalization node does to one channel: y = x * factor + offset. */
typedef struct channel_affine {
    double factor;
    double offset;
} channel_affine;

channel_affine batch_normalization_affine(const graph_node *node, int64_t channel);

#endif
