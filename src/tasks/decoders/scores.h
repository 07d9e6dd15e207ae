/* A classifier's output: one row of scores for each image. */
#ifndef PARE_TASKS_DECODERS_SCORES_H
#define PARE_TASKS_DECODERS_SCORES_H

#include "runtime/image/values.h"
#include "tasks/decoders/decoder.h"

/* A multi-label model finds the labels with at least this probability. */
#define LABEL_THRESHOLD 0.5F

/* The first output before a final Softmax, or NULL when the graph does not end in one. */
graph_value *scores_softmax_input(const graph *network);

/* The same for a final Sigmoid, whose scores stand each by itself and must get no softmax. */
graph_value *scores_sigmoid_input(const graph *network);

/* The number of scores for each image: [N, C], with any further axes of length 1. */
pare_status scores_count(const tensor *scores, size_t *count, pare_error *error);

/* Whether class a ranks above class b. NaN ranks last, and of equals the earlier wins. */
bool scores_outrank(const float *scores, size_t a, size_t b);

/* The probabilities that one row of a model's scores stands for, softened by the temperature. */
void scores_probabilities(const model *subject, const float *scores, size_t count,
                          double temperature, float *probabilities);

#endif
