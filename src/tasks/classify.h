/* What the files of the classification task share. task.h gives the contracts. */
#ifndef PARE_TASKS_CLASSIFY_H
#define PARE_TASKS_CLASSIFY_H

#include "tasks/metrics.h"

/* The first output before a final Softmax, or NULL when the graph does not end in one. */
graph_value *classify_softmax_input(const graph *network);

/* The same for a final Sigmoid, whose scores stand each by itself and must get no softmax. */
graph_value *classify_sigmoid_input(const graph *network);

typedef enum score_kind {
    SCORES_LOGITS,   /* A softmax makes probabilities of them. */
    SCORES_SHARES,   /* They have been through a softmax already, so they add up to a whole. */
    SCORES_SEPARATE, /* Each is a probability by itself, as after a Sigmoid. */
} score_kind;

/* What the first output holds. Unlike the two functions above, it also sees a softmax that is
 * spelled out, and probabilities that were clipped, averaged or picked from afterwards. */
score_kind classify_score_kind(const graph *network);

/* Whether the graph itself shows that it is a classifier, as task_recognize describes. */
pare_status classify_recognize(const model *subject, bool *is_classifier, pare_error *error);

/* The number of scores for each image: [N, C], with any further axes of length 1. */
pare_status classify_score_count(const tensor *scores, size_t *count, pare_error *error);

pare_status classify_metrics_start(task_metrics *metrics, pare_error *error);
pare_status classify_metrics_add(task_metrics *metrics, const task_outputs *outputs,
                                 const batch *images, size_t row, pare_error *error);
pare_status classify_metrics_share(task_metrics *metrics, pare_error *error);
json_t *classify_metrics_result(task_metrics *metrics);
pare_status classify_metrics_compare(task_metrics *baseline, task_metrics *changed,
                                     paired_drop *out, pare_error *error);

/* Whether class a ranks above class b. Of equal scores the first does, and NaN comes last. */
bool classify_outranks(const float *scores, size_t a, size_t b);

pare_status classify_attach_head(model *subject, const head_request *request, bool *is_new,
                                 pare_error *error);
graph_value *classify_head_features(const graph *network);
pare_status classify_fit_head(graph *network, const tensor *features, const int32_t *labels,
                              pare_error *error);

#endif
