/* --head: says what the outputs of a detector without metadata mean. */
#ifndef PARE_JOBS_HEAD_CHOICE_H
#define PARE_JOBS_HEAD_CHOICE_H

#include "runtime/model.h"

/* Its choices, in the order of detector_head from HEAD_YOLOV5. */
#define HEAD_CHOICE_NAMES "yolov5", "yolov8", "yolox", "detr", "sigmoid-detr"

/* The side that models with that head are usually run at, for one whose size is dynamic. */
int head_usual_side(detector_head named);

/* Sets how their makers prepare images, at the size that the specification has. */
void head_set_preprocessing(detector_head named, preprocess_spec *spec);

/* Makes the model a detector with that head, or with the variant of it that the graph shows. Fails
 * if the model says that it has another. */
pare_status head_choose(detector_head named, model *subject, pare_error *error);

#endif
