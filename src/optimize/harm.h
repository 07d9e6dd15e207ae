/* What each possible cut of a model does to its outputs, before any training: their squared error,
 * as a share of their squares. */
#ifndef PARE_OPTIMIZE_HARM_H
#define PARE_OPTIMIZE_HARM_H

#include "compiler/comparison.h"
#include "optimize/cost_table.h"
#include "prune/blocks.h"

typedef struct harm_request {
    const sample_source *data;
    const sample_source *sized_data[SIDE_CHOICE_LIMIT]; /* The same images at the smaller sides. */
    double seconds; /* About what all the trials may take; it decides on how many images. */
    int thread_count;
} harm_request;

/* Must not move. Starts as {0}; release exact.memory. The rest lives in the pruner's map. */
typedef struct harm_table {
    double *group_factors; /* What a group's pruner_loss is multiplied by; infinite if it stays
                              whole. */
    block_list blocks;
    double *block_harms;
    double side_harms[SIDE_CHOICE_LIMIT];

    sample_source few;
    recording exact;
} harm_table;

pare_status harm_table_make(pruner *cutter, const cost_request *choices,
                            const harm_request *request, harm_table *out, pare_error *error);

/* Of any other changed model. */
pare_status harm_of(const harm_table *table, const model *changed, double *out, pare_error *error);

/* A layer by which `pare prune --width` can name the group, but for the nodes that are gone; or
 * NULL. */
const graph_node *group_spokesman(const channel_group *group, const bool *is_gone);

#endif
