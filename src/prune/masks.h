/* Chooses which weights become zero. */
#ifndef PARE_PRUNE_MASKS_H
#define PARE_PRUNE_MASKS_H

#include "graph/filter_layout.h"
#include "graph/measure.h"

typedef enum mask_kind {
    MASK_BLOCKS,   /* Of `filters` x `inputs` weights at one tap, by their mean magnitude. */
    MASK_N_OF_M,   /* Of each `inputs` adjacent inputs at one tap, the `kept` largest stay. */
    MASK_FILTERS,  /* Whole ones, by their L2 norm. */
    MASK_CHANNELS, /* The same for input channels. */
} mask_kind;

typedef struct mask_pattern {
    mask_kind kind;
    int filters;
    int inputs;
    int kept;
} mask_pattern;

/* "unstructured", "block4", "block4x4", "filter", "channel" or "N:M". False for other text. */
bool mask_pattern_parse(const char *text, mask_pattern *out);

/* Whether the pattern can have this sparsity: N:M has only one. */
bool mask_pattern_allows(mask_pattern pattern, double sparsity);

typedef struct mask_target {
    filter_layout filters;
    int64_t taps;
    const float *scores; /* For each weight; the sign does not count. */
    float *pruned;       /* For each weight: 1 or 0. */
} mask_target;

/* For a constant of a linked graph, with its own values as the scores. */
mask_target mask_target_of(const graph_value *parameter, float *pruned);

static inline int64_t mask_target_size(const mask_target *target) {
    return target->filters.count * target->filters.size;
}

/* Prunes round(sparsity n) of the n blocks of all the targets together, the lowest first. Of equal
 * ones the earliest stay. Targets that share one mask add their scores, and must have as many
 * blocks. */
pare_status masks_choose(const mask_target *targets, size_t count, mask_pattern pattern,
                         double sparsity, bool shares_mask, pare_error *error);

/* Whether all the weights are pruned, and were not all zero before. Nothing would then pass through
 * the layer. A ranking across layers does that to one whose weights are small throughout. */
bool mask_empties_layer(const mask_target *target, const float *weights);

/* Zeroes the pruned weights. */
void mask_apply(const mask_target *target, float *weights);

#endif
