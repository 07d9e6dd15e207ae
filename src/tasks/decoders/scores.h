/* A classifier's output: one row of scores for each image. */
#ifndef PARE_TASKS_DECODERS_SCORES_H
#define PARE_TASKS_DECODERS_SCORES_H

#include "tasks/decoders/decoder.h"

/* The first output before a final Softmax, or NULL when the graph does not end in one. */
graph_value *scores_softmax_input(const graph *network);

/* The same for a final Sigmoid, whose scores stand each by itself and must get no softmax. */
graph_value *scores_sigmoid_input(const graph *network);

typedef enum score_kind {
    SCORES_LOGITS,   /* A softmax makes probabilities of them. */
    SCORES_SHARES,   /* They have been through a softmax already, so they add up to a whole. */
    SCORES_SEPARATE, /* Each is a probability by itself, as after a Sigmoid. */
} score_kind;

/* What the first output holds. Unlike the two functions above, it also sees a softmax that is
 * spelled out, and probabilities that were clipped, averaged or picked from afterwards. */
score_kind scores_kind(const graph *network);

/* The number of scores for each image: [N, C], with any further axes of length 1. */
pare_status scores_count(const tensor *scores, size_t *count, pare_error *error);

/* Whether class a ranks above class b. NaN ranks last, and of equals the earlier wins. */
bool scores_outrank(const float *scores, size_t a, size_t b);

/* The probabilities that one row of a model's scores stands for, softened by the temperature. */
void scores_probabilities(const model *subject, const float *scores, size_t count,
                          double temperature, float *probabilities);

#endif
