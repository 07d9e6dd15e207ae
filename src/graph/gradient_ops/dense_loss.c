/* Losses with a term for each pixel or default box. */
#include "graph/gradient_ops.h"
#include "graph/loss_math.h"

#include <math.h>

/* The classes of one place. */
typedef struct place {
    int64_t first;
    int64_t end;
    int64_t step;
} place;

static int64_t place_count(const graph_node *node) {
    return shape_count(&node->inputs[0]->tensor.shape) / node->inputs[0]->tensor.shape.dims[1];
}

static place place_at(const shape *dims, int64_t step, int64_t index) {
    const int64_t first = index / step * step * dims->dims[1] + index % step;
    return (place){first, first + dims->dims[1] * step, step};
}

static float sum_at(const float *values, place at) {
    float sum = 0;
    for (int64_t i = at.first; i < at.end; i += at.step) {
        sum += values[i];
    }
    return sum;
}

static float largest_at(const float *values, place at) {
    float largest = values[at.first];
    for (int64_t i = at.first; i < at.end; i += at.step) {
        largest = MAX(largest, values[i]);
    }
    return largest;
}

static float log_partition_at(const float *logits, place at, float sharpness) {
    const float largest = largest_at(logits, at);
    float sum = 0;
    for (int64_t i = at.first; i < at.end; i += at.step) {
        sum += expf((logits[i] - largest) * sharpness);
    }
    return largest * sharpness + logf(sum);
}

static pare_status infer_dense_loss(const graph_node *node, pare_error *error) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    if (dims->rank < 3 || shape_count(dims) == 0 ||
        !shape_equal(dims, &node->inputs[1]->tensor.shape)) {
        return error_set(error, PARE_FAILED,
                         "the outputs and the targets must both be [N, C, ...]");
    }
    return op_set_output(node, PARE_FLOAT32, (shape){0});
}

static bool dense_cross_entropy_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const int64_t step = shape_product(dims, 2, dims->rank);
    const float *logits = op_floats(node, 0);
    const float *targets = op_floats(node, 1);
    const float sharpness = 1 / node_float(node, "temperature", 1);
    const bool is_relative = node_int(node, "is_relative", 0) != 0;
    double sum = 0;
    for (int64_t index = 0, count = place_count(node); index < count; index++) {
        const place at = place_at(dims, step, index);
        const float mass = sum_at(targets, at);
        const float partition = mass == 0 ? 0 : log_partition_at(logits, at, sharpness);
        for (int64_t i = at.first; i < at.end && mass != 0; i += at.step) {
            const float own = is_relative && targets[i] > 0 ? logf(targets[i] / mass) : 0;
            sum += targets[i] * (own + partition - logits[i] * sharpness);
        }
    }
    tensor_set(op_output(node), 0, sum * node_float(node, "weight", 1));
    return true;
}

const op_def op_dense_cross_entropy = {
    .name = "DenseCrossEntropy",
    .input_count = {.min = 2, .max = 2},
    .infer = infer_dense_loss,
    .forward = dense_cross_entropy_forward,
};

static bool dense_cross_entropy_gradient_forward(const graph_node *node) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const int64_t step = shape_product(dims, 2, dims->rank);
    const float *logits = op_floats(node, 0);
    const float *targets = op_floats(node, 1);
    float *gradient = op_output(node)->data;
    const float sharpness = 1 / node_float(node, "temperature", 1);
    const float factor = *op_floats(node, 2) * node_float(node, "weight", 1) * sharpness;
    op_clear_output(node);
    for (int64_t index = 0, count = place_count(node); index < count; index++) {
        const place at = place_at(dims, step, index);
        const float mass = sum_at(targets, at);
        if (mass == 0) {
            continue;
        }
        const float largest = largest_at(logits, at);
        for (int64_t i = at.first; i < at.end; i += at.step) {
            gradient[i] = expf((logits[i] - largest) * sharpness);
        }
        const float scale = mass / sum_at(gradient, at);
        for (int64_t i = at.first; i < at.end; i += at.step) {
            gradient[i] = (gradient[i] * scale - targets[i]) * factor;
        }
    }
    return true;
}

const op_def op_dense_cross_entropy_gradient = {
    .name = "DenseCrossEntropyGradient",
    .input_count = {.min = 3, .max = 3},
    .infer = op_infer_like_input,
    .forward = dense_cross_entropy_gradient_forward,
};

static int64_t count_from(const float *losses, int64_t count, float least) {
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        found += losses[i] >= least;
    }
    return found;
}

/* The largest number that `wanted` of the losses reach, or else 0. Positive floats are in the order
 * of their bits, so it is found a bit at a time, with no memory to sort in. */
static float find_cut(const float *losses, int64_t count, int64_t wanted) {
    union {
        uint32_t bits;
        float number;
    } cut = {0};
    for (uint32_t bit = 1U << 30; bit > 0; bit >>= 1) {
        cut.bits |= bit;
        cut.bits ^= count_from(losses, count, cut.number) < wanted ? bit : 0;
    }
    return cut.number;
}

/* The background's row holds the losses until each is replaced by its target. */
static void mine_image(const graph_node *node, const float *logits, const float *labels,
                       float *targets) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    const int64_t count = dims->dims[2];
    int64_t positive_count = 0;
    for (int64_t i = 0; i < count; i++) {
        positive_count += labels[i] > 0;
    }
    if (positive_count == 0) {
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        const float loss = log_partition_at(logits, place_at(dims, count, i), 1) - logits[i];
        targets[i] = labels[i] == 0 ? MAX(loss, 0) : -1;
    }
    const int64_t wanted = NEGATIVES_PER_POSITIVE * positive_count;
    const float cut = find_cut(targets, count, wanted);
    int64_t ties_left = wanted - count_from(targets, count, nextafterf(cut, INFINITY));
    const float mass = 1 / (float)(dims->dims[0] * positive_count);
    const float spread = mass * node_float(node, "smoothing", 0);
    for (int64_t i = 0; i < count; i++) {
        const bool counts =
            labels[i] > 0 || targets[i] > cut || (targets[i] == cut && ties_left-- > 0);
        targets[i] = 0;
        for (int64_t k = 0; k < dims->dims[1] && counts; k++) {
            targets[k * count + i] =
                spread / (float)dims->dims[1] + (labels[i] == (float)k ? mass - spread : 0);
        }
    }
}

static bool hard_negatives_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    op_clear_output(node);
    for (int64_t row = 0; row < dims[0]; row++) {
        mine_image(node, op_floats(node, 0) + row * dims[1] * dims[2],
                   op_floats(node, 1) + row * dims[2],
                   (float *)op_output(node)->data + row * dims[1] * dims[2]);
    }
    return true;
}

const op_def op_hard_negatives = {
    .name = "HardNegatives",
    .input_count = {.min = 2, .max = 2},
    .infer = op_infer_like_input,
    .forward = hard_negatives_forward,
};

/* Returns the sum, and sets the gradient unless that is NULL. */
static double smooth_l1(const graph_node *node, float factor, float *gradient) {
    const shape *dims = &node->inputs[0]->tensor.shape;
    factor *= node_float(node, "weight", 1);
    double sum = 0;
    for (int64_t index = 0, count = place_count(node); index < count; index++) {
        const float weight = op_floats(node, 2)[index] * factor;
        const place at = place_at(dims, dims->dims[2], index);
        for (int64_t i = at.first; i < at.end; i += at.step) {
            const float gap = weight == 0 ? 0 : op_floats(node, 0)[i] - op_floats(node, 1)[i];
            sum += weight * huber_loss(gap);
            if (gradient != NULL) {
                gradient[i] = weight * CLAMP(gap, -1, 1);
            }
        }
    }
    return sum;
}

static bool smooth_l1_forward(const graph_node *node) {
    tensor_set(op_output(node), 0, smooth_l1(node, 1, NULL));
    return true;
}

const op_def op_smooth_l1 = {
    .name = "SmoothL1",
    .input_count = {.min = 3, .max = 3},
    .infer = infer_dense_loss,
    .forward = smooth_l1_forward,
};

static bool smooth_l1_gradient_forward(const graph_node *node) {
    smooth_l1(node, *op_floats(node, 3), op_output(node)->data);
    return true;
}

const op_def op_smooth_l1_gradient = {
    .name = "SmoothL1Gradient",
    .input_count = {.min = 4, .max = 4},
    .infer = op_infer_like_input,
    .forward = smooth_l1_gradient_forward,
};
