/* Losses and their gradients: for whole images, for each pixel or default box, and YOLOv2's. */
#include "graph/gradient.h"
#include "graph/loss_math.h"
#include "graph/yolo_math.h"

#include <math.h>

/* log sum exp(logits / temperature); NaN when a logit is. */
static double log_partition(const float *logits, int64_t count, double temperature) {
    float largest = -INFINITY;
    for (int64_t i = 0; i < count; i++) {
        largest = MAX(largest, logits[i]);
    }
    double sum = 0;
    for (int64_t i = 0; i < count; i++) {
        sum += expf((float)((logits[i] - largest) / temperature));
    }
    return largest / temperature + log(sum);
}

void softmax_with_temperature(const float *logits, int64_t count, double temperature,
                              float *probabilities) {
    double partition = log_partition(logits, count, temperature);
    for (int64_t i = 0; i < count; i++) {
        probabilities[i] = expf((float)(logits[i] / temperature - partition));
    }
}

static pare_status cross_entropy_infer(const graph_node *node, pare_error *error) {
    const shape *logits = &node->inputs[0]->tensor.shape;
    if (logits->rank != 2 || !shape_equal(logits, &node->inputs[1]->tensor.shape)) {
        return error_set(error, PARE_FAILED, "the logits and the targets must both be [N, C]");
    }
    return op_set_output(node, PARE_FLOAT32, (shape){0});
}

static bool cross_entropy_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    const double temperature = node_float(node, "temperature", 1);
    const bool is_relative = node_int(node, "is_relative", 0) != 0;
    double sum = 0;
    for (int64_t row = 0; row < dims[0]; row++) {
        const float *logits = op_floats(node, 0) + row * dims[1];
        const float *targets = op_floats(node, 1) + row * dims[1];
        double partition = log_partition(logits, dims[1], temperature);
        for (int64_t i = 0; i < dims[1]; i++) {
            double own = is_relative && targets[i] > 0 ? logf(targets[i]) : 0;
            sum += targets[i] * (own + partition - logits[i] / temperature);
        }
    }
    tensor_set(op_output(node), 0, sum * node_float(node, "weight", 1) / (double)dims[0]);
    return true;
}

const op_def op_cross_entropy = {
    .name = "CrossEntropy",
    .input_count = {.min = 2, .max = 2},
    .infer = cross_entropy_infer,
    .forward = cross_entropy_forward,
};

/* For rows of targets that sum to one. */
static bool cross_entropy_gradient_forward(const graph_node *node) {
    const int64_t *dims = op_output(node)->shape.dims;
    const float temperature = node_float(node, "temperature", 1);
    const float factor =
        *op_floats(node, 2) * node_float(node, "weight", 1) / (temperature * (float)dims[0]);
    for (int64_t start = 0; start < dims[0] * dims[1]; start += dims[1]) {
        float *gradient = (float *)op_output(node)->data + start;
        softmax_with_temperature(op_floats(node, 0) + start, dims[1], temperature, gradient);
        for (int64_t i = 0; i < dims[1]; i++) {
            gradient[i] = (gradient[i] - op_floats(node, 1)[start + i]) * factor;
        }
    }
    return true;
}

const op_def op_cross_entropy_gradient =
    LIKE_FIRST_INPUT("CrossEntropyGradient", 3, cross_entropy_gradient_forward);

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

const op_def op_dense_cross_entropy_gradient =
    LIKE_FIRST_INPUT("DenseCrossEntropyGradient", 3, dense_cross_entropy_gradient_forward);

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

const op_def op_hard_negatives = LIKE_FIRST_INPUT("HardNegatives", 2, hard_negatives_forward);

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

const op_def op_smooth_l1_gradient =
    LIKE_FIRST_INPUT("SmoothL1Gradient", 4, smooth_l1_gradient_forward);

static bool yolo_loss_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    const bool is_gradient = node->op == &op_yolo_loss_gradient;
    const float weight = node_float(node, "weight", 1) / (float)dims[0];
    const yolo_batch images = {.x = op_floats(node, 0),
                               .truths = op_floats(node, 1),
                               .anchors = op_floats(node, 2),
                               .prior_weight = op_floats(node, 3),
                               .dloss = is_gradient ? op_floats(node, 4) : NULL,
                               .dx = is_gradient ? op_output(node)->data : NULL,
                               .row_count = dims[1],
                               .box_count = dims[2],
                               .truth_limit = node->inputs[1]->tensor.shape.dims[1],
                               .weight = weight};
    op_clear_output(node);
    double sum = 0;
    for (int64_t i = 0; i < dims[0] * dims[2]; i++) {
        sum += yolo_box_loss(&images, i);
    }
    if (!is_gradient) {
        tensor_set(op_output(node), 0, weight * sum);
    }
    return true;
}

static pare_status yolo_loss_infer(const graph_node *node, pare_error *error) {
    (void)error;
    return op_set_output(node, PARE_FLOAT32, (shape){0});
}

const op_def op_yolo_loss = {
    .name = "YoloLoss",
    .input_count = {.min = 4, .max = 4},
    .infer = yolo_loss_infer,
    .forward = yolo_loss_forward,
};

const op_def op_yolo_loss_gradient = LIKE_FIRST_INPUT("YoloLossGradient", 5, yolo_loss_forward);

/* Only the first input has a gradient; the others are targets. */
static void loss_append_gradient(gradient_builder *builder, const graph_node *node) {
    graph_node *gradient = gradient_add_node(builder, node->inputs[0], rules_of(node)->gradient_op,
                                             node->inputs, node->input_count);
    node_set_input(builder->network, gradient, node->input_count, builder->dy);
    node_copy_attributes(builder->network, gradient, node);
}

const op_rules loss_rules[] = {
    {&op_cross_entropy, loss_append_gradient, .gradient_op = &op_cross_entropy_gradient},
    {&op_dense_cross_entropy, loss_append_gradient,
     .gradient_op = &op_dense_cross_entropy_gradient},
    {&op_smooth_l1, loss_append_gradient, .gradient_op = &op_smooth_l1_gradient},
    {&op_yolo_loss, loss_append_gradient, .gradient_op = &op_yolo_loss_gradient},
    {0},
};
