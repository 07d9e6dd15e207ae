/* The table of heads. */
#include "runtime/image/head.h"

const head_form *head_form_of(detector_head head) {
    static const head_form forms[HEAD_COUNT] = {
        [HEAD_DEFAULT_BOXES] = {.name = "default-boxes"},
        [HEAD_YOLOV5] = {"yolov5", 0.25F, 0.45F, 0.6F, .measures_every_class = true,
                         .has_objectness = true},
        [HEAD_YOLOV8] = {"yolov8", 0.25F, 0.7F, 0.7F, .measures_every_class = true,
                         .has_columns = true},
        [HEAD_YOLOX] = {"yolox", 0.25F, 0.45F, 0.65F, .has_objectness = true},
        [HEAD_DETR] = {"detr", 0.5F, 1, 1, .has_shares = true, .has_logits = true},
        [HEAD_SIGMOID_DETR] = {"sigmoid-detr", 0.5F, 1, 1, .measures_every_class = true,
                               .has_shares = true, .has_logits = true},
        [HEAD_YOLO_FINAL] = {"yolo-final", 0.25F, 1, 1, .is_final = true},
        [HEAD_RT_DETR] = {"rt-detr", 0.25F, 1, 1, .has_shares = true},
        [HEAD_RT_DETR_FINAL] = {"rt-detr-final", 0.25F, 1, 1, .is_final = true, .has_shares = true},
    };
    return &forms[head];
}
