/* What the files of the segmentation task share. task.h gives the contracts. */
#ifndef PARE_TASKS_SEGMENT_H
#define PARE_TASKS_SEGMENT_H

#include "tasks/metrics.h"

pare_status segment_metrics_start(task_metrics *metrics, pare_error *error);
pare_status segment_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                                const batch *images, size_t row, pare_error *error);
pare_status segment_metrics_share(task_metrics *metrics, pare_error *error);
json_t *segment_metrics_result(task_metrics *metrics);
pare_status segment_metrics_compare(task_metrics *baseline, task_metrics *changed, paired_drop *out,
                                    pare_error *error);

/* The tensor before any softmax and enlargement at the end of an inferred model, and whether its
 * classes are its last axis. */
graph_value *segment_logits(const model *subject, bool *has_classes_last, bool *has_softmax);

pare_status segment_append_loss(model *subject, const loss_options *options, graph_value **loss,
                                pare_error *error);
pare_status segment_fill_targets(const target_sources *from, const tensor *targets,
                                 pare_error *error);

/* Weights for the loss that favour rare classes, one for each of the data's. *ratio is how many
 * times as many pixels the commonest class has as the rarest that has any. */
pare_status segment_balance_classes(dataset *data, float *weights, double *ratio,
                                    pare_error *error);

#endif
