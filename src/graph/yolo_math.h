/* YOLOv2's loss for one box, with Blueoil's weights: for the reference operator and for every back
 * end. The overlaps that it aims at count as constants. */
#ifndef PARE_GRAPH_YOLO_MATH_H
#define PARE_GRAPH_YOLO_MATH_H

#include "runtime/image/detector.h"

#define YOLO_TRUTH_FLOATS 6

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

SHARED_INLINE centred_box box_at(const float *numbers) {
    return (centred_box){numbers[0], numbers[1], numbers[2], numbers[3]};
}

/* weight * (value - goal)^2, where the value changes with a row at this slope. */
SHARED_INLINE double square_term(const anchor_box *box, int row, float miss, float slope,
                                 float weight) {
    if (box->dx != NULL) {
        box->dx[row * box->stride] = box->factor * 2 * weight * miss * slope;
    }
    return weight * miss * miss;
}

SHARED_INLINE double place_terms(const anchor_box *box, centred_box goal, float weight) {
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

SHARED_INLINE double confidence_term(const anchor_box *box, float goal, float weight) {
    const float confidence = sigmoid_of(-box->x[EMPTINESS_ROW * box->stride]);
    return square_term(box, EMPTINESS_ROW, confidence - goal, -confidence * (1 - confidence),
                       weight);
}

SHARED_INLINE double class_term(const anchor_box *box, int64_t label) {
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
SHARED_INLINE double box_terms(const anchor_box *box, int64_t index, const float *truths,
                               int64_t truth_limit, float prior_weight) {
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
        return place_terms(box, box->anchor, prior_weight) +
               confidence_term(box, 0, best_overlap > EXCUSING_OVERLAP ? 0 : 1);
    }
    return place_terms(box, box_at(own + 2), 1) + confidence_term(box, own_overlap, OBJECT_WEIGHT) +
           class_term(box, (int64_t)own[1]);
}

/* The tensors of op_yolo_loss. With `dloss` there is `dx`, which starts as zeros. */
typedef struct yolo_batch {
    const float *x;
    const float *truths;
    const float *anchors;
    const float *prior_weight;
    const float *dloss;
    float *dx;
    int64_t row_count;
    int64_t box_count;
    int64_t truth_limit;
    float weight; /* Of the gradient. */
} yolo_batch;

/* The boxes are counted through all the images. */
SHARED_INLINE double yolo_box_loss(const yolo_batch *images, int64_t number) {
    const int64_t image = number / images->box_count;
    const int64_t index = number % images->box_count;
    const int64_t first = image * images->row_count * images->box_count + index;
    const anchor_box box = {images->x + first,
                            images->dx == NULL ? NULL : images->dx + first,
                            images->box_count,
                            images->row_count,
                            images->dx == NULL ? 0 : images->weight * *images->dloss,
                            box_at(images->anchors + 4 * index)};
    return box_terms(&box, index, images->truths + image * images->truth_limit * YOLO_TRUTH_FLOATS,
                     images->truth_limit, *images->prior_weight);
}

#endif
