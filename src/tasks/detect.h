/* What the files of the detection task share. task.h gives the contracts. */
#ifndef PARE_TASKS_DETECT_H
#define PARE_TASKS_DETECT_H

#include "tasks/metrics.h"

/* Boxes that score less count for mAP, but are not worth a person's look. */
#define SHOWN_SCORE 0.3

pare_status detect_metrics_start(task_metrics *metrics, pare_error *error);
pare_status detect_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                               const batch *images, size_t row, pare_error *error);
pare_status detect_metrics_share(task_metrics *metrics, pare_error *error);
json_t *detect_metrics_result(task_metrics *metrics);
pare_status detect_metrics_compare(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                                   pare_error *error);

/* Counts one image. */
pare_status detect_metrics_count(task_metrics *metrics, size_t index, const sample *truth,
                                 const sample *answer, pare_error *error);

pare_status detect_append_loss(model *subject, const loss_options *options, graph_value **loss,
                               pare_error *error);
pare_status detect_check_teacher(const model *student, const model *teacher, pare_error *error);
pare_status detect_fill_targets(const target_sources *from, const tensor *targets,
                                pare_error *error);

/* A softmax at a temperature, over rows that are a stride apart. Returns the first probability. */
float detect_soften(const float *logits, size_t stride, size_t row_count, float temperature,
                    float *out, size_t out_stride);

/* The loss and the targets of a detector with anchors. */
pare_status yolo_append_loss(model *subject, const loss_options *options, graph_value **loss,
                             pare_error *error);
void yolo_fill_targets(const target_sources *from, const tensor *targets);

#endif
