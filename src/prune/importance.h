/* How much each channel matters. docs/pruning.md gives the formulas. */
#ifndef PARE_PRUNE_IMPORTANCE_H
#define PARE_PRUNE_IMPORTANCE_H

#include "prune/groups.h"

typedef enum importance_kind {
    IMPORTANCE_NORM,   /* The L2 norm of the filter. */
    IMPORTANCE_EFFECT, /* How much the channel varies, times how strongly later layers read it. */
    IMPORTANCE_SCALE,  /* The size of its batch norm's scale. */
    IMPORTANCE_TAYLOR, /* The first-order change in the loss on data. */
    IMPORTANCE_ERROR,  /* What is lost on data when others stand in for it; else the effect. */
} importance_kind;

typedef enum normalizer {
    NORMALIZER_MAX,
    NORMALIZER_L2,
} normalizer;

/* How the scores of tied layers become one. */
typedef enum equalization {
    EQUALIZE_UNION,
    EQUALIZE_INTERSECTION,
    EQUALIZE_ARITHMETIC_MEAN,
    EQUALIZE_GEOMETRIC_MEAN,
} equalization;

typedef struct importance_options {
    importance_kind kind;
    normalizer normalizer;
    equalization equalization;
    bool is_global; /* Scores are compared across layers, and so are not normalized. */
} importance_options;

/* Gives a score for each channel of the map, in its arena, from the weights alone. A group that
 * cannot be scored is kept whole. */
pare_status importance_score(channel_map *map, const graph *network,
                             const importance_options *options, double **scores, pare_error *error);

#endif
