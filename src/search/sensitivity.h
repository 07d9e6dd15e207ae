/* The sensitivity of a model to each possible cut: the squared error of its outputs before any
 * training, as a share of their squares. */
#ifndef PARE_SEARCH_SENSITIVITY_H
#define PARE_SEARCH_SENSITIVITY_H

#include "compiler/recording.h"
#include "prune/blocks.h"
#include "search/cost_table.h"

typedef struct trial_cut_request {
    const sample_source *data;
    const sample_source *sized_data[SIDE_CHOICE_LIMIT]; /* The same images at the smaller sides. */
    double seconds; /* About what all the trials may take; it decides on how many images. */
    int thread_count;
} trial_cut_request;

/* Must not move. Starts as {0}; release exact.memory. The rest lives in the pruner's map. */
typedef struct sensitivity_table {
    double *group_factors; /* What a group's pruner_loss is multiplied by; infinite if it stays
                              whole. */
    block_list blocks;
    double *block_sensitivities;
    double side_sensitivities[SIDE_CHOICE_LIMIT];

    sample_source few;
    recording exact;
} sensitivity_table;

pare_status sensitivity_table_make(pruner *cutter, const cost_request *choices,
                                   const trial_cut_request *request, sensitivity_table *out,
                                   pare_error *error);

/* Of any other changed model. */
pare_status sensitivity_of(const sensitivity_table *table, const model *changed, double *out,
                           pare_error *error);

/* A layer by which `pare prune --width` can name the group, but for the nodes that are gone; or
 * NULL. */
const graph_node *group_naming_layer(const channel_group *group, const bool *is_gone);

#endif
