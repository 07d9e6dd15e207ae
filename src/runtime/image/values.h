/* Reads a model's outputs as numbers or as a picture, for the tasks whose answers are those. */
#ifndef PARE_RUNTIME_IMAGE_VALUES_H
#define PARE_RUNTIME_IMAGE_VALUES_H

#include "runtime/model.h"

/* The node that computes a value, behind those that only reshape or round it; or NULL. */
const graph_node *value_source_node(const graph_value *value);

typedef enum score_kind {
    SCORES_LOGITS,   /* A softmax makes probabilities of them. */
    SCORES_SHARES,   /* They have been through a softmax already, so they add up to a whole. */
    SCORES_SEPARATE, /* Each is a probability by itself, as after a Sigmoid. */
} score_kind;

/* What the first output holds. It also sees a softmax that is
 * spelled out, and probabilities that were clipped, averaged or picked from afterwards. */
score_kind scores_kind(const graph *network);

/* One image's part of a run. */
typedef struct answer_source {
    const model *subject;
    const tensor *outputs; /* Whole batches, in the graph's order. */
    size_t output_count;
    size_t row;
} answer_source;

/* The most outputs that an answer is read from. */
#define ANSWER_OUTPUT_LIMIT 16

/* `outputs` gets the context's, and must outlive *out. */
pare_status answer_source_of(const pare_context *context, int batch_index,
                             tensor outputs[ANSWER_OUTPUT_LIMIT], answer_source *out,
                             pare_error *error);

/* The numbers of the task's answer; those of `image` are its first output as it is. With NULL for
 * `values` it only checks the outputs' shapes and counts, and needs no data. */
pare_status answer_values(const answer_source *source, float *values, size_t *count,
                          pare_error *error);

/* The channels of the picture, 1 or 3. It needs no data. */
pare_status answer_picture_channels(const answer_source *source, int *channels, pare_error *error);

/* This is pare_context_picture. */
pare_status answer_picture(const answer_source *source, int width, int height, pare_picture *form,
                           uint8_t *pixels, float *values, pare_error *error);

#endif
