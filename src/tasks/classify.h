/* What the files of the classification task share. task.h gives the contracts. */
#ifndef PARE_TASKS_CLASSIFY_H
#define PARE_TASKS_CLASSIFY_H

#include "tasks/task.h"

/* The first output before a final Softmax, or NULL when the graph does not end in one. */
graph_value *classify_softmax_input(const graph *network);

/* The number of scores for each image: [N, C], with any further axes of length 1. */
pare_status classify_score_count(const tensor *scores, size_t *count, pare_error *error);

/* The same for raw outputs, which must match the model's class names. */
pare_status classify_check_outputs(const model *subject, const task_outputs *outputs, size_t *count,
                                   pare_error *error);

pare_status classify_metrics_create(const model *subject, const dataset *data, task_metrics **out,
                                    pare_error *error);
pare_status classify_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, pare_error *error);
json_t *classify_metrics_result(const task_metrics *metrics);
void classify_metrics_free(task_metrics *metrics);

/* Whether class a ranks above class b. Of equal scores the first does, and NaN comes last. */
bool classify_outranks(const float *scores, size_t a, size_t b);

pare_status classify_attach_head(model *subject, const dataset *data, uint64_t seed, bool *is_new,
                                 pare_error *error);
graph_value *classify_head_features(const graph *network);
pare_status classify_fit_head(graph *network, const tensor *features, const int32_t *labels,
                              pare_error *error);

#endif
