/* The heads of detectors from other tools: the forms that their outputs have.
 *
 * With B boxes and C classes, and x, y, w, h for a centre and a size:
 *
 *     yolov5          [N, B, 5 + C]   x, y, w, h in pixels, objectness, scores
 *     yolov8          [N, 4 + C, B]   x, y, w, h in pixels, scores
 *     yolox           [N, B, 5 + C]   as yolov5, with offsets from a cell and logarithms, in
 * strides yolo-final      [N, B, 6]       left, top, right, bottom in pixels, score, class rt-detr
 * [N, B, 4 + C]   x, y, w, h in shares of the input, scores rt-detr-final   [N, B, 6]       x, y,
 * w, h in shares, score, class detr            [N, B, C + 1] logits, the last for no object; [N, B,
 * 4] x, y, w, h in shares sigmoid-detr    [N, B, C] logits that each take a sigmoid; the same boxes
 *
 * The numbers of a box_extra follow those of each box. */
#ifndef PARE_RUNTIME_IMAGE_HEAD_H
#define PARE_RUNTIME_IMAGE_HEAD_H

#include "base/common.h"

/* An emitted library for a model without such a head defines this as 0, and so drops their code. */
#ifndef READS_FOREIGN_HEADS
#define READS_FOREIGN_HEADS 1
#endif

/* Engine files store the numbers of these two enumerations. */
typedef enum detector_head {
    HEAD_DEFAULT_BOXES = 0, /* pare's own, which detector.h describes. */
    HEAD_YOLOV5 = 1,
    HEAD_YOLOV8 = 2,
    HEAD_YOLOX = 3,
    HEAD_DETR = 4,
    HEAD_SIGMOID_DETR = 5,
    HEAD_YOLO_FINAL = 6,
    HEAD_RT_DETR = 7,
    HEAD_RT_DETR_FINAL = 8,
    HEAD_COUNT,
} detector_head;

typedef enum box_extra {
    EXTRA_NONE = 0,
    EXTRA_MASK = 1,      /* A weight for each of the second output's prototypes, [N, P, H, W]. */
    EXTRA_KEYPOINTS = 2, /* x, y in pixels and perhaps a score, point after point. */
    EXTRA_ANGLE = 3,     /* In radians. The box is then x, y, w, h in every head. */
    EXTRA_COUNT,
} box_extra;

#define KEYPOINT_LIMIT 1024

typedef struct head_form {
    const char *name;

    /* Its makers' thresholds: for predictions, and the overlap for mAP. A head that needs no
     * suppression has overlaps of 1. */
    float score_threshold;
    float overlap_threshold;
    float measured_overlap;
    bool measures_every_class; /* For mAP, each box counts with all of its classes. */

    bool has_columns; /* Each box is a column, and not a row. */
    bool has_objectness;
    bool is_final;   /* Each box has one score and its class. */
    bool has_shares; /* In place of pixels. */
    bool has_logits; /* Which are an output of their own. */
} head_form;

const head_form *head_form_of(detector_head head);

static inline bool head_suppresses(detector_head head) {
    return head == HEAD_DEFAULT_BOXES || head_form_of(head)->overlap_threshold < 1;
}

#endif
