/* YOLOv2's loss, with Blueoil's weights. The overlaps that it aims at count as constants. */
#include "graph/gradient_ops.h"
#include "runtime/detector.h"

#include <math.h>

#define OBJECT_WEIGHT 5

/* A box that overlaps an object by more is not taught to be empty. */
#define EXCUSING_OVERLAP 0.6F

#define EMPTINESS_ROW 4
#define FIRST_CLASS_ROW 5

/* One box of one image. Its rows are `stride` apart; `dx` may be NULL. */
typedef struct anchor_box {
    const float *x;
    float *dx;
    int64_t stride;
    int64_t row_count;
    float factor; /* Of the gradient. */
    centred_box anchor;
} anchor_box;

static centred_box box_at(const float *numbers) {
    return (centred_box){numbers[0], numbers[1], numbers[2], numbers[3]};
}

/* weight * (value - goal)^2, where the value changes with a row at this slope. */
static double square_term(const anchor_box *box, int row, float miss, float slope, float weight) {
    if (box->dx != NULL) {
        box->dx[row * box->stride] = box->factor * 2 * weight * miss * slope;
    }
    return weight * miss * miss;
}

static double place_terms(const anchor_box *box, centred_box goal, float weight) {
    const float shifts[] = {goal.x - box->anchor.x, goal.y - box->anchor.y};
    const float growths[] = {goal.width / box->anchor.width, goal.height / box->anchor.height};
    double sum = 0;
    for (int axis = 0; axis < 2; axis++) {
        const float place = sigmoid_of(box->x[axis * box->stride]);
        sum += square_term(box, axis, place - 0.5F - shifts[axis], place * (1 - place), weight);
        sum += square_term(box, 2 + axis, box->x[(2 + axis) * box->stride] - logf(growths[axis]), 1,
                           weight);
    }
    return sum;
}

static double confidence_term(const anchor_box *box, float goal, float weight) {
    const float confidence = sigmoid_of(-box->x[EMPTINESS_ROW * box->stride]);
    return square_term(box, EMPTINESS_ROW, confidence - goal, -confidence * (1 - confidence),
                       weight);
}

static double class_term(const anchor_box *box, int64_t label) {
    float largest = -INFINITY;
    for (int64_t row = FIRST_CLASS_ROW; row < box->row_count; row++) {
        largest = fmaxf(largest, box->x[row * box->stride]);
    }
    float sum = 0;
    for (int64_t row = FIRST_CLASS_ROW; row < box->row_count; row++) {
        sum += expf(box->x[row * box->stride] - largest);
    }
    for (int64_t row = FIRST_CLASS_ROW; row < box->row_count && box->dx != NULL; row++) {
        const float share = expf(box->x[row * box->stride] - largest) / sum;
        box->dx[row * box->stride] =
            box->factor * (share - (float)(row - FIRST_CLASS_ROW == label));
    }
    return largest + logf(sum) - box->x[(FIRST_CLASS_ROW + label) * box->stride];
}

/* Of two objects that a box answers for, the later counts. */
static double box_terms(const anchor_box *box, int64_t index, const float *truths,
                        int64_t truth_limit, float warmth) {
    const pare_box found =
        centred_box_corners(anchor_box_move(box->anchor, 1, 1, box->x, (size_t)box->stride));
    const float *own = NULL;
    float own_overlap = 0;
    float best_overlap = 0;
    for (int64_t i = 0; i < truth_limit && truths[4] > 0; i++, truths += YOLO_TRUTH_FLOATS) {
        const pare_box truth = centred_box_corners(box_at(truths + 2));
        const float overlap = truths[0] < 0 ? box_intersection(&found, &truth) / box_area(&found)
                                            : box_overlap(&found, &truth);
        best_overlap = fmaxf(best_overlap, overlap);
        if (truths[0] == (float)index) {
            own = truths;
            own_overlap = overlap;
        }
    }
    if (own == NULL) {
        return place_terms(box, box->anchor, warmth) +
               confidence_term(box, 0, best_overlap > EXCUSING_OVERLAP ? 0 : 1);
    }
    return place_terms(box, box_at(own + 2), 1) + confidence_term(box, own_overlap, OBJECT_WEIGHT) +
           class_term(box, (int64_t)own[1]);
}

static bool yolo_loss_forward(const graph_node *node) {
    const int64_t *dims = node->inputs[0]->tensor.shape.dims;
    const int64_t truth_limit = node->inputs[1]->tensor.shape.dims[1];
    const float weight = node_float(node, "weight", 1) / (float)dims[0];
    float *dx = node->op == &op_yolo_loss ? NULL : op_output(node)->data;
    op_clear_output(node);
    double sum = 0;
    for (int64_t i = 0; i < dims[0] * dims[2]; i++) {
        const int64_t image = i / dims[2];
        const int64_t index = i % dims[2];
        const int64_t first = image * dims[1] * dims[2] + index;
        const anchor_box box = {op_floats(node, 0) + first,
                                dx == NULL ? NULL : dx + first,
                                dims[2],
                                dims[1],
                                dx == NULL ? 0 : weight * op_floats(node, 4)[0],
                                box_at(op_floats(node, 2) + 4 * index)};
        sum += box_terms(&box, index, op_floats(node, 1) + image * truth_limit * YOLO_TRUTH_FLOATS,
                         truth_limit, op_floats(node, 3)[0]);
    }
    if (dx == NULL) {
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

const op_def op_yolo_loss_gradient = {
    .name = "YoloLossGradient",
    .input_count = {.min = 5, .max = 5},
    .infer = op_infer_like_input,
    .forward = yolo_loss_forward,
};
