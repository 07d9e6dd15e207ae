/* What a single-shot detector's outputs mean (Liu and others, 2016).
 *
 * They are offsets [N, 4, boxes] from default boxes, and logits [N, 1 + classes, boxes] whose first
 * row is the background's. The default boxes go by map, then shape, row and column.
 *
 * With anchors it is YOLOv2 (Redmon and Farhadi, 2017). Those are its shapes; a centre stays in its
 * cell; and a score is the softmax over the classes alone, times the sigmoid of minus the
 * background.
 *
 * Detectors from other tools have one of the heads of head.h instead.
 */
#ifndef PARE_RUNTIME_IMAGE_DETECTOR_H
#define PARE_RUNTIME_IMAGE_DETECTOR_H

#include "base/error.h"
#include "runtime/image/head.h"

#include <math.h>

#define DETECTOR_MAP_LIMIT 8
#define DETECTOR_ANCHOR_LIMIT 16
#define DETECTOR_BOX_LIMIT 10000

#define NOT_FINITE_MESSAGE                                                                         \
    "the model's outputs are NaN or infinite; its weights are damaged, or its preprocessing is "   \
    "wrong"

/* Offsets are divided by these, for a centre and for the logarithm of a side. */
#define CENTRE_VARIANCE 0.1F
#define SIDE_VARIANCE 0.2F

/* Lengths are shares of the input's width or height. */
typedef struct detector_map {
    int rows;
    int columns;
    int shape_count; /* Two squares, and then a wide and a tall box for the ratios 2, 3, ... */
    float row_step;
    float column_step;
    float side; /* Of the first square. */
    float large_side;
} detector_map;

typedef struct detector_spec {
    detector_map maps[DETECTOR_MAP_LIMIT];
    int map_count; /* 0 for a foreign head, and for a model that is no detector. */

    /* Widths and heights in cells. With any, there is one map, and its sides mean nothing. */
    float anchors[DETECTOR_ANCHOR_LIMIT][2];
    int anchor_count;

    /* The graph decodes: its outputs are corners [N, boxes, 4] and scores [N, classes, boxes]. */
    bool is_decoded;

    float score_threshold;
    float overlap_threshold;
    int box_limit; /* For each class before suppression, and for all of them after it. */

    detector_head head;
    box_extra extra;
    int keypoint_count;
    int keypoint_size; /* 2, or 3 with a score. */

    /* The rest is for foreign heads, and files do not store it. */
    bool takes_every_class; /* Of a box that pass the threshold, and not only the best. */
    bool is_unclipped;      /* Boxes may reach past the image. */
    float measured_score;   /* The thresholds for mAP, which wants the unlikely boxes too. */
    float measured_overlap;
} detector_spec;

/* With its makers' thresholds, and no extra. */
detector_spec detector_of_head(detector_head head);

static inline bool detector_is_foreign(const detector_spec *spec) {
    return READS_FOREIGN_HEADS && spec->head != HEAD_DEFAULT_BOXES;
}

/* Refuses a specification that cannot be carried out; for those that come from files. */
pare_status detector_check(const detector_spec *spec, pare_error *error);

static inline size_t detector_map_boxes(const detector_map *map) {
    return (size_t)map->shape_count * (size_t)map->rows * (size_t)map->columns;
}

size_t detector_box_count(const detector_spec *spec);

typedef struct centred_box {
    float x;
    float y;
    float width;
    float height;
} centred_box;

centred_box detector_default_box(const detector_spec *spec, size_t index);

/* The four offsets are `stride` apart. */
centred_box detector_decode(const detector_spec *spec, size_t index, const float *offsets,
                            size_t stride);

SHARED_INLINE float sigmoid_of(float x) {
    return 1 / (1 + expf(-x));
}

/* So that a wild offset gives a huge box and not an infinite one. */
#define GROWTH_EXPONENT_LIMIT 20

SHARED_INLINE float side_growth(float exponent) {
    return expf(MIN(exponent, GROWTH_EXPONENT_LIMIT));
}

/* From an anchor, in a cell of this size. The four offsets are `stride` apart. */
SHARED_INLINE centred_box anchor_box_move(centred_box from, float cell_width, float cell_height,
                                          const float *offsets, size_t stride) {
    return (centred_box){.x = from.x + (sigmoid_of(offsets[0]) - 0.5F) * cell_width,
                         .y = from.y + (sigmoid_of(offsets[stride]) - 0.5F) * cell_height,
                         .width = from.width * side_growth(offsets[2 * stride]),
                         .height = from.height * side_growth(offsets[3 * stride])};
}

SHARED_INLINE pare_box centred_box_corners(centred_box box) {
    return (pare_box){.left = box.x - box.width / 2,
                      .top = box.y - box.height / 2,
                      .right = box.x + box.width / 2,
                      .bottom = box.y + box.height / 2};
}

SHARED_INLINE float box_area(const pare_box *box) {
    return (box->right - box->left) * (box->bottom - box->top);
}

SHARED_INLINE float box_intersection(const pare_box *a, const pare_box *b) {
    const float width = MIN(a->right, b->right) - MAX(a->left, b->left);
    const float height = MIN(a->bottom, b->bottom) - MAX(a->top, b->top);
    return MAX(width, 0) * MAX(height, 0);
}

/* The intersection over the union. */
SHARED_INLINE float box_overlap(const pare_box *a, const pare_box *b) {
    const float shared = box_intersection(a, b);
    return shared > 0 ? shared / (box_area(a) + box_area(b) - shared) : 0;
}

#endif
