/* Means, sums, products and extremes along axes. */
#include "ops/op.h"
#include "ops/strides.h"

#include <math.h>

static pare_status read_axes(const graph_node *node, unsigned *mask, pare_error *error) {
    int rank = node->inputs[0]->tensor.shape.rank;
    const tensor *axes = op_input(node, 1);
    if (axes != NULL && shape_count(&axes->shape) > 0) {
        return op_axes_mask(axes, rank, mask, error);
    }
    *mask = node_int(node, "noop_with_empty_axes", 0) ? 0 : (1U << rank) - 1;
    return PARE_OK;
}

unsigned reduce_axes(const graph_node *node) {
    unsigned mask = 0;
    read_axes(node, &mask, NULL);
    return mask;
}

static pare_status reduce_infer(const graph_node *node, pare_error *error) {
    const tensor *input = &node->inputs[0]->tensor;
    unsigned mask;
    TRY(read_axes(node, &mask, error));
    shape dims = {0};
    for (int axis = 0; axis < input->shape.rank; axis++) {
        if (!((mask >> axis) & 1)) {
            dims.dims[dims.rank++] = input->shape.dims[axis];
        } else if (node_int(node, "keepdims", 1)) {
            dims.dims[dims.rank++] = 1;
        }
    }
    return op_set_output(node, input->type, dims);
}

/* How many adjacent outputs are made in one pass over the reduced axes. */
#define FOLD_WIDTH 256

typedef enum fold_kind {
    FOLD_SUM,
    FOLD_PRODUCT,
    FOLD_MAXIMUM,
    FOLD_MINIMUM,
} fold_kind;

static fold_kind fold_kind_of(const op_def *op) {
    if (op == &op_reduce_max || op == &op_reduce_min) {
        return op == &op_reduce_max ? FOLD_MAXIMUM : FOLD_MINIMUM;
    }
    return op == &op_reduce_prod ? FOLD_PRODUCT : FOLD_SUM;
}

/* The result for no elements. */
static double fold_start(fold_kind kind, pare_type type) {
    if (kind == FOLD_MAXIMUM) {
        return type == PARE_BOOL ? 0 : -INFINITY;
    }
    return kind == FOLD_MINIMUM ? INFINITY : (double)(kind == FOLD_PRODUCT);
}

/* The extremes pass over NaN. */
static inline double fold(fold_kind kind, double result, double x) {
    switch (kind) {
    case FOLD_SUM:
        return result + x;
    case FOLD_PRODUCT:
        return result * x;
    case FOLD_MAXIMUM:
        return x > result ? x : result;
    default:
        return x < result ? x : result;
    }
}

/* Eight maxima side by side, as one would have to wait for each comparison. */
static float largest_float(const float *values, int64_t count) {
    float partial[8];
    for (int k = 0; k < 8; k++) {
        partial[k] = -INFINITY;
    }
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 1 /* GCC vectorizes this only as a loop. */
        for (int k = 0; k < 8; k++) {
            partial[k] = MAX(values[i + k], partial[k]);
        }
    }
    float largest = -INFINITY;
    for (int k = 0; k < 8; k++) {
        largest = MAX(partial[k], largest);
    }
    for (; i < count; i++) {
        largest = MAX(values[i], largest);
    }
    return largest;
}

/* Folds `count` adjacent elements into one result. */
static double fold_along(fold_kind kind, const tensor *input, int64_t first, int64_t count,
                         double result) {
    if (input->type != PARE_FLOAT32) {
        for (int64_t i = 0; i < count; i++) {
            result = fold(kind, result, tensor_get(input, first + i));
        }
        return result;
    }
    const float *values = (const float *)input->data + first;
    if (kind == FOLD_MAXIMUM) {
        return fold(kind, result, largest_float(values, count));
    }
    for (int64_t i = 0; i < count; i++) {
        result = fold(kind, result, values[i]);
    }
    return result;
}

/* Folds each of `count` adjacent elements into a result of its own. */
static void fold_across(fold_kind kind, const tensor *input, int64_t first, int64_t count,
                        double *results) {
    if (input->type != PARE_FLOAT32) {
        for (int64_t i = 0; i < count; i++) {
            results[i] = fold(kind, results[i], tensor_get(input, first + i));
        }
        return;
    }
    const float *values = (const float *)input->data + first;
    for (int64_t i = 0; i < count; i++) {
        results[i] = fold(kind, results[i], values[i]);
    }
}

static int64_t trailing_run(const shape *dims, const shape *others) {
    int64_t run = 1;
    for (int axis = dims->rank - 1; axis >= 0 && others->dims[axis] == 1; axis--) {
        run *= dims->dims[axis];
    }
    return run;
}

static bool reduce_forward(const graph_node *node) {
    const tensor *input = &node->inputs[0]->tensor;
    const unsigned mask = reduce_axes(node);
    shape kept = input->shape;
    shape reduced = input->shape;
    for (int axis = 0; axis < kept.rank; axis++) {
        ((mask >> axis) & 1 ? &kept : &reduced)->dims[axis] = 1;
    }
    const strides layout = strides_broadcast(&input->shape, kept.rank);
    const fold_kind kind = fold_kind_of(node->op);
    const int64_t count = shape_count(&reduced);
    const double divisor = node->op == &op_reduce_mean ? (double)count : 1;

    /* The last axes are either kept or reduced, so one of these runs of adjacent elements is 1. */
    const int64_t kept_run = trailing_run(&kept, &reduced);
    const int64_t reduced_run = trailing_run(&reduced, &kept);
    const int64_t output_count = shape_count(&kept);
    for (int64_t done = 0; done < output_count;) {
        const int64_t width = kept_run == 1 ? 1 : MIN(kept_run - done % kept_run, FOLD_WIDTH);
        const int64_t first =
            reduced_run == count ? done * count : strides_offset(&layout, &kept, done);
        double results[FOLD_WIDTH];
        for (int64_t i = 0; i < width; i++) {
            results[i] = fold_start(kind, input->type);
        }
        for (int64_t row = 0; row < count; row += reduced_run) {
            const int64_t start = first + (row == 0 ? 0 : strides_offset(&layout, &reduced, row));
            if (width == 1) {
                results[0] = fold_along(kind, input, start, reduced_run, results[0]);
            } else {
                fold_across(kind, input, start, width, results);
            }
        }
        for (int64_t i = 0; i < width; i++) {
            tensor_set(op_output(node), done++, results[i] / divisor);
        }
    }
    return true;
}

#define REDUCTION(text)                                                                            \
    {                                                                                              \
        .name = (text), .input_count = {.min = 1, .max = 2}, .shape_inputs = 1U << 1,              \
        .infer = reduce_infer, .forward = reduce_forward, .is_reduction = true                     \
    }

const op_def op_reduce_max = REDUCTION("ReduceMax");
const op_def op_reduce_mean = REDUCTION("ReduceMean");
const op_def op_reduce_min = REDUCTION("ReduceMin");
const op_def op_reduce_prod = REDUCTION("ReduceProd");
const op_def op_reduce_sum = REDUCTION("ReduceSum");
